"""Ops that compute each element by itself. Every one rounds its result to its own type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hloom.evaluator.engine import op
from hloom.evaluator.values import Array, bits_of, convert, widened, widest
from hloom.hlo import Instruction, comparison_order

Formula = Callable[..., Any]


def divide(x: Array, y: Array) -> Any:
    if x.dtype.kind not in "iu":
        return x / y
    # NumPy rounds quotients down, so take the remainder off first. It lets INT_MIN / -1 wrap.
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def remainder(x: Array, y: Array) -> Any:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y)


def maximum(x: Array, y: Array) -> Array:
    """NaN wins, and of two zeros the left one, where NumPy's choice varies."""
    return np.where((x >= y) | (x != x), x, y)


def minimum(x: Array, y: Array) -> Array:
    return np.where((x <= y) | (x != x), x, y)


def sign(x: Array) -> Array:
    return np.where(x == 0, x, x / np.abs(x) if x.dtype.kind == "c" else np.sign(x))


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)  # Adding a half first would round 0.49999997 up.
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def make_complex(real: Array, imaginary: Array) -> Array:
    # `real + 1j * imaginary` would turn an infinite part into NaN.
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return np.ascontiguousarray(parts).view(f"c{2 * real.itemsize}")[..., 0]


def atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


def log_plus_one(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's complex log1p adds the 1 first, which loses a small real part.
    a, b = x.real, x.imag
    near_zero = make_complex(np.log1p(a * (a + 2) + b * b) / 2, np.arctan2(b, a + 1))
    return np.where(np.abs(x) < 0.5, near_zero, np.log1p(x))


EXACT: dict[str, Formula] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: minimum(high, maximum(low, x)),
    "complex": make_complex,
    "convert": lambda x: x,
    "divide": divide,
    "floor": np.floor,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "maximum": maximum,
    "minimum": minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "real": np.real,
    "remainder": remainder,
    "round-nearest-afz": round_half_away,
    "round-nearest-even": np.rint,
    "sign": sign,
    "subtract": np.subtract,
    "xor": np.bitwise_xor,
}
"""Formulas that NumPy rounds as HLO does."""

APPROXIMATE: dict[str, Formula] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan2": atan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "cosh": np.cosh,
    "cosine": np.cos,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "log": np.log,
    "log-plus-one": log_plus_one,
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
"""Formulas to work out in double precision, so that they can judge other implementations."""

COMPARISONS: dict[str, Formula] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@op(*EXACT, pointwise=True)
def exact(inst: Instruction, *operands: Array) -> Array:
    return convert(np.asarray(EXACT[inst.opcode](*map(widened, operands))), inst.dtype)


@op(*APPROXIMATE, pointwise=True)
def approximate(inst: Instruction, *operands: Array) -> Array:
    return convert(np.asarray(APPROXIMATE[inst.opcode](*map(widest, operands))), inst.dtype)


@op("power", pointwise=True)
def power(inst: Instruction, x: Array, y: Array) -> Array:
    if not inst.dtype.is_integer:
        # `**` would take a square root for an exponent of 0.5, which is wrong for -inf and -0.
        return convert(np.where(x == 1, 1, np.float_power(widest(x), widest(y))), inst.dtype)
    x, y = widened(x), widened(y)
    # A negative power truncates to 0, but for that of 1 or -1, where only its parity counts.
    result = x ** np.where(y < 0, y & 1, y)
    return convert(np.where((y < 0) & (np.abs(x) != 1), 0, result), inst.dtype)


@op("select", pointwise=True)
def select(inst: Instruction, condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


@op("compare", pointwise=True)
def compare(inst: Instruction, x: Array, y: Array) -> Any:
    key = {"TOTAL": total_order, "WEAK": _weak_order}.get(comparison_order(inst), widened)
    return COMPARISONS[inst.attr("direction")](key(x), key(y))


def _weak_order(x: Array) -> Array:
    x = widened(x)
    if x.dtype.kind != "f":
        return x
    return total_order(np.where(np.isnan(x), np.nan, np.where(x == 0, 0, x)))


def total_order(x: Array) -> Array:
    """Map floats to integers in the order -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    x = widened(x)
    if x.dtype.kind != "f":
        return x
    signed = x.view(f"i{x.itemsize}")
    return np.where(signed < 0, signed ^ np.iinfo(signed.dtype).max, signed)


@op("shift-left", "shift-right-logical", pointwise=True)
def shift(inst: Instruction, x: Array, count: Array) -> Array:
    # NumPy, like HLO, shifts everything out when the count is the width or more.
    move = np.left_shift if inst.opcode == "shift-left" else np.right_shift
    return convert(move(_unsigned(inst, x), _unsigned(inst, count)), inst.dtype)


@op("shift-right-arithmetic", pointwise=True)
def shift_right_arithmetic(inst: Instruction, x: Array, count: Array) -> Array:
    unused = 8 * x.itemsize - inst.dtype.bits
    signed = np.asarray(_unsigned(inst, x) << unused).view(f"i{x.itemsize}") >> unused
    count = np.minimum(_unsigned(inst, count), inst.dtype.bits - 1).astype(signed.dtype)
    return convert(signed >> count, inst.dtype)


@op("popcnt", pointwise=True)
def population_count(inst: Instruction, x: Array) -> Array:
    return convert(np.bitwise_count(_unsigned(inst, x)), inst.dtype)


@op("count-leading-zeros", pointwise=True)
def count_leading_zeros(inst: Instruction, x: Array) -> Array:
    smeared = _unsigned(inst, x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return convert(np.asarray(inst.dtype.bits - np.bitwise_count(smeared)), inst.dtype)


@op("mulhi", pointwise=True)
def multiply_high(inst: Instruction, x: Array, y: Array) -> Array:
    x, y = widened(x), widened(y)
    high = (x.astype(object) * y.astype(object)) >> inst.dtype.bits
    return convert(np.asarray(high, x.dtype), inst.dtype)


def _unsigned(inst: Instruction, x: Array) -> Array:
    return np.asarray(bits_of(x) & (2**inst.dtype.bits - 1))
