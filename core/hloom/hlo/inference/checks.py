"""What the shape rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hloom.errors import InvalidHloError
from hloom.hlo.attributes import WindowDim
from hloom.hlo.dtypes import DType
from hloom.hlo.shapes import Shape, Signature

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction

UNKNOWN = Shape(DType.OPAQUE)
"""Stands in, by identity, for the shape of an instruction that is still being built."""


def require(condition: object, message: str, *args: object) -> None:
    """Raise unless `condition` holds. The message is only formatted then."""
    if not condition:
        raise InvalidHloError(message.format(*map(_spelled, args)))


def _spelled(value: object) -> str:
    if isinstance(value, Shape):
        return value.text(layouts=False)
    if isinstance(value, tuple | list):
        return "{" + ",".join(map(_spelled, value)) + "}"
    return str(value)


def declared(inst: Instruction) -> Shape:
    require(inst.shape is not UNKNOWN, "its shape cannot be inferred and must be given")
    return inst.shape


def declared_array(inst: Instruction) -> Shape:
    require(declared(inst).is_array, "the result must be an array, not {}", inst.shape)
    return inst.shape


def declared_dtype(inst: Instruction, otherwise: DType) -> DType:
    return otherwise if inst.shape is UNKNOWN else declared_array(inst).dtype


def arrays(inst: Instruction) -> list[Shape]:
    """The operands' shapes, which must all be arrays."""
    shapes = [x.shape for x in inst.operands]
    for position, shape in enumerate(shapes):
        if not shape.dtype.bits:
            require(False, "operand {} must be an array, not {}", position, shape)
    return shapes


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)


def scalar(shape: Shape) -> Shape:
    return Shape(shape.dtype)


def expect(what: str, got: Shape, want: Shape) -> None:
    require(got.is_compatible(want), "{} must be {}, not {}", what, want, got)


def same_dims(shapes: Sequence[Shape]) -> None:
    for shape in shapes:
        require(shape.dims == shapes[0].dims, "{} and {} differ in size", shapes[0], shape)


def check_dimensions(what: str, dimensions: Sequence[int], rank: int) -> None:
    message = "{} {} must be distinct dimensions of an array of rank {}"
    valid = all(0 <= d < rank for d in dimensions) and len(set(dimensions)) == len(dimensions)
    require(valid, message, what, dimensions, rank)


def check_length(what: str, values: Sequence[object], count: int) -> None:
    require(len(values) == count, "the length of {} must be {}, not {}", what, count, len(values))


def only_dimension(inst: Instruction, shape: Shape) -> int:
    dimensions: tuple[int, ...] = inst.attr("dimensions")
    check_length("dimensions", dimensions, 1)
    check_dimensions("dimensions", dimensions, shape.rank)
    return dimensions[0]


def without(dims: Sequence[int], dropped: Sequence[int]) -> list[int]:
    return [n for d, n in enumerate(dims) if d not in dropped]


def check_choice(inst: Instruction, name: str, choices: Sequence[str]) -> None:
    value = inst.attr(name)
    require(value in choices, "{} must be one of {}, not {}", name, choices, value)


def windowed(dims: Sequence[int], window: Sequence[WindowDim]) -> list[int]:
    """How many places `window` takes along each of `dims`."""
    check_length("window", window, len(dims))
    for w in window:
        positive = min(w.size, w.stride, w.dilation, w.base_dilation) > 0
        require(positive, "a window's sizes, strides and dilations must be positive")
    return [w.output_size(n) for n, w in zip(dims, window, strict=True)]


def called(inst: Instruction, name: str, arguments: Sequence[Shape]) -> Shape:
    """The result of the computation in attribute `name`, which must accept `arguments`."""
    callee = inst.attr(name)
    return call_result(f"{name}={callee.name}", callee.signature, arguments)


def call_result(what: str, signature: Signature, arguments: Sequence[Shape]) -> Shape:
    count = len(signature.parameters)
    require(count == len(arguments), "{} has {} parameters, not {}", what, count, len(arguments))
    for number, (got, want) in enumerate(zip(signature.parameters, arguments, strict=True)):
        if not got.is_compatible(want):
            expect(f"parameter {number} of {what}", got, want)
    return signature.result


def check_callee(inst: Instruction, name: str, arguments: Sequence[Shape], result: Shape) -> None:
    expect(f"the result of {name}={inst.attr(name).name}", called(inst, name, arguments), result)
