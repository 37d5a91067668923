"""The ways in which the CPU can compute a convolution, and what each is expected to cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom_plugins.backends.cpu.kernels import depthwise, direct, loops
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import Site


class Estimate(NamedTuple):
    name: str
    cycles: float
    scratch_bytes: int


class Algorithm(NamedTuple):
    estimate: Callable[..., float | None]
    """Cycles from start to end, or None where the algorithm does not apply."""
    generate: Callable[[Site, Epilogue], object]


def candidates(
    convolution: hlo.Instruction, machine: Machine, constant_filter: bool
) -> list[Estimate]:
    """The algorithms that apply, quickest first."""
    costs = {
        name: algorithm.estimate(machine, convolution, constant_filter=constant_filter)
        for name, algorithm in ALGORITHMS.items()
    }
    found = (Estimate(name, cycles, 0) for name, cycles in costs.items() if cycles is not None)
    return sorted(found, key=lambda estimate: estimate.cycles)


def _estimate_loops(machine: Machine, conv: hlo.Instruction, *, constant_filter: bool) -> float:
    features = conv.shape.dims[conv.attr("dim_labels").output_feature]
    products = conv.shape.size * math.prod(indexing.inner_extents(conv))
    cycles = 2 * products / min(machine.lanes(conv.dtype), features)
    return cycles / min(machine.tasks(cycles), machine.threads)


ALGORITHMS = {
    "direct": Algorithm(direct.estimate, direct.generate),
    "depthwise": Algorithm(depthwise.estimate, depthwise.generate),
    "loops": Algorithm(_estimate_loops, lambda site, _: loops.generate(site)),
}
