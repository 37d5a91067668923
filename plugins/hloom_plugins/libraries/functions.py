"""Special functions, and the HLO ops that `library-rewriter` turns into calls."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from hloom import hlo, runtime

Array = NDArray[Any]


def lgamma(inst: hlo.Instruction, x: Array) -> Array:
    return _result(inst, np.where(np.isinf(x), np.inf, scipy.special.gammaln(x.astype(float))))


def digamma(inst: hlo.Instruction, x: Array) -> Array:
    return _result(inst, scipy.special.digamma(x.astype(float)))


def fft(inst: hlo.Instruction, x: Array) -> Array:
    if not (inst.shape.size and x.size):
        return np.zeros(inst.shape.dims, inst.dtype.numpy)
    settings = _settings(inst)
    transform, lengths = (
        getattr(scipy.fft, f"{settings['fft_type'].lower()}n"),
        settings["fft_length"],
    )
    return _result(inst, transform(x, lengths, range(-len(lengths), 0)))


def cholesky(inst: hlo.Instruction, a: Array) -> Array:
    factors, lower = _widened(a).copy(), _settings(inst)["lower"]
    potrf = scipy.linalg.get_lapack_funcs("potrf", dtype=factors.dtype)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        factor, failed = potrf(factors[index], lower=lower)
        factors[index] = np.nan if failed else factor
    return _result(inst, factors)


def triangular_solve(inst: hlo.Instruction, a: Array, b: Array) -> Array:
    settings, a, x = _settings(inst), _widened(a), _widened(b).copy()
    trsm = scipy.linalg.get_blas_funcs("trsm", dtype=x.dtype)
    options = {
        "side": not settings["left_side"],
        "lower": settings["lower"],
        "trans_a": ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT").index(settings["transpose_a"]),
        "diag": settings["unit_diagonal"],
    }
    for index in np.ndindex(b.shape[:-2]) if b.size else ():
        x[index] = trsm(1, a[index], x[index], **options)
    return _result(inst, x)


def rng_get_and_update_state(inst: hlo.Instruction) -> Any:
    return runtime.advance_rng_state(_settings(inst)["delta"])


def _settings(inst: hlo.Instruction) -> Any:
    return json.loads(inst.attr("backend_config"))


def _widened(x: Array) -> Array:
    return x if x.itemsize >= 4 else x.astype(np.float32)


def _result(inst: hlo.Instruction, value: Any) -> Array:
    return np.asarray(value, inst.dtype.numpy)
