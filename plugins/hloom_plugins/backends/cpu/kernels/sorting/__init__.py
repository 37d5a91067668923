"""Sort and top-k. Every method is stable, and the one that should be quickest is used."""

from __future__ import annotations

from hloom_plugins.backends.cpu.kernels.sorting import insertion, merging, network, radix, selection
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting
from hloom_plugins.backends.cpu.site import Site

METHODS = network, radix, merging, selection, insertion
"""Each can `estimate` its cycles, as infinity where it does not apply, and `generate` a kernel."""


def generate(site: Site) -> bool:
    root = site.body.root
    if root.opcode not in ("sort", "topk") or root.operands != tuple(site.body.parameters):
        return False
    sorting = Sorting(site)
    min(METHODS, key=lambda method: method.estimate(sorting)).generate(sorting)
    return True
