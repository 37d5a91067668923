"""The custom calls into LAPACK that JAX emits for the CPU, on SciPy's build of it.

Each routine is written for one matrix, and returns the call's results in order, with None for any
that it does not compute. Settings are the call's attributes, with LAPACK's letters as characters.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

import hloom
from hloom import hlo
from hloom_plugins.libraries.signatures import settings_of

Array = NDArray[Any]
Results = Sequence[Any]

BAD_MATRIX = -4  # Iterative routines may never end on a NaN, so they are not given one.


def _batched(rank: int = 2) -> Callable[[Callable[..., Results]], Callable[..., Any]]:
    """Loop over all but the last `rank` dimensions of the first operand."""

    def decorate(routine: Callable[..., Results]) -> Callable[..., Any]:
        def run(inst: hlo.Instruction, *operands: Array) -> Any:
            results = [np.zeros(x.dims, x.dtype.numpy) for _, x in inst.shape.leaves()]
            settings = settings_of(inst)
            for index in np.ndindex(operands[0].shape[:-rank]) if operands[0].size else ():
                values = routine(*(x[index] for x in operands), **settings)
                for result, value in zip(results, values, strict=True):
                    if value is not None:
                        result[index] = value
            return tuple(results) if inst.shape.is_tuple else results[0]

        return run

    return decorate


@functools.cache
def _routine(name: str, dtype: np.dtype[Any]) -> Any:
    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=dtype)


def _with_workspace(name: str, dtype: np.dtype[Any], *arguments: Any, **options: Any) -> Any:
    """Call a routine that can be asked how much workspace it wants. Drop the workspace."""
    routine = _routine(name, dtype)
    wanted = routine(*arguments, lwork=-1, **options)[-2][0]
    *results, _, info = routine(*arguments, lwork=max(int(wanted.real), 1), **options)
    return *results, info


def _workspace(name: str, dtype: np.dtype[Any], *arguments: Any, **options: Any) -> int:
    """The same question, for routines whose wrappers have a function of their own for it."""
    wanted, _ = _routine(f"{name}_lwork", dtype)(*arguments, **options)
    return max(int(wanted.real * (1 + 2**-22)), 1)  # It may have been rounded down to an f32.


def _is_complex(a: Array) -> bool:
    return a.dtype.kind == "c"


@_batched()
def potrf(a: Array, *, uplo: str) -> Results:
    return tuple(_routine("potrf", a.dtype)(a, lower=uplo == "L", clean=False))


@_batched()
def getrf(a: Array) -> Results:
    lu, pivots, info = _routine("getrf", a.dtype)(a)
    return lu, pivots + 1, info


@_batched()
def geqrf(a: Array) -> Results:
    return tuple(_routine("geqrf", a.dtype)(a, lwork=_workspace("geqrf", a.dtype, *a.shape))[:2])


@_batched()
def geqp3(a: Array, fixed: Array) -> Results:
    if fixed.any():
        raise hloom.UnsupportedError("a pivoted QR factorization cannot have fixed columns")
    return tuple(_with_workspace("geqp3", a.dtype, a)[:3])


@_batched()
def orgqr(a: Array, taus: Array) -> Results:
    if not taus.size:
        return [np.eye(*a.shape)]
    return tuple(_with_workspace("ungqr" if _is_complex(a) else "orgqr", a.dtype, a, taus)[:1])


@_batched()
def ormqr(a: Array, taus: Array, c: Array, *, left: bool, transpose: bool) -> Results:
    if not (taus.size and c.size):
        return [c]
    name, adjoint = ("unmqr", "C") if _is_complex(a) else ("ormqr", "T")
    how = "L" if left else "R", adjoint if transpose else "N"
    return tuple(_with_workspace(name, a.dtype, *how, a[:, : taus.size], taus, c)[:1])


@_batched()
def trsm(a: Array, b: Array, *, side: str, uplo: str, trans_x: str, diag: str) -> Results:
    if not b.size:
        return [b]
    how = side == "R", uplo == "L", "NTC".index(trans_x), diag == "U"
    return [_routine("trsm", a.dtype)(1, a, b, *how)]


def _svd(name: str, a: Array, *, mode: str) -> Results:
    if not np.isfinite(a).all():
        return a, None, None, None, BAD_MATRIX
    options = {"compute_uv": mode != "N", "full_matrices": mode == "A"}
    lwork = _workspace(name, a.dtype, *a.shape, **options)
    u, s, vt, info = _routine(name, a.dtype)(a, lwork=lwork, **options)
    return (a, s, None, None, info) if mode == "N" else (a, s, u, vt, info)


gesdd, gesvd = (_batched()(functools.partial(_svd, name)) for name in ("gesdd", "gesvd"))


@_batched()
def syevd(a: Array, *, mode: str, uplo: str) -> Results:
    routine = _routine("heevd" if _is_complex(a) else "syevd", a.dtype)
    values, vectors, info = routine(a, compute_v=mode == "V", lower=uplo == "L")
    return vectors, values, info


@_batched()
def geev(a: Array, *, compute_left: str, compute_right: str) -> Results:
    if not np.isfinite(a).all():
        return [None] * (3 if _is_complex(a) else 4) + [BAD_MATRIX]
    options = {"compute_vl": compute_left == "V", "compute_vr": compute_right == "V"}
    lwork = max(_workspace("geev", a.dtype, len(a), **options), 4 * len(a))
    *values, left, right, info = _routine("geev", a.dtype)(a, lwork=lwork, **options)
    vectors = (
        None if not wanted else x if _is_complex(a) else _conjugate_pairs(x, values[1])
        for x, wanted in zip((left, right), options.values(), strict=True)
    )
    return *values, *vectors, info


def _conjugate_pairs(packed: Array, imaginary_values: Array) -> Array:
    """LAPACK holds two conjugate eigenvectors as a real and an imaginary column."""
    vectors, (firsts,) = packed + 0j, np.nonzero(imaginary_values[:-1] > 0)
    vectors[:, firsts] += 1j * packed[:, firsts + 1]
    vectors[:, firsts + 1] = vectors[:, firsts].conj()
    return vectors


@_batched()
def gees(a: Array, *, mode: str, sort: str) -> Results:
    if sort != "N":
        raise hloom.UnsupportedError("a Schur decomposition cannot sort its eigenvalues")
    if not np.isfinite(a).all():
        return [None] * (4 if _is_complex(a) else 5) + [BAD_MATRIX]
    form, selected, *values, vectors, info = _with_workspace(
        "gees", a.dtype, lambda *_: False, a, compute_v=mode == "V"
    )
    return form, vectors if mode == "V" else None, *values, selected, info


@_batched()
def gehrd(a: Array, *, low: int, high: int) -> Results:
    if len(a) == 1:
        return a, None, 0
    span = {"lo": low - 1, "hi": high - 1}
    lwork = max(_workspace("gehrd", a.dtype, len(a), **span), len(a))
    return tuple(_routine("gehrd", a.dtype)(a, lwork=lwork, **span))


@_batched()
def sytrd(a: Array, *, uplo: str) -> Results:
    if len(a) == 1:
        return a, a[0].real, None, None, 0
    name, lower = "hetrd" if _is_complex(a) else "sytrd", uplo == "L"
    lwork = _workspace(name, a.dtype, len(a), lower=lower)
    return tuple(_routine(name, a.dtype)(a, lower=lower, lwork=lwork))


@_batched(rank=1)
def gtsv(below: Array, diagonal: Array, above: Array, b: Array) -> Results:
    if not b.size:
        return below, diagonal, above, b, 0
    *_, x, info = _routine("gtsv", b.dtype)(*_extended(below, diagonal, above, b))
    return below, diagonal, above, x[: len(b)], info


@_batched(rank=1)
def perturbed_gtsv(below: Array, diagonal: Array, above: Array, b: Array) -> Results:
    """Solve even a singular system, by moving each tiny pivot away from zero."""
    if not b.size:
        return [b]
    *bands, sides = _extended(below, diagonal, above, b)
    lower, pivots, upper, second, order, _ = _routine("gttrf", b.dtype)(*bands)
    largest = max(np.abs(x).max(initial=0) for x in (pivots[: len(b)], upper, second))
    least = np.finfo(b.dtype).eps * (largest or 1)
    pivots = np.where(np.abs(pivots) < least, np.where(pivots.real < 0, -least, least), pivots)
    return [_routine("gttrs", b.dtype)(lower, pivots, upper, second, order, sides)[0][: len(b)]]


def _extended(below: Array, diagonal: Array, above: Array, b: Array) -> list[Array]:
    """Append two trivial equations, since SciPy's wrappers reject smaller systems than three."""
    bands = (below[1:], 0), (diagonal, 1), (above[:-1], 0)
    extended = (np.concatenate([x, np.full(2, fill, x.dtype)]) for x, fill in bands)
    return [*extended, np.pad(b, [(0, 2), (0, 0)])]
