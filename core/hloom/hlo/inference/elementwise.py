"""Shapes of elementwise ops, which keep their operand's layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from hloom.hlo.dtypes import DType
from hloom.hlo.inference.checks import (
    arrays,
    called,
    check_choice,
    declared_array,
    expect,
    require,
    same_dims,
    scalar,
)
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction

PREDS = frozenset({DType.PRED})
INTEGERS = frozenset(t for t in DType if t.is_integer)
FLOATS = frozenset(t for t in DType if t.is_float)
INEXACT = FLOATS | {DType.C64, DType.C128}
NUMBERS = INTEGERS | INEXACT
ANY = NUMBERS | PREDS


def common_shape(inst: Instruction, accepted: frozenset[DType]) -> Shape:
    first = inst.operands[0].shape
    for x in inst.operands:
        if x.shape is not first:
            require(first.is_compatible(x.shape), "operands {} and {} differ", first, x.shape)
    if first.dtype not in accepted:
        require(False, "{} is not defined on {}", inst.opcode, first)
    return first


def on(
    accepted: frozenset[DType], gives: Callable[[DType], DType] | None = None
) -> Callable[[Instruction], Shape]:
    """The rule for an op whose operands share one shape, with a type among `accepted`."""

    def infer(inst: Instruction) -> Shape:
        shape = common_shape(inst, accepted)
        return shape.with_dtype(gives(shape.dtype)) if gives else shape

    return infer


def compare(inst: Instruction) -> Shape:
    check_choice(inst, "direction", ("EQ", "NE", "LT", "LE", "GT", "GE"))
    if inst.attr("type") is not None:
        check_choice(inst, "type", ("FLOAT", "TOTALORDER", "WEAKORDER", "SIGNED", "UNSIGNED"))
    if inst.attr("order") is not None:
        check_choice(inst, "order", ("PARTIAL", "TOTAL", "WEAK"))
    return common_shape(inst, ANY).with_dtype(DType.PRED)


def complex_(inst: Instruction) -> Shape:
    shape = common_shape(inst, frozenset({DType.F32, DType.F64}))
    return shape.with_dtype(DType.C64 if shape.dtype is DType.F32 else DType.C128)


def select(inst: Instruction) -> Shape:
    choice, on_true, on_false = arrays(inst)
    expect("the last operand", on_false, on_true)
    expect("the first operand", choice, Shape.array(DType.PRED, choice.dims and on_true.dims))
    return on_true


def clamp(inst: Instruction) -> Shape:
    low, x, high = arrays(inst)
    for bound in low, high:
        expect("a bound", bound, x if bound.dims else scalar(x))
    return x


def convert(inst: Instruction) -> Shape:
    return arrays(inst)[0].with_dtype(declared_array(inst).dtype)


def stochastic_convert(inst: Instruction) -> Shape:
    x, noise = arrays(inst)
    same_dims([x, noise])
    require(noise.dtype.is_unsigned, "the random bits must be unsigned, not {}", noise)
    return convert(inst)


def bitcast_convert(inst: Instruction) -> Shape:
    (x,), dtype = arrays(inst), declared_array(inst).dtype
    if dtype.bits == x.dtype.bits:
        return x.with_dtype(dtype)
    narrow, wide = sorted((dtype.bits, x.dtype.bits))
    require(wide % narrow == 0, "the width of {} does not divide that of {}", dtype, x.dtype)
    if dtype.bits == narrow:
        return Shape.array(dtype, (*x.dims, wide // narrow))
    message = "the last dimension of {} must have size {} to make one {}"
    require(x.dims[-1:] == (wide // narrow,), message, x, wide // narrow, dtype)
    return Shape.array(dtype, x.dims[:-1])


def reduce_precision(inst: Instruction) -> Shape:
    require(inst.attr("exponent_bits") >= 1, "exponent_bits must be positive")
    require(inst.attr("mantissa_bits") >= 0, "mantissa_bits must not be negative")
    return common_shape(inst, FLOATS)


def map_(inst: Instruction) -> Shape:
    shapes = arrays(inst)
    same_dims(shapes)
    result = called(inst, "to_apply", [scalar(x) for x in shapes])
    require(result.is_array and not result.dims, "to_apply must return a scalar, not {}", result)
    return shapes[0].with_dtype(result.dtype)
