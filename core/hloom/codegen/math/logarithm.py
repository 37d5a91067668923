"""Logarithms and inverse hyperbolic functions. They write x as 2^n m, with m near 1."""

from __future__ import annotations

import math

from hloom.codegen.math import coefficients
from hloom.codegen.math.floats import FORMATS, bits, flip, polynomial, sign_bit
from hloom.codegen.values import Value
from hloom.hlo import DType

_HUGE = 2.0**32  # From here on, x^2 + 1 and x^2 - 1 round to x^2.


def log(x: Value) -> Value:
    exponent, m = _split(_normalized_bits(x), x.dtype)
    return _patch(_add_multiple(_log_near_one(m - 1), exponent, math.log(2)), x)


def log2(x: Value) -> Value:
    exponent, m = _split(_normalized_bits(x), x.dtype)
    return _patch(_add_multiple(_log_near_one(m - 1) * (1 / math.log(2)), exponent, 1), x)


def log1p(x: Value) -> Value:
    k, total = x.kernel, x + 1
    exponent, m = _split(bits(total), x.dtype)
    # Put back what the sum rounded away. For the largest n, 2^-n wraps to -inf; 0 will do.
    scale = k.maximum((bits(k.constant(1, x.dtype)) - exponent).view(x.dtype), 0)
    reduced = _log_near_one(k.fma(x - (total - 1), scale, m - 1))
    return k.select(x.equals(0), x, _patch(_add_multiple(reduced, exponent, math.log(2)), total))


def asinh(x: Value) -> Value:
    k, size = x.kernel, abs(x)
    excess = k.fma(size, size / (1 + k.intrinsic("sqrt", k.fma(size, size, 1))), size)
    return flip(_log_of_root_sum(size, excess), sign_bit(x))


def acosh(x: Value) -> Value:
    return _log_of_root_sum(x, x - 1 + x.kernel.intrinsic("sqrt", (x - 1) * abs(x + 1)))


def atanh(x: Value) -> Value:
    size = abs(x)
    return flip(log1p((size + size) / (1 - size)) * 0.5, sign_bit(x))


def _log_of_root_sum(x: Value, excess: Value) -> Value:
    """log(1 + excess), where that sum is x plus a root of about x^2, which may have overflowed."""
    k, huge = x.kernel, x > _HUGE
    result = log1p(k.select(huge, x - 1, excess))
    return k.select(huge, result + math.log(2), result)


def _normalized_bits(x: Value) -> Value:
    """The bits of x, but a denormal gets a full mantissa and an exponent field below 1."""
    form = FORMATS[x.dtype]
    normalized = bits(x * 2.0**form.mantissa) - (form.mantissa << form.mantissa)
    return x.kernel.select(x < form.smallest_normal, normalized, bits(x))


def _split(pattern: Value, dtype: DType) -> tuple[Value, Value]:
    """Return n, in the place of an exponent field, and m between sqrt(1/2) and sqrt(2)."""
    lowest = bits(pattern.kernel.constant(math.sqrt(0.5), dtype))
    exponent = (pattern - lowest) & -(1 << FORMATS[dtype].mantissa)
    return exponent, (pattern - exponent).view(dtype)


def _log_near_one(f: Value) -> Value:
    """log(1 + f), as f less a correction, which keeps the division's rounding from mattering."""
    k, s = f.kernel, f / (f + 2)
    square = s * s
    return k.fma(-s, k.fma(-square, polynomial(square, coefficients.LOG[f.dtype]), f), f)


def _add_multiple(value: Value, exponent: Value, factor: float) -> Value:
    """value + n * factor."""
    dropped = value.dtype.bits - 32  # AVX2 cannot convert 64-bit integers.
    scaled_n = (exponent >> dropped).to(DType.S32).to(value.dtype)
    return value.kernel.fma(
        scaled_n, factor / 2 ** (FORMATS[value.dtype].mantissa - dropped), value
    )


def _patch(result: Value, x: Value) -> Value:
    """Correct a logarithm of x where x is not a positive finite number."""
    k = x.kernel
    result = k.maximum(result, x - FORMATS[x.dtype].largest)  # Changes only infinity and NaN.
    result = (bits(result) | -(x < 0).to(FORMATS[x.dtype].integer)).view(x.dtype)
    return k.select(x.equals(0), -math.inf, result)
