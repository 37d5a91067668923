"""Ops that are left to SciPy: factorizations, Fourier transforms and two special functions."""

from __future__ import annotations

import functools
import importlib
import json
from typing import Any

import hloom
from hloom import hlo

LIBRARY_OPS = ("fft", "cholesky", "triangular-solve", "rng-get-and-update-state")
_ROUTINES = (
    "gees", "geev", "gehrd", "geqp3", "geqrf", "gesdd", "gesvd", "getrf", "gtsv", "potrf", "trsm",
)  # fmt: skip
_COMPLEX_TWINS = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("library-rewriter", call_libraries)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    def add(target: str, module: str, function: str) -> None:
        calls.add(target, functools.partial(_run, module, function))

    for routine in (*_ROUTINES, *_COMPLEX_TWINS):
        for letter in "sdcz":
            name = _COMPLEX_TWINS.get(routine, routine) if letter in "cz" else routine
            add(f"lapack_{letter}{name}_ffi", "lapack", routine)
    add("tridiagonal_solve_perturbed_ffi", "lapack", "perturbed_gtsv")
    add("cpu_lgamma_ffi", "functions", "lgamma")
    add("cpu_digamma_ffi", "functions", "digamma")
    for opcode in LIBRARY_OPS:
        add(_target(opcode), "functions", opcode.replace("-", "_"))


def call_libraries(module: hlo.Module) -> None:
    """Turn fft, cholesky, triangular-solve and the random state into custom calls."""
    for inst in module.post_order():
        if inst.opcode in LIBRARY_OPS:
            settings = {name: inst.attr(name) for name in hlo.OPS[inst.opcode].attributes}
            call = hlo.custom_call(
                _target(inst.opcode),
                *inst.operands,
                shape=inst.shape,
                backend_config=json.dumps(settings),
                custom_call_has_side_effect=inst.has_side_effects or None,
            )
            inst.replace_with(call)


def _target(opcode: str) -> str:
    return f"__library${opcode}"


def _run(module: str, function: str, inst: hlo.Instruction, *operands: Any) -> Any:
    # SciPy takes a while to load, and most programs never need it.
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)(inst, *operands)
