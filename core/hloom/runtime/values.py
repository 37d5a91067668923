"""Between nested values, as callers see them, and flat arrays, as they lie in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hloom import hlo

if TYPE_CHECKING:
    from numpy.typing import NDArray


def arrays_in(value: Any, shape: hlo.Shape) -> Iterator[tuple[Any, hlo.Shape]]:
    """Yield each array with its shape, from left to right. Tokens are left out."""
    if shape.is_tuple:
        for part, part_shape in zip(value, shape.elements, strict=True):
            yield from arrays_in(part, part_shape)
    elif shape.is_array:
        yield value, shape


def assembled(shape: hlo.Shape, arrays: Iterator[Any]) -> Any:
    """The inverse of `arrays_in`, with None for each token."""
    if shape.is_tuple:
        return tuple(assembled(part, arrays) for part in shape.elements)
    return next(arrays) if shape.is_array else None


def memory_dims(shape: hlo.Shape) -> list[int]:
    """The sizes of the row-major array that has the same bytes."""
    return [shape.dims[d] for d in reversed(shape.layout)]


def to_memory_order(array: NDArray[Any], shape: hlo.Shape) -> NDArray[Any]:
    """A view with the `memory_dims`."""
    return array.transpose(shape.layout[::-1])


def from_memory_order(array: NDArray[Any], shape: hlo.Shape) -> NDArray[Any]:
    return array.transpose([shape.layout[::-1].index(d) for d in range(shape.rank)])
