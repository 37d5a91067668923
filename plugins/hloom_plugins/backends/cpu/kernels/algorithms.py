"""The ways in which the CPU can compute a convolution, and what each is expected to cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom_plugins.backends.cpu.kernels import depthwise, direct, loops
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.winograd import filter_gradient, forward
from hloom_plugins.backends.cpu.machine import Cost, Machine
from hloom_plugins.backends.cpu.site import Site


class Algorithm(NamedTuple):
    estimate: Callable[[Machine, hlo.Instruction, bool], Cost | None]
    """Given whether the filter is constant. None where the algorithm does not apply."""
    generate: Callable[[Site, Epilogue], object]


def candidates(
    convolution: hlo.Instruction, machine: Machine, constant_filter: bool
) -> list[tuple[str, float, int]]:
    """The name, cycles and scratch bytes of each algorithm that applies, quickest first."""
    costs = (
        (name, each.estimate(machine, convolution, constant_filter))
        for name, each in ALGORITHMS.items()
    )
    return sorted(((name, *cost) for name, cost in costs if cost), key=lambda row: row[1])


def _estimate_loops(machine: Machine, conv: hlo.Instruction, constant_filter: bool) -> Cost:
    features = conv.shape.dims[conv.attr("dim_labels").output_feature]
    products = conv.shape.size * math.prod(indexing.inner_extents(conv))
    lanes, in_group = machine.lanes(conv.dtype), features // conv.attr("feature_group_count")
    if features == 1:  # Vectors run along the pixels or the input's features.
        is_plain = indexing.inner_extents(conv)[-1] == 1
        return Cost(machine.shared((1.5 if is_plain else 8) * products / lanes))
    # Where a vector spans part of a group, its inputs have to be gathered.
    lanes = 1 if 1 < in_group < features else min(lanes, features)
    return Cost(machine.shared(3 * products / lanes))


ALGORITHMS = {
    "direct": Algorithm(direct.estimate, direct.generate),
    "depthwise": Algorithm(depthwise.estimate, depthwise.generate),
    **{
        f"{name}-{side}x{side}": Algorithm(
            partial(module.estimate, side), partial(module.generate, side)
        )
        for name, module in (("winograd", forward), ("winograd-filter-gradient", filter_gradient))
        for side in (2, 4)
    },
    "loops": Algorithm(_estimate_loops, lambda site, _: loops.generate(site)),
}
