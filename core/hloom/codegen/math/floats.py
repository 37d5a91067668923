"""What the math functions share: the layout of floats, polynomials, and the C library."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from hloom.codegen.values import Value, concatenate
from hloom.hlo import DType

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


class Format(NamedTuple):
    integer: DType
    """The signed type of the same width."""
    mantissa: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        return (2 - 2.0**-self.mantissa) * 2.0**self.bias


FORMATS = {DType.F32: Format(DType.S32, 23, 127), DType.F64: Format(DType.S64, 52, 1023)}


def bits(x: Value) -> Value:
    return x.view(FORMATS[x.dtype].integer)


def sign_bit(x: Value) -> Value:
    return bits(x) & -(1 << x.dtype.bits - 1)


def flip(x: Value, sign: Value) -> Value:
    """Negate where `sign` holds a sign bit."""
    return (bits(x) ^ sign).view(x.dtype)


def clamp(x: Value, low: float, high: float) -> Value:
    """Bring into a range, keeping NaN."""
    return x.kernel.minimum(high, x.kernel.maximum(low, x))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's rule, given the lowest power's coefficient first."""
    total = x.kernel.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = x.kernel.fma(total, x, coefficient)
    return total


def nearest(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """Round `x * factor` to a whole n. Return n, and an integer whose low bits are `n + offset`."""
    # At this magnitude floats are 1 apart, so adding it rounds.
    shifter = 1.5 * 2 ** FORMATS[x.dtype].mantissa + offset
    shifted = x + shifter if factor == 1 else x.kernel.fma(x, factor, shifter)
    return shifted - shifter, bits(shifted)


def pieces(number: Fraction, dtype: DType, count: int) -> list[float]:
    """Spell a constant as a sum of floats, each holding what the earlier ones could not."""
    parts = []
    for _ in range(count):
        parts.append(float(dtype.numpy.type(float(number))))
        number -= Fraction(parts[-1])
    return parts


def libm(name: str, *operands: Value) -> Value:
    """Call the C library once for each lane."""
    x = operands[0]
    symbol = f"{name}f" if x.dtype is DType.F32 else name
    lanes = ([operand.lane(i) for operand in operands] for i in range(x.lanes))
    return concatenate([x.kernel.pure_call(symbol, x.dtype, 1, lane) for lane in lanes])
