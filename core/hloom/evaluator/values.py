"""The evaluator's values: NumPy arrays, indexed logically whatever the layout, and tuples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hloom.hlo import DType, Shape

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = "Array | tuple[Value, ...]"

TOKEN: Array = np.zeros(0, bool)
"""A token holds no data. JAX passes one as this same empty array."""

finfo: Callable[[Any], np.finfo[Any]] = ml_dtypes.finfo
"""Like NumPy's, but for the narrow float types too."""


def shape_of(value: Any) -> Shape:
    if isinstance(value, tuple | list):
        return Shape.tuple_of(map(shape_of, value))
    return Shape.array(DType.from_numpy(np.asarray(value).dtype), np.shape(value))


def copied(value: Value) -> Value:
    """Make every array row-major, writable and the only owner of its memory."""
    return tuple(map(copied, value)) if isinstance(value, tuple) else np.array(value, order="C")


def widened(x: Array) -> Array:
    """Hold the same numbers in a type that NumPy does arithmetic in."""
    dtype = dtype_of(x)
    if dtype.is_float and dtype.bits < 32:
        return x.astype(np.float32)
    if dtype.is_integer and dtype.bits < 8:
        return x.astype(np.int8 if dtype.is_signed else np.uint8)
    return x


def widest(x: Array, kind: DType | None = None) -> Array:
    """Convert to the widest type of the same kind as `kind`, or as `x`, to sum accurately in."""
    kind = kind or dtype_of(x)
    wide = DType.C128 if kind.is_complex else DType.F64 if kind.is_float else DType.S64
    return convert(x, wide)


def convert(x: Array, dtype: DType) -> Array:
    """Do what HLO's `convert` does."""
    if x.dtype == dtype.numpy:
        return x
    x = widened(x)
    if x.dtype.kind == "c" and not dtype.is_complex:
        x = x.real
    if x.dtype.kind == "f" and dtype.is_integer:
        x = _saturated(x, dtype)
    elif dtype is DType.BF16:
        x = x.astype(np.float32, copy=False)  # XLA goes this way too, and so rounds twice.
    return x.astype(dtype.numpy)


def dtype_of(x: Array) -> DType:
    return _DTYPES[x.dtype]


def bits_of(x: Array) -> Array:
    """View each element as an unsigned integer."""
    return x.view(f"u{x.itemsize}")


def _saturated(x: Array, dtype: DType) -> Array:
    holder = np.int64 if dtype.is_signed else np.uint64
    # Both bounds are exact as floats, whereas the largest integer may not be.
    beyond = 2 ** (dtype.bits - dtype.is_signed)
    lowest = -beyond if dtype.is_signed else 0
    inside = np.where(x < float(beyond), np.maximum(x, float(lowest)), 0).astype(holder)
    return np.where(x >= float(beyond), holder(beyond - 1), inside)


_DTYPES = {dtype.numpy: dtype for dtype in DType if dtype.bits}
