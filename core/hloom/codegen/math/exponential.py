"""The exponential and its relatives. Most write x as n ln 2 + r, so that e^x is 2^n e^r."""

from __future__ import annotations

import math
from fractions import Fraction

from hloom.codegen.math import coefficients
from hloom.codegen.math.floats import (
    FORMATS,
    LN2,
    bits,
    clamp,
    flip,
    libm,
    nearest,
    polynomial,
    sign_bit,
)
from hloom.codegen.values import Value
from hloom.hlo import DType

# So short that its product with any n is exact, even on a machine with no fused multiply-add.
_LN2_HEAD = {
    dtype: Fraction(round(LN2 * 2**length), 2**length)
    for dtype, length in [(DType.F32, 16), (DType.F64, 42)]
}
_HEADROOM = 64  # An exponent that keeps 2^n normal when the result is just outside that range.


def exp(x: Value, doublings: int = 0) -> Value:
    """e^x times 2^doublings."""
    form = FORMATS[x.dtype]
    reach = (form.bias + form.mantissa + 2) * math.log(2)
    r, exponent = _reduce(clamp(x, -reach, reach), 2 * form.bias + doublings)
    return _scale(polynomial(r, (1, *coefficients.EXP[x.dtype])), exponent, x)


def exp2(x: Value) -> Value:
    form = FORMATS[x.dtype]
    reach = form.bias + form.mantissa + 2
    x = clamp(x, -reach, reach)
    n, exponent = nearest(x, 1, 2 * form.bias)
    return _scale(polynomial(x - n, (1, *coefficients.EXP2[x.dtype])), exponent, x)


def expm1(x: Value) -> Value:
    k, form = x.kernel, FORMATS[x.dtype]
    # Work with half the result, since 2^n may overflow where the result does not.
    r, exponent = _reduce(clamp(x, -_HEADROOM, (form.bias + 1.25) * math.log(2)), form.bias - 1)
    half_scale = _power_of_two(exponent, x.dtype)
    reduced = k.fma(r * r, polynomial(r, coefficients.EXPM1[x.dtype]), r)
    half = k.fma(half_scale, reduced, half_scale - 0.5)
    return k.select(abs(x) < 2.0**-_HEADROOM, x, half + half)


def sinh(x: Value) -> Value:
    grown = expm1(abs(x))
    moderate = x.kernel.fma(grown / (grown + 1) - grown, 0.5, grown)
    return flip(x.kernel.select(abs(x) < 1, moderate, _half_sum(abs(x), -1)), sign_bit(x))


def cosh(x: Value) -> Value:
    return _half_sum(abs(x), 1)


def logistic(x: Value) -> Value:
    form = FORMATS[x.dtype]
    x = clamp(x, -(form.bias + form.mantissa + 2) * math.log(2), form.mantissa + 2)
    r, exponent = _reduce(x, form.bias + _HEADROOM)
    above, below = _exp_as_ratio(r, rate=1)
    grown = above * _power_of_two(exponent, x.dtype)
    return grown / x.kernel.fma(below, 2.0**_HEADROOM, grown)


def tanh(x: Value) -> Value:
    """(e^2x - 1) / (e^2x + 1), arranged so that nothing cancels and it cannot exceed 1."""
    k, form = x.kernel, FORMATS[x.dtype]
    size = k.minimum(form.mantissa / 2, abs(x))
    n, exponent = nearest(size, 2 / math.log(2), form.bias - 1)
    r = k.fma(n, -math.log(2) / 2, size)  # Where ln 2's rounding adds up, tanh is too flat to care.
    above, below = _exp_as_ratio(r, rate=2)
    excess = k.fma(_power_of_two(exponent, x.dtype) - 0.5, above, r)
    return flip(excess / (excess + below), sign_bit(x))


def erf(x: Value) -> Value:
    """odds / (odds + 1), where odds is erf / erfc. Near 1 that damps every error in the odds."""
    if x.dtype not in coefficients.ERF:
        return libm("erf", x)
    k = x.kernel
    size = k.minimum(4, abs(x))
    excess = polynomial(size, coefficients.ERF[x.dtype])
    for _ in range(2):  # Square 1 + excess, without losing digits to the 1.
        excess = k.fma(excess, excess, excess + excess)
    odds = k.fma(size, excess, size)
    return flip(odds / (odds + 1), sign_bit(x))


def _half_sum(x: Value, sign: int) -> Value:
    """(e^x + sign / e^x) / 2."""
    half = exp(x, doublings=-1)
    return half + sign / 4 / half


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """Return r, and an integer whose low bits are `n + offset`."""
    k, head = x.kernel, _LN2_HEAD[x.dtype]
    n, exponent = nearest(x, 1 / math.log(2), offset)
    return k.fma(n, float(head - LN2), k.fma(n, float(-head), x)), exponent


def _exp_as_ratio(r: Value, rate: int) -> tuple[Value, Value]:
    """The numerator and denominator of e^(rate r), for callers that have to divide anyway."""
    terms = (2, *coefficients.COTH[r.dtype])
    even = polynomial(r * r, [c * rate ** (2 * i - 1) for i, c in enumerate(terms)])
    return even + r, even - r


def _power_of_two(biased_exponent: Value, dtype: DType) -> Value:
    return (biased_exponent << FORMATS[dtype].mantissa).view(dtype)


def _scale(value: Value, exponent: Value, x: Value) -> Value:
    """Multiply by 2^n in two steps, given n plus twice the bias, and an x with n's sign."""
    k = x.kernel
    last = k.select(bits(x) < 0, k.constant(2.0**-_HEADROOM, x.dtype), 2.0**_HEADROOM)
    first = (bits(_power_of_two(exponent, x.dtype)) - bits(last)).view(x.dtype)
    return value * first * last
