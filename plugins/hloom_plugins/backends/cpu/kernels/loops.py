"""The general kernel: vector loops over the results, computing each element where it is needed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from hloom import hlo
from hloom.codegen import bodies, indexing
from hloom.codegen.accesses import Accesses, trips
from hloom.codegen.index import Index, Position
from hloom.codegen.loops import Level, Nest, vector_width
from hloom_plugins.backends.cpu.site import Frame, Site

_MOST_COPIES = 2000  # Cutting a loop repeats its body: at most so many instructions in all.
_TRANSPOSED_SIDE = 8


def generate(site: Site) -> bool:
    if not bodies.is_composable(site.body):
        return False
    nests = list(bodies.nests(site.body))
    for accesses in nests:
        nest = plan_loops(site, accesses)
        with site.launch(nest.tasks) as frame:
            elements = frame.elements(accesses)
            for position in positions(frame, accesses, nest):
                for root in reversed(accesses.roots):
                    elements.at(root, position)
    if len(nests) == 1:
        site.allow_overwriting(nests[0], nests[0].roots[0])
    return True


def positions(frame: Frame, accesses: Accesses, nest: Nest) -> Iterator[Position]:
    """Emit this task's loops, and yield the roots' position inside them."""
    for counters in nest.positions(frame.k, frame.task):
        yield indexing.place(len(counters), dict(zip(accesses.order, counters, strict=True)))


def plan_loops(site: Site, accesses: Accesses, stores: Sequence[Index] = ()) -> Nest:
    """Merge, vectorize, cut and share out the loops over the roots' elements."""
    shapes = [(leaf, x) for x in site.results for _, leaf in x.shape.leaves()]
    results = [
        indexing.memory_offset(s, p) for s, x in shapes for p in accesses.positions.get(x, ())
    ]
    traffic = [*accesses.loads(), *results, *stores]
    nest = Nest.merging(accesses.counters, [*traffic, *accesses.landmarks()])
    _vectorize(site, accesses, nest.levels, traffic)
    accesses.lane_by_lane.update(_nested_row_reductions(site, accesses))
    if not accesses.stages:
        _cut(accesses, nest.levels)
    # A task must hold whole rows, or each would compute the row's reductions again.
    rows = [i.variables for x in accesses.inner for p in accesses.positions[x] for i in p]
    used = frozenset().union(*rows, *accesses.row_counters())
    depths = [depth for depth, level in enumerate(nest.levels) if used & set(level.counters)]
    cycles = (accesses.work() + 2 * sum(trips([index]) for index in traffic)) / site.lanes
    nest.share(site.machine.tasks(cycles), max(depths, default=len(nest.levels)))
    return nest


def _vectorize(site: Site, accesses: Accesses, levels: list[Level], traffic: list[Index]) -> None:
    rows = frozenset().union(*accesses.row_counters())
    free = [level for level in levels if rows.isdisjoint(level.counters)]
    if not free or free[-1] is not levels[-1]:
        return
    *outer, last = free
    lanes = site.lanes
    reductions = {
        x: counters
        for x, counters in accesses.inner.items()
        if any(last.stride(i) != 0 for position in accesses.positions[x] for i in position)
    }

    def scattered(level: Level, indices: Sequence[Index]) -> int:
        return sum(trips([i]) for i in indices if level.stride(i) not in (0, 1, -1))

    if reductions:
        inner = [Level([c]) for each in reductions.values() for c in each if c.extent >= lanes]
        is_short = last.extent < lanes // 2
        if not any(is_short or scattered(x, traffic) < scattered(last, traffic) for x in inner):
            longest = max(math.prod(c.extent for c in each) for each in reductions.values())
            last.width = vector_width(last.extent, lanes, 4 if longest > 9 else 1)
        elif is_short and len(accesses.members) < 40:
            last.unrolled = bool(outer)  # So that each field's offset is known.
        elif len(reductions) == 1 and not reductions.keys() & set(accesses.roots):
            accesses.lane_by_lane.update(reductions)  # So that what follows it is vectorized.
            last.width = vector_width(last.extent, lanes, 4 if len(accesses.members) < 40 else 1)
        return
    last.width = vector_width(last.extent, lanes, _interleaved(accesses))
    if not outer or accesses.inner:
        return
    if last.extent < lanes:
        outer[-1].width = lanes
        return
    across = [
        i for i in traffic if last.stride(i) not in (0, 1, -1, 2) and trips([i]) > last.extent
    ]
    for level in outer:
        if level.extent >= 4 and any(level.stride(index) == 1 for index in across):
            level.width = last.width = min(lanes, _TRANSPOSED_SIDE)
            return


def _nested_row_reductions(site: Site, accesses: Accesses) -> Iterator[hlo.Instruction]:
    """Those that lie along memory, inside the vector loop of a stage or of another reduction."""
    loads = list(accesses.loads())
    for x, counters in accesses.inner.items():
        around = {v for position in accesses.positions[x] for i in position for v in i.variables}
        around -= set(accesses.counters)
        heavy = [i for i in loads if i.variables & around and i.variables & set(counters)]
        for counter in (c for c in counters if heavy and c.extent >= site.lanes):
            if all(index.stride(counter) == 1 for index in heavy):
                yield x


def _interleaved(accesses: Accesses) -> int:
    """How many vectors to work on at once. A processor cannot look past a long body by itself."""
    operations = sum(x.opcode not in indexing.VIEWS and bool(x.operands) for x in accesses.members)
    return 1 if operations < 8 else 2 if operations < 64 else 4


def _cut(accesses: Accesses, levels: list[Level]) -> None:
    """Cut at each joint of a concatenation, and where vectors would straddle another edge."""
    copies = len(accesses.members)
    for level in reversed(levels):
        level.cut_at(b for x, b in accesses.bounds if level.width > 1 or x.opcode == "concatenate")
        if copies * len(level.segments) > _MOST_COPIES:
            level.cuts.clear()
        copies *= len(level.segments)
