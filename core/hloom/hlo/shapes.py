"""Shapes: arrays with a layout, and tuples of shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import attrs

from hloom.hlo.dtypes import DType

ShapeIndex = tuple[int, ...]
"""The way to one part of a nested tuple; empty for the whole."""

MAX_NESTING = 64
"""How deep tuples may nest."""
MAX_RANK = 32


def row_major(rank: int) -> tuple[int, ...]:
    return tuple(range(rank - 1, -1, -1))


def reshape_runs(
    source: Sequence[int], target: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Pair a reshape's shortest runs of dimensions that hold equally many elements, last first.

    Dimensions of size 1 are in no run, and an empty array has none.
    """
    ours, theirs = ([d for d, size in enumerate(dims) if size != 1] for dims in (source, target))
    while ours and 0 not in source:
        run, other_run = [ours.pop()], [theirs.pop()]
        size, other_size = source[run[0]], target[other_run[0]]
        while size != other_size:
            if size < other_size:
                run.insert(0, ours.pop())
                size *= source[run[0]]
            else:
                other_run.insert(0, theirs.pop())
                other_size *= target[other_run[0]]
        yield tuple(run), tuple(other_run)


@attrs.frozen(cache_hash=True, repr=False)
class Shape:
    """The type of a value. `==` counts layouts, and `is_compatible` does not."""

    dtype: DType
    dims: tuple[int, ...] = ()
    layout: tuple[int, ...] = ()
    """The dimensions from fastest-varying to slowest: XLA's minor-to-major order."""
    elements: tuple[Shape, ...] = ()
    layout_details: str = ""
    """What follows the colon in a layout (tiles, memory space, sparsity), kept as text."""
    dynamic_dims: tuple[int, ...] = ()
    """The dimensions whose size is only an upper bound."""

    @staticmethod
    def array(dtype: DType, dims: Iterable[int] = (), layout: Iterable[int] | None = None) -> Shape:
        dims = tuple(map(int, dims))
        return Shape(dtype, dims, row_major(len(dims)) if layout is None else tuple(layout))

    @staticmethod
    def tuple_of(elements: Iterable[Shape]) -> Shape:
        return Shape(DType.TUPLE, elements=tuple(elements))

    @property
    def is_tuple(self) -> bool:
        return self.dtype is DType.TUPLE

    @property
    def is_array(self) -> bool:
        return self.dtype.bits > 0

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of array elements, summed over a tuple's parts."""
        return sum(part.size for part in self.elements) if self.is_tuple else math.prod(self.dims)

    @property
    def byte_size(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for _, leaf in self.leaves())

    @property
    def is_row_major(self) -> bool:
        """Whether elements lie in C order. Where dimensions of size 1 stand makes no difference."""
        order = [d for d in self.layout if self.dims[d] != 1]
        return order == sorted(order, reverse=True)

    @property
    def strides(self) -> tuple[int, ...]:
        """How many elements apart neighbours along each dimension lie in memory."""
        strides, step = [0] * self.rank, 1
        for d in self.layout:
            strides[d] = step
            step *= self.dims[d]
        return tuple(strides)

    def leaves(self, prefix: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, Shape]]:
        """Yield each part that is no tuple, with its index, from left to right."""
        if not self.is_tuple:
            yield prefix, self
        for i, part in enumerate(self.elements):
            yield from part.leaves((*prefix, i))

    def with_dtype(self, dtype: DType) -> Shape:
        if dtype is self.dtype:
            return self
        # Tiles and element sizes suit one type only.
        return Shape(dtype, self.dims, self.layout, dynamic_dims=self.dynamic_dims)

    def with_layout(self, layout: Iterable[int]) -> Shape:
        return attrs.evolve(self, layout=tuple(layout), layout_details="")

    def with_default_layout(self) -> Shape:
        if self.is_tuple:
            return Shape.tuple_of(part.with_default_layout() for part in self.elements)
        return self.with_layout(row_major(self.rank))

    def is_compatible(self, other: Shape) -> bool:
        """Whether the two agree in everything but layout."""
        return self is other or (
            self.dtype is other.dtype
            and self.dims == other.dims
            and len(self.elements) == len(other.elements)
            and all(map(Shape.is_compatible, self.elements, other.elements))
        )

    def text(self, *, layouts: bool = True) -> str:
        if self.is_tuple:
            return f"({', '.join(part.text(layouts=layouts) for part in self.elements)})"
        dims = (f"<={n}" if d in self.dynamic_dims else str(n) for d, n in enumerate(self.dims))
        text = f"{self.dtype}[{','.join(dims)}]"
        if layouts and (self.dims or self.layout_details):
            details = f":{self.layout_details}" if self.layout_details else ""
            text += f"{{{','.join(map(str, self.layout))}{details}}}"
        return text

    def __repr__(self) -> str:
        return self.text()


@attrs.frozen
class Signature:
    """The shapes that a computation takes and returns."""

    parameters: tuple[Shape, ...]
    result: Shape
