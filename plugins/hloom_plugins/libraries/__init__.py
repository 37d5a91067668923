"""Ops that are left to SciPy: factorizations, Fourier transforms and two special functions."""

from __future__ import annotations

import functools
import importlib
import json
from typing import Any

import hloom
from hloom import hlo
from hloom_plugins.libraries import signatures

LIBRARY_OPS = ("fft", "cholesky", "triangular-solve", "rng-get-and-update-state")
_COMPLEX_TWINS = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("library-rewriter", call_libraries)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    def add(target: str, module: str, function: str) -> None:
        calls.add(target, functools.partial(_run, module, function))

    for routine in signatures.ROUTINES:
        for letter in "sdcz":
            name = letter + (_COMPLEX_TWINS.get(routine, routine) if letter in "cz" else routine)
            calls.add(
                f"lapack_{name}_ffi",
                functools.partial(_evaluate_routine, routine, name),
                native=functools.partial(_native_routine, routine, name),
            )
    add("tridiagonal_solve_perturbed_ffi", "lapack", "perturbed_gtsv")
    add("cpu_lgamma_ffi", "functions", "lgamma")
    add("cpu_digamma_ffi", "functions", "digamma")
    for opcode in LIBRARY_OPS:
        add(_target(opcode), "functions", opcode.replace("-", "_"))


def call_libraries(module: hlo.Module) -> None:
    """Turn fft, cholesky, triangular-solve and the random state into custom calls.

    LAPACK's results get the layout in which it works.
    """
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
        elif inst.attrs.get("custom_call_target", "").startswith("lapack_") and inst.operands:
            _give_results_by_columns(inst)


def _give_results_by_columns(call: hlo.Instruction) -> None:
    """LAPACK can then work in place. JAX asks for such operands by itself."""
    rank, leaves = max(x.shape.rank for x in call.operands), [x for _, x in call.shape.leaves()]
    layout = (rank - 2, rank - 1, *reversed(range(rank - 2)))
    wanted = [x.with_layout(layout) if x.rank == rank > 1 else x for x in leaves]
    if wanted == leaves or leaves != list(call.shape.elements or [call.shape]):
        return
    if call.shape.is_tuple:
        new = call.clone(shape=hlo.Shape.tuple_of(wanted))
        parts = (hlo.get_tuple_element(new, number) for number in range(len(leaves)))
        copies = (hlo.make("copy", x, shape=old) for x, old in zip(parts, leaves, strict=True))
        call.replace_with(hlo.tuple(*copies))
    else:
        call.replace_with(hlo.make("copy", call.clone(shape=wanted[0]), shape=call.shape))


def _target(opcode: str) -> str:
    return f"__library${opcode}"


def _evaluate_routine(routine: str, name: str, inst: hlo.Instruction, *operands: Any) -> Any:
    signatures.check(routine, name[0], inst)
    return _run("lapack", routine, inst, *operands)


def _native_routine(routine: str, name: str, inst: hlo.Instruction) -> Any:
    signatures.check(routine, name[0], inst)
    return _run("batches", "kernel_for", routine, name, inst)


def _run(module: str, function: str, *arguments: Any) -> Any:
    # SciPy takes a while to load, and most programs never need it.
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*arguments)
