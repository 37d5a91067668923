"""Identities of elementwise arithmetic that hold for NaN, infinities and signed zeros too."""

import math
from typing import Any

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, match

rules = hloom.Rules()
x, y, predicate, c = match.variables("x y predicate c")
number = match.splat(c)


@rules.add(match.op(("add", "subtract"), x, match.splat(c.where(lambda c: c == 0))))
def add_zero(root: Instruction, x: Instruction, c: Any) -> Instruction | None:
    if not x.dtype.is_float:
        return None if x.dtype.is_complex else x
    # -0 + 0 is 0, so only adding -0 and subtracting +0 change nothing.
    is_negative = math.copysign(1, c) < 0
    return x if is_negative == (root.opcode == "add") else None


@rules.add(match.op(("multiply", "divide", "power"), x, 1))
def scale_by_one(x: Instruction) -> Instruction | None:
    # A complex product multiplies each part by the 0 in 1 + 0i, which turns infinity into NaN.
    return None if x.dtype.is_complex else x


@rules.add(match.op(("or", "xor", "shift-left", "shift-right-logical"), x, 0))
@rules.add(match.op("shift-right-arithmetic", x, 0))
@rules.add(match.op(("maximum", "minimum", "and", "or"), x, x))
@rules.add(match.select(match.anything, x, x))
@rules.add(-(-x))  # noqa: B002
@rules.add(~~x)
def no_effect(x: Instruction) -> Instruction:
    return x


@rules.add(match.op(("multiply", "and"), x, 0))
@rules.add(match.op(("subtract", "xor"), x, x))
def integer_zero(x: Instruction) -> Instruction | None:
    return hlo.zeros_like(x) if x.dtype.is_integer or x.dtype is DType.PRED else None


@rules.add(x & number)
def and_all_ones(x: Instruction, c: Any) -> Instruction | None:
    return None if ~c else x


@rules.add(match.op(("maximum", "minimum"), x, number))
def bound_out_of_reach(root: Instruction, x: Instruction, c: Any) -> Instruction | None:
    lowest, highest = _range(x.dtype)
    return x if c.item() == (lowest if root.opcode == "maximum" else highest) else None


def _range(dtype: DType) -> tuple[float, float]:
    if dtype.is_signed:
        return -(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1
    if dtype.is_unsigned:
        return 0, 2**dtype.bits - 1
    return (False, True) if dtype is DType.PRED else (-math.inf, math.inf)


@rules.add(match.select(number, x, y))
def select_on_constant(x: Instruction, y: Instruction, c: Any) -> Instruction:
    return x if c else y


@rules.add(match.select(~predicate, x, y))
def select_on_negation(predicate: Instruction, x: Instruction, y: Instruction) -> Instruction:
    return hlo.select(predicate, y, x)


@rules.add(match.op("real", match.op("complex", x, match.anything)))
@rules.add(match.op("imag", match.op("complex", match.anything, x)))
def part_of_complex(x: Instruction) -> Instruction:
    return x


@rules.add(x / number)
def divide_by_power_of_two(x: Instruction, c: Any) -> Instruction | None:
    if not x.dtype.is_float or abs(math.frexp(c)[0]) != 0.5 or not has_normal_reciprocal(c):
        return None
    return hlo.multiply(x, hlo.full_like(x, 1 / float(c)))


def has_normal_reciprocal(value: Any) -> bool:
    """Whether a float and its reciprocal are finite, and safe from being flushed to zero."""
    import ml_dtypes

    smallest = float(ml_dtypes.finfo(value.dtype).smallest_normal)  # type: ignore[no-untyped-call]
    return smallest <= abs(float(value)) <= 1 / smallest


@rules.add(x**number)
def small_power(x: Instruction, c: Any) -> Instruction | None:
    if x.dtype.is_complex:
        return None
    exponent, square = c.item(), hlo.multiply(x, x)
    if exponent == 0:
        return hlo.full_like(x, 1)
    if exponent == 2:
        return square
    if exponent == -1 and x.dtype.is_float:
        return hlo.divide(hlo.full_like(x, 1), x)
    # Rounding twice stays within the error of `power` itself, except in the narrow floats.
    if exponent in (3, 4) and (x.dtype.is_integer or x.dtype.bits >= 32):
        return hlo.multiply(square, x if exponent == 3 else square)
    return None
