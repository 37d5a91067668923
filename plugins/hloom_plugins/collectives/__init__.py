"""Collectives on MPI, for programs that run as one copy on each rank of a job."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import hloom
from hloom import hlo
from hloom_plugins.collectives.calls import START_TIMEOUT, Kind


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "all_reduce_combine_bytes",
        default=1 << 20,
        minimum=0,
        help="Most bytes in an all-reduce that is made of several.",
    )
    flags.add(
        "mpi_start_timeout",
        default=START_TIMEOUT,
        minimum=1,
        maximum=10**6,
        help="Seconds that a rank waits for the others to load their first collectives.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("async-joiner", join_async_ops)
    passes.add("all-reduce-combiner", combine_all_reduces)
    passes.add("collective-rewriter", rewrite_collectives)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    for kind in Kind:
        calls.add(kind.target, _on_first_use("evaluate"), native=_on_first_use("native"))
    calls.exchange = _on_first_use("exchange")


def join_async_ops(module: hlo.Module) -> None:
    """Turn each pair such as all-reduce-start and all-reduce-done into the plain op."""
    for done in hlo.async_ends(module):
        hlo.join_async(done)


def combine_all_reduces(module: hlo.Module, flags: hloom.Flags) -> None:
    """Make one all-reduce of small ones that do not depend on each other."""
    for computation in dict.fromkeys(inst.computation for inst in hlo.collectives_in(module)):
        from hloom_plugins.collectives.combiner import combine

        combine(computation, flags.all_reduce_combine_bytes)


def rewrite_collectives(module: hlo.Module, flags: hloom.Flags) -> None:
    """Turn collectives into calls to MPI, in an order that later passes keep."""
    if hlo.collectives_in(module):
        from hloom_plugins.collectives.rewriter import rewrite

        rewrite(module, flags.mpi_start_timeout)


def _on_first_use(name: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        return getattr(importlib.import_module(f"{__name__}.binding"), name)(*arguments)

    return call
