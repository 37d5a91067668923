"""HLO's element types."""

from __future__ import annotations

import enum
import functools
from typing import TYPE_CHECKING, Any

from hloom.errors import UnsupportedError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike


class DType(enum.Enum):
    """An element type. A member's name, in lower case, is its spelling in HLO text."""

    PRED = "pred", 8, "bool"
    S2 = "signed", 2, "int2"
    S4 = "signed", 4, "int4"
    S8 = "signed", 8, "int8"
    S16 = "signed", 16, "int16"
    S32 = "signed", 32, "int32"
    S64 = "signed", 64, "int64"
    U2 = "unsigned", 2, "uint2"
    U4 = "unsigned", 4, "uint4"
    U8 = "unsigned", 8, "uint8"
    U16 = "unsigned", 16, "uint16"
    U32 = "unsigned", 32, "uint32"
    U64 = "unsigned", 64, "uint64"
    F4E2M1FN = "float", 4, "float4_e2m1fn"
    F8E3M4 = "float", 8, "float8_e3m4"
    F8E4M3 = "float", 8, "float8_e4m3"
    F8E4M3B11FNUZ = "float", 8, "float8_e4m3b11fnuz"
    F8E4M3FN = "float", 8, "float8_e4m3fn"
    F8E4M3FNUZ = "float", 8, "float8_e4m3fnuz"
    F8E5M2 = "float", 8, "float8_e5m2"
    F8E5M2FNUZ = "float", 8, "float8_e5m2fnuz"
    F8E8M0FNU = "float", 8, "float8_e8m0fnu"
    BF16 = "float", 16, "bfloat16"
    F16 = "float", 16, "float16"
    F32 = "float", 32, "float32"
    F64 = "float", 64, "float64"
    C64 = "complex", 64, "complex64"
    C128 = "complex", 128, "complex128"
    TOKEN = "token", 0, "void"
    OPAQUE = "opaque", 0, "void"
    TUPLE = "tuple", 0, "void"

    def __init__(self, kind: str, bits: int, numpy_name: str) -> None:
        self.bits = bits
        self.itemsize = -(-bits // 8)
        self.numpy_name = numpy_name
        self.is_signed = kind == "signed"
        self.is_unsigned = kind == "unsigned"
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_float = kind == "float"
        self.is_complex = kind == "complex"

    def __str__(self) -> str:
        return self.name.lower()

    __repr__ = __str__
    __hash__ = object.__hash__  # Enum's own runs in Python, and shapes are hashed all the time.

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type itself."""
        if not self.is_complex:
            return self
        return DType.F32 if self is DType.C64 else DType.F64

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        import numpy as np

        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # Only now, since it is slow to load.

        return np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))

    @staticmethod
    def from_numpy(dtype: DTypeLike) -> DType:
        import numpy as np

        return _from_numpy(np.dtype(dtype))


@functools.cache  # NumPy works out a dtype's name anew each time, in Python.
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    for candidate in DType:
        if candidate.bits and candidate.numpy_name == dtype.name:
            return candidate
    raise UnsupportedError(f"HLO has no element type for NumPy's {dtype.name}")
