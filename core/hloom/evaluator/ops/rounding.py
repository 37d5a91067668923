"""Ops that exist for the way in which they round."""

from __future__ import annotations

import numpy as np

from hloom.evaluator.engine import op
from hloom.evaluator.values import Array, bits_of, convert, finfo, widened, widest
from hloom.hlo import DType, Instruction


@op("reduce-precision", pointwise=True)
def reduce_precision(inst: Instruction, x: Array) -> Array:
    exponent_bits, mantissa_bits = inst.attr("exponent_bits"), inst.attr("mantissa_bits")
    if inst.dtype.bits < 16:  # These types lack infinities, or spell their NaNs in odd ways.
        x = widened(x)
    result = x
    if (dropped := finfo(x.dtype).nmant - mantissa_bits) > 0:
        bits = bits_of(x)
        just_under_half, is_odd = 2 ** (dropped - 1) - 1, (bits >> dropped) & 1
        result = np.asarray((bits + just_under_half + is_odd) >> dropped << dropped).view(x.dtype)
    result = widest(result)
    if exponent_bits < finfo(inst.dtype.numpy).nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, np.abs(result)
        size = np.select([size >= 2.0 ** (bias + 1), size < 2.0 ** (1 - bias)], [np.inf, 0], size)
        result = np.copysign(size, result)
    return convert(np.where(np.isnan(x), widest(x), result), inst.dtype)


@op("fma", pointwise=True)
def fused_multiply_add(inst: Instruction, a: Array, b: Array, c: Array) -> Array:
    """Round once, by Boldo and Melquiond's method of rounding the inner sum to odd."""
    a, b, c = widest(a), widest(b), widest(c)
    result = np.asarray(a * b + c)
    if inst.dtype is DType.F64:
        product, product_error = _exact_product(a, b)
        total, total_error = _exact_sum(product, c)
        correction = _sum_to_odd(total_error, product_error)
        result = np.where(np.isfinite(correction) & (correction != 0), total + correction, result)
    elif inst.dtype.is_float:
        result = _sum_to_odd(a * b, c)  # The product is exact.
    return convert(result, inst.dtype)


def _exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum, and what rounding took from it."""
    total = np.asarray(a + b)
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(a: Array, b: Array) -> tuple[Array, Array]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _sum_to_odd(a: Array, b: Array) -> Array:
    """Add, and give an inexact sum an odd last bit, so that it cannot pass for a tie later."""
    total, error = _exact_sum(a, b)
    needs_nudge = (np.abs(error) > 0) & (bits_of(total) % 2 == 0)
    return np.where(needs_nudge, np.nextafter(total, np.copysign(np.inf, error)), total)
