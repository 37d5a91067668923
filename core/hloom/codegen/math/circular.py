"""Sine, cosine and tangent, and their inverses."""

from __future__ import annotations

import math

from hloom.codegen.math import coefficients
from hloom.codegen.math.floats import (
    PI,
    bits,
    flip,
    libm,
    nearest,
    pieces,
    polynomial,
    sign_bit,
)
from hloom.codegen.values import Value
from hloom.hlo import DType

# Beyond this, subtracting multiples of pi takes more of its digits than three floats hold.
_LARGEST_ANGLE = {DType.F32: 2.0**17, DType.F64: 2.0**32}


def sin(x: Value) -> Value:
    half_turns, parity = nearest(abs(x), 1 / math.pi)
    r = _subtract_turns(abs(x), half_turns, 2)
    result = flip(_sin_near_zero(r), parity << x.dtype.bits - 1 ^ sign_bit(x))
    return _patch_huge(result, "sin", x)


def cos(x: Value) -> Value:
    half_turns, parity = nearest(x.kernel.fma(abs(x), 1 / math.pi, 0.5), 1)
    r = _subtract_turns(abs(x), half_turns - 0.5, 2)
    return _patch_huge(flip(_sin_near_zero(r), parity << x.dtype.bits - 1), "cos", x)


def tan(x: Value) -> Value:
    k = x.kernel
    quarter_turns, parity = nearest(abs(x), 2 / math.pi)
    r = _subtract_turns(abs(x), quarter_turns, 4)
    r_cot = polynomial(r * r, (1, *coefficients.COT[x.dtype]))
    odd = parity << x.dtype.bits - 1 < 0
    result = k.select(odd, -r_cot, r) / k.select(odd, r, r_cot)
    return _patch_huge(flip(result, sign_bit(x)), "tan", x)


def atan2(y: Value, x: Value) -> Value:
    k = x.kernel
    steep = abs(y) > abs(x)
    low, high = k.select(steep, abs(x), abs(y)), k.select(steep, abs(y), abs(x))
    # Two zeros count as a slope of 0, and two infinities as 1.
    r = k.select(low.equals(high), k.select(low.equals(0), low, 1), low / high)
    angle = k.fma(r * r * polynomial(r * r, coefficients.ATAN[x.dtype]), r, r)
    angle = k.select(steep, math.pi / 2 - angle, angle)
    return flip(k.select(bits(x) < 0, math.pi - angle, angle), sign_bit(y))


def asin(x: Value) -> Value:
    return atan2(x, _other_leg(x))


def acos(x: Value) -> Value:
    return atan2(_other_leg(x), x)


def _other_leg(x: Value) -> Value:
    return x.kernel.intrinsic("sqrt", x.kernel.intrinsic("fma", -x, x, 1))


def _subtract_turns(x: Value, count: Value, parts_per_turn: int) -> Value:
    for piece in pieces(2 * PI / parts_per_turn, x.dtype, 3):
        x = x.kernel.intrinsic("fma", count, -piece, x)  # The product must not be rounded.
    return x


def _sin_near_zero(r: Value) -> Value:
    square = r * r
    return r.kernel.fma(square * polynomial(square, coefficients.SIN[r.dtype]), r, r)


def _patch_huge(result: Value, name: str, x: Value) -> Value:
    """Take from the C library the lanes in which x is too large, if there are any."""
    k, huge = x.kernel, abs(x) > _LARGEST_ANGLE[x.dtype]
    with k.within(k.earliest(x)):
        patched = k.variable(result)
        with k.when(huge.any()):
            patched.value = k.select(huge, libm(name, x), result)
        return patched.value
