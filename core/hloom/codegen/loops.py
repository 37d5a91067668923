"""Loop nests over several dimensions: merged where they can be, cut at edges, and vectorized."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from hloom.codegen.accesses import Counter
from hloom.codegen.index import ZERO, Index, Position, Var, lanes, unflatten
from hloom.codegen.indexing import Bound
from hloom.codegen.kernel import Kernel


class Segment(NamedTuple):
    """`steps` iterations of `width` elements each."""

    start: int
    steps: int
    width: int


@attrs.define
class Level:
    """One loop, which may stand for several adjacent counters."""

    counters: list[Counter]
    width: int = 1
    """How many elements one iteration covers, in a vector's lanes."""
    cuts: set[int] = attrs.Factory(set)
    """Where to end the loop and start another, so that bounds checks in each fold away."""
    unrolled: bool = False

    @property
    def extent(self) -> int:
        return math.prod(counter.extent for counter in self.counters)

    @property
    def segments(self) -> list[Segment]:
        found = []
        for start, stop in itertools.pairwise(sorted({0, self.extent, *self.cuts})):
            steps, rest = divmod(stop - start, self.width)
            found += [Segment(start, steps, self.width), Segment(stop - rest, 1, rest)]
        return [segment for segment in found if segment.steps and segment.width]

    def stride(self, index: Index) -> int | None:
        return index.stride(self.counters[-1])

    def cut_at(self, bounds: Iterable[Bound]) -> None:
        """Cut wherever a bound that depends on this loop alone changes its truth."""
        for index, limit in bounds:
            if (step := self.stride(index)) and index.variables <= set(self.counters):
                edges = (-1, limit - 1) if step < 0 else (0, limit)
                cuts = (-((index.constant - edge) // step) for edge in edges)
                self.cuts.update(cut for cut in cuts if 0 < cut < self.extent)


@attrs.define
class Nest:
    """Loops over all values of some counters, outermost first."""

    counters: Sequence[Counter]
    levels: list[Level]
    shared: int = 0
    """The level that tasks divide. Those outside it take one value in each task."""
    parts: int = 1

    @staticmethod
    def over(extents: Sequence[int], widths: Sequence[int]) -> Nest:
        counters = [Counter(extent, extent) for extent in extents]
        return Nest(counters, [Level([c], w) for c, w in zip(counters, widths, strict=True)])

    @staticmethod
    def merging(counters: Sequence[Counter], indices: Sequence[Index]) -> Nest:
        """Make one loop of adjacent counters that each of `indices` treats as one."""
        levels: list[Level] = []
        for counter in (c for c in counters if c.extent != 1):
            if levels and all(
                _in_step(index, levels[-1].counters[-1], counter) for index in indices
            ):
                levels[-1].counters.append(counter)
            else:
                levels.append(Level([counter]))
        return Nest(counters, levels)

    @property
    def tasks(self) -> int:
        return math.prod(level.extent for level in self.levels[: self.shared]) * self.parts

    def share(self, tasks: int, deepest: int) -> None:
        """Divide into about so many tasks, splitting no level beyond `deepest`."""
        outside = 1
        for depth, level in enumerate(self.levels[: deepest + 1]):
            if level.unrolled:
                return
            steps = max((segment.steps for segment in level.segments), default=1)
            self.shared, self.parts = depth, min(-(-tasks // outside), steps)
            outside *= steps
            if outside >= tasks or level.width > 1 or level.cuts:
                return

    def positions(self, k: Kernel, task: Index = ZERO) -> Iterator[Position]:
        """Emit the loops, yielding the counters' values inside each innermost body."""
        *fixed, part = unflatten(
            task, [*(x.extent for x in self.levels[: self.shared]), self.parts]
        )
        for starts in self._loops(k, self.shared, part):
            firsts = [*((index, 1) for index in fixed), *starts]
            widths = [width for _, width in firsts]
            within = unflatten(lanes(math.prod(widths)), widths)
            values: dict[Var, Index] = {}
            for level, (first, _), lane in zip(self.levels, firsts, within, strict=True):
                extents = [counter.extent for counter in level.counters]
                values |= zip(level.counters, unflatten(first + lane, extents), strict=True)
            yield tuple(values.get(counter, ZERO) for counter in self.counters)

    def _loops(self, k: Kernel, depth: int, part: Index) -> Iterator[list[tuple[Index, int]]]:
        if depth == len(self.levels):
            yield []
            return
        level = self.levels[depth]
        for start, steps, width in level.segments:
            bounds = (ZERO, Index(steps))
            if depth == self.shared and self.parts > 1:
                bounds = share(part, self.parts, steps)
            for step in map(Index, range(steps)) if level.unrolled else _loop(k, *bounds):
                for inner in self._loops(k, depth + 1, part):
                    yield [(step * width + start, width), *inner]


def vector_width(extent: int, lanes: int, most_vectors: int = 1) -> int:
    """How many lanes to loop with. Several vectors at once hide the latency of long chains."""
    if extent < 2 * lanes:
        return extent
    return lanes * min(most_vectors, extent // lanes)


def vectors(k: Kernel, extent: int, width: int) -> Iterator[Index]:
    """Loop over `range(extent)` in vectors of `width` lanes, the last of which may be shorter."""
    return (index for (index,) in tiled(k, [extent], [width]))


def grid(k: Kernel, extents: Sequence[int]) -> Iterator[Position]:
    """Plain nested loops. Their body is emitted once, or never if an extent is 0."""
    return tiled(k, extents, [1] * len(extents))


def tiled(k: Kernel, extents: Sequence[int], widths: Sequence[int]) -> Iterator[Position]:
    """Nested loops in which one vector covers a block of the given widths."""
    return Nest.over(extents, widths).positions(k)


def pieces(k: Kernel, number: Index, length: int, total: int) -> Iterator[int]:
    """Emit a body for each length that piece `number` can have, when `total` is cut up."""
    whole, rest = divmod(total, length)
    for count, is_last in ((length, False), (rest, True)):
        if rest if is_last else whole:
            which = k.value(number) >= whole if is_last else k.value(number) < whole
            with k.when(which if whole and rest else None):
                yield count


def share(number: Index, parts: int, total: int) -> tuple[Index, Index]:
    """The range of one of several nearly equal parts."""
    return number * total // parts, (number + 1) * total // parts


def _loop(k: Kernel, start: Index, stop: Index) -> Iterator[Index]:
    with k.loop(start, stop) as step:
        yield step


def _in_step(index: Index, outer: Counter, inner: Counter) -> bool:
    stride = index.stride(inner)
    return stride is not None and index.stride(outer) == stride * inner.extent
