"""Powers and roots. f32 takes logarithms in f64; f64 has nothing wider, and calls the C library."""

from __future__ import annotations

import math

from hloom.codegen.math.exponential import exp
from hloom.codegen.math.floats import flip, libm, sign_bit
from hloom.codegen.math.logarithm import log
from hloom.codegen.values import Operand, Value
from hloom.hlo import DType


def power(x: Value, y: Value) -> Value:
    if x.dtype is DType.F64:
        return libm("pow", x, y)
    k = x.kernel
    whole, half = k.intrinsic("floor", y).equals(y), y * 0.5
    odd = whole & k.intrinsic("floor", half).differs(half) & (abs(y) >= 1)
    size = k.select(abs(x).equals(1) & abs(y).equals(math.inf), 1, _raise(abs(x), y.to(DType.F64)))
    result = flip(size, k.select(odd, sign_bit(x), 0))
    result = k.select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return k.select(x.equals(1) | y.equals(0), 1, result)


def cbrt(x: Value) -> Value:
    return libm("cbrt", x) if x.dtype is DType.F64 else flip(_raise(abs(x), 1 / 3), sign_bit(x))


def _raise(x: Value, wide_exponent: Operand) -> Value:
    return exp(log(x.to(DType.F64)) * wide_exponent).to(x.dtype)
