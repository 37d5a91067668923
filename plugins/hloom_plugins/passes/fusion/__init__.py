"""Group instructions into kernels, so that what passes between them stays out of memory."""

from __future__ import annotations

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("fusion_size_limit", default=512, minimum=1, help="Most instructions in one fusion.")
    flags.add(
        "fusion_multi_output",
        default=True,
        help="Let a kernel also store values that it computes on the way and that others need.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("fusion", fuse)


def fuse(
    module: hlo.Module, flags: hloom.Flags, *, epilogues_for: str = "", for_gpu: bool = False
) -> None:
    """Fuse elementwise ops, data movement and reductions with each other and into products.

    Custom calls whose target begins with `epilogues_for` take an epilogue, as a product does.
    """
    from hloom_plugins.passes.fusion import profiles
    from hloom_plugins.passes.fusion.planning import Planner
    from hloom_plugins.passes.fusion.rewriting import rewrite

    profile = profiles.GPU if for_gpu else profiles.CPU
    for computation in module.executed_computations:
        rewrite(computation, Planner(computation, flags, epilogues_for, profile).groups)
