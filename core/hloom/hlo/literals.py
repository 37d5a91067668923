"""The values of constants: read-only NumPy arrays, or nested tuples of them."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from hloom.errors import UnsupportedError
from hloom.hlo.dtypes import DType
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hloom.hlo.graph import Instruction

Literal: TypeAlias = "NDArray[Any] | tuple[Literal, ...]"


class Elided(enum.Enum):
    ELIDED = "{...}"


ELIDED: Final = Elided.ELIDED
"""The `literal` of a constant whose values the text left out."""


def frozen(value: Any) -> Literal:
    """Make a literal of `value`. A contiguous read-only array is shared; others are copied."""
    import numpy as np

    if isinstance(value, tuple):
        return tuple(map(frozen, value))
    array = np.asarray(value)
    flags = array.flags
    if flags.writeable or not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
        array = array.astype(DType.from_numpy(array.dtype).numpy, order="C")
        array.flags.writeable = False
    return array


def shape_of(literal: Literal) -> Shape:
    if isinstance(literal, tuple):
        return Shape.tuple_of(map(shape_of, literal))
    return Shape.array(DType.from_numpy(literal.dtype), literal.shape)


def literal_of(constant: Instruction) -> Any:
    """The values of a constant. Raises, saying how to get them, if the text left them out."""
    literal = constant.attr("literal")
    if literal is ELIDED:
        raise UnsupportedError(
            f"the values of constant {constant.name} were left out of the text, as {{...}}, "
            "so the module can be optimized but not run; dump it again with "
            "--xla_dump_large_constants=true in XLA_FLAGS"
        )
    return literal
