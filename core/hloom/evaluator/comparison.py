"""Deciding whether two results agree."""

from __future__ import annotations

from typing import Any

import numpy as np

from hloom.evaluator.values import Array, dtype_of, finfo, shape_of, widest
from hloom.hlo import DType

TOLERANCES = {
    DType.F16: 4e-3,
    DType.BF16: 3e-2,
    DType.F32: 1e-4,
    DType.F64: 1e-10,
    DType.C64: 1e-4,
    DType.C128: 1e-10,
}
"""Room for another order of summing. The narrower float types get one unit in the last place."""

_ORDINARY = 1e3


def mismatch(got: Any, want: Any, *, tolerance: float | None = None) -> str | None:
    """Say where and by how much two arrays, or nested tuples of them, differ; or return None.

    Integers, NaNs and infinities must match exactly. Other numbers may differ by the tolerance
    times the sum of the wanted number's size and the typical size in its array.
    """
    got_shape, want_shape = shape_of(got), shape_of(want)
    if not got_shape.is_compatible(want_shape):
        return f"got {got_shape.text(layouts=False)} instead of {want_shape.text(layouts=False)}"
    for path, _ in want_shape.leaves():
        a, b = got, want
        for index in path:
            a, b = a[index], b[index]
        with np.errstate(all="ignore"):
            problem = _array_mismatch(np.asarray(a), np.asarray(b), tolerance)
        if problem:
            return f"result {'.'.join(map(str, path))}: {problem}" if path else problem
    return None


def _array_mismatch(got: Array, want: Array, tolerance: float | None) -> str | None:
    dtype = dtype_of(want)
    if not (dtype.is_float or dtype.is_complex):
        wrong = got != want
        return _report(got, want, wrong, np.argmax(wrong), "first") if wrong.any() else None

    if tolerance is None:
        tolerance = TOLERANCES.get(dtype) or float(finfo(want.dtype).eps)
    a, b = widest(got), widest(want)
    finite = np.isfinite(a) & np.isfinite(b)
    wrong = ~finite & ~(_identical(a.real, b.real) & _identical(a.imag, b.imag))
    if wrong.any():
        return _report(got, want, wrong, np.argmax(wrong), "first")

    error, size = np.where(finite, np.abs(a - b), 0), np.where(finite, np.abs(b), 0)
    # Denormals count as zero, since processors may flush them.
    smallest = float(finfo(want.dtype if dtype.bits >= 32 else np.float32).tiny)
    allowed = tolerance * size + tolerance * _typical(size) + smallest
    wrong = error > allowed
    if not wrong.any():
        return None
    worst = np.argmax(error / allowed)
    return (
        f"{_report(got, want, wrong, worst, 'worst')}, "
        f"off by {error.flat[worst]:.3g} where {allowed.flat[worst]:.3g} is allowed"
    )


def _identical(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _typical(sizes: Array) -> float:
    """A mean size that a few huge entries, such as a mask's -1e9, cannot inflate."""
    sizes = sizes[sizes > 0]
    if not sizes.size:
        return 0.0
    ordinary = sizes[sizes <= _ORDINARY]
    return max(float(ordinary.sum()) / sizes.size, float(np.quantile(sizes, 0.25, method="lower")))


def _report(got: Array, want: Array, wrong: Array, place: np.intp, which: str) -> str:
    if not want.ndim:
        return f"got {got[()]!s} instead of {want[()]!s}"
    index = np.unravel_index(place, want.shape)
    return (
        f"{np.count_nonzero(wrong)} of {want.size} elements differ; the {which}, "
        f"at [{', '.join(map(str, index))}], is {got[index]!s} instead of {want[index]!s}"
    )
