"""Floats of 8 bits and fewer, which are held as f32 in registers and as one byte in memory."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from hloom.codegen.values import Value
from hloom.hlo import DType

_SIGN = 1 << 31


class Specials(enum.Enum):
    """Which codes stand for no number."""

    IEEE = "the largest exponent: infinities and NaNs"
    LAST = "the last code of each sign: NaN"
    NEGATIVE_ZERO = "the code of -0: NaN"
    NONE = "none"


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials

    @property
    def _sign(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    @property
    def _largest_code(self) -> int:
        unused = {Specials.IEEE: 1 << self.mantissa_bits, Specials.LAST: 1}.get(self.specials, 0)
        return self._sign - 1 - unused

    @property
    def _dropped(self) -> int:
        return 23 - self.mantissa_bits

    @property
    def _step(self) -> float:
        """The distance between subnormal numbers."""
        return 2.0 ** (1 - self.bias - self.mantissa_bits)

    def decode(self, byte: Value) -> Value:
        k, code = byte.kernel, byte.to(DType.U32)
        size = code & self._sign - 1
        normal = ((size << self._dropped) + (127 - self.bias << 23)).view(DType.F32)
        subnormal = size.view(DType.S32).to(DType.F32) * self._step
        x = k.select(size < 1 << self.mantissa_bits, subnormal, normal)
        if self.specials is Specials.NEGATIVE_ZERO:
            x = k.select(code.equals(self._sign), math.nan, x)
        else:
            x = k.select(size > self._largest_code, math.nan, x)
        if self.specials is Specials.IEEE:
            x = k.select(size.equals(self._largest_code + 1), math.inf, x)
        return k.select((code & self._sign).differs(0), -x, x)

    def encode(self, x: Value) -> Value:
        """Round to nearest, ties to even. Overflow gives infinity, else NaN, else the largest."""
        k, size = x.kernel, abs(x)
        bits, magic = size.view(DType.U32), k.constant(self._step * 2**23, DType.F32)
        nearest = bits + ((1 << self._dropped - 1) - 1) + (bits >> self._dropped & 1)
        normal = (nearest - (127 - self.bias << 23)) >> self._dropped
        # Adding this much leaves the number of steps in the last bits.
        subnormal = (size + magic).view(DType.U32) - magic.view(DType.U32)
        code = k.select(size < 2.0 ** (1 - self.bias), subnormal, normal)
        code = k.minimum(code, self._largest_code + (self.specials is not Specials.NONE))
        sign = k.select(
            (x.view(DType.U32) & _SIGN).differs(0), k.constant(self._sign, DType.U32), 0
        )
        if self.specials is Specials.IEEE:
            code = k.select(x.is_nan(), code | 1 << self.mantissa_bits - 1, code)
        elif self.specials is Specials.NEGATIVE_ZERO:
            sign = k.select(code.equals(0), 0, sign)
        elif self.specials is Specials.NONE:
            code, sign = (
                k.select(x.is_nan(), 0, code),
                k.select(x.is_nan(), sign ^ self._sign, sign),
            )
        return (code | sign).to(DType.U8 if self._sign < 256 else DType.U16)


class PowersOfTwo:
    """e8m0, the type of block scales: an f32's exponent alone, with no sign and no zero."""

    def decode(self, byte: Value) -> Value:
        k, code = byte.kernel, byte.to(DType.U32)
        return k.select(code.equals(255), math.nan, k.maximum(code << 23, 1 << 22).view(DType.F32))

    def encode(self, x: Value) -> Value:
        k, bits = x.kernel, x.view(DType.U32)
        code = k.select(bits < 3 << 21, 0, bits + (1 << 22) >> 23)
        return k.select(bits - 1 < 255 << 23, code, 255).to(DType.U8)


FORMATS: dict[DType, Format | PowersOfTwo] = {
    DType.F4E2M1FN: Format(2, 1, 1, Specials.NONE),
    DType.F8E3M4: Format(3, 4, 3, Specials.IEEE),
    DType.F8E4M3: Format(4, 3, 7, Specials.IEEE),
    DType.F8E4M3B11FNUZ: Format(4, 3, 11, Specials.NEGATIVE_ZERO),
    DType.F8E4M3FN: Format(4, 3, 7, Specials.LAST),
    DType.F8E4M3FNUZ: Format(4, 3, 8, Specials.NEGATIVE_ZERO),
    DType.F8E5M2: Format(5, 2, 15, Specials.IEEE),
    DType.F8E5M2FNUZ: Format(5, 2, 16, Specials.NEGATIVE_ZERO),
    DType.F8E8M0FNU: PowersOfTwo(),
}
