"""The flags and the one pass that the framework itself needs, registered as a plugin's are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hloom import hlo
from hloom.framework.hookspecs import hookimpl
from hloom.framework.logging import Levels
from hloom.hlo.verifier import check_module

if TYPE_CHECKING:
    from hloom.framework.flags import Flags
    from hloom.framework.registries import Passes

VERIFIER = "verifier"


@hookimpl
def hloom_add_flags(flags: Flags) -> None:
    flags.add(
        "xla_backend_extra_options",
        default={},
        help="Free-form options, such as a,b=1, for passes and back ends to read.",
    )
    flags.add("xla_disable_hlo_passes", default=(), help="Passes and pipelines to leave out.")
    flags.add(
        "xla_enable_hlo_passes_only", default=(), help="The only passes and pipelines to run."
    )
    flags.add("xla_disable_all_hlo_passes", default=False, help="Run no pass at all.")
    flags.add(
        "fuel",
        default=-1,
        minimum=-1,
        help="Stop the passes after this many rewrites, as `hloom bisect` does; -1 never does.",
    )
    flags.add(
        "xla_unsupported_crash_on_hlo_pass_fix_max_iterations",
        default=False,
        help="Make a fixed point that does not settle an error rather than a warning.",
    )
    flags.add(
        "xla_hlo_profile",
        default=False,
        cacheable=False,
        help="Make programs time each of their kernels, as `hloom bench` does.",
    )
    flags.add(
        "vlog",
        default="",
        check=Levels,
        help="Log levels: one for all modules, or by module, such as 1,graph=10.",
    )


@hookimpl
def hloom_add_passes(passes: Passes) -> None:
    passes.add(VERIFIER, verify)


def verify(module: hlo.Module, changed: Sequence[hlo.Computation]) -> None:
    """Check that the module is valid HLO."""
    for computation in changed:
        hlo.verify_computation(computation)
    check_module(module)
