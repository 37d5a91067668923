"""Choose a layout for each slot of a graph, so that few bytes have to be rearranged.

The fixed slots cut the graph into regions. Layouts flood each region from its border, along the
heaviest links first, so that where two layouts meet the value is small. Which side should prevail
depends on how many values would cross, so a few orders of flooding are tried and the cheapest kept.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator

import attrs

from hloom import hlo
from hloom_plugins.convolution.formats import Layout
from hloom_plugins.passes.layout_assignment.correspondence import Correspondence


@attrs.define(eq=False)
class Slot:
    """One choice of layout, shared by all the arrays that must be alike."""

    rank: int
    layout: Layout | None = None
    is_preferred: bool = False
    """Whether a convolution fixed the layout."""
    is_flexible: bool = False
    """Whether the value can be made anew in any layout for free, as a constant can."""
    links: list[Link] = attrs.Factory(list)


@attrs.define(eq=False)
class Link:
    """From a value's slot to the slot of an instruction that reads it."""

    source: Slot
    target: Slot
    dims: Correspondence
    weight: int
    """What it costs if the two disagree: the bytes moved, times how often."""
    needs_copy: bool
    """Whether disagreeing takes a `copy`, rather than just slowing the reader down."""

    def move(self, source: Layout, target: Layout) -> Hashable | None:
        """Name the rearrangement that these layouts need, if any. Readers may share a copy."""
        if self.dims.agrees(source, target):
            return None
        return (self.source, self.weight, target) if self.needs_copy else self


Choice = dict[Slot, Layout]
Priority = Callable[[int, bool], tuple[int, int]]
"""Ranks a link by its weight and by whether the layout on offer is a convolution's; low first."""

_PRIORITIES: tuple[Priority, ...] = (
    lambda weight, is_preferred: (not is_preferred, -weight),
    lambda weight, is_preferred: (-weight, not is_preferred),
    lambda weight, is_preferred: (-weight, is_preferred),
)


class Graph:
    def __init__(self) -> None:
        self._slots: list[Slot] = []
        self._leaders: dict[Slot, Link] = {}
        """For each flexible slot, the link to the reader whose layout it takes."""
        self._paid: set[Hashable] = set()
        """The rearrangements that are settled."""

    def slot(self, rank: int) -> Slot:
        self._slots.append(Slot(rank, hlo.row_major(rank) if rank < 2 else None))
        return self._slots[-1]

    def connect(self, link: Link) -> None:
        source, target = link.source, link.target
        if source.is_flexible:
            if link.needs_copy > self._leaders.setdefault(source, link).needs_copy:
                self._leaders[source] = link
        elif source.layout and target.layout:
            self._paid.add(link.move(source.layout, target.layout))
        elif source is not target and not target.is_flexible:
            source.links.append(link)
            target.links.append(link)

    def solve(self) -> None:
        """Give every slot a layout."""
        seen: set[Slot] = set()
        regions = [
            _Region(slot, seen)
            for slot in self._slots
            if slot.layout is None and not slot.is_flexible and slot not in seen
        ]
        # Large regions go first, so that small ones can use the copies that those need anyway.
        for region in sorted(regions, key=lambda region: -len(region.members)):
            choice, moves = region.cheapest(self._paid)
            self._paid.update(moves)
            for member, layout in choice.items():
                member.layout = layout
        for slot in reversed(self._slots):  # Readers first, since they may be flexible too.
            if slot.layout is None:
                link = self._leaders.get(slot)
                if link and link.target.layout:
                    slot.layout = link.dims.backward(link.target.layout)
                else:
                    slot.layout = hlo.row_major(slot.rank)


class _Region:
    """Open slots that are linked to each other, with the links that touch them."""

    def __init__(self, start: Slot, seen: set[Slot]) -> None:
        self.members = [start]
        self._links: dict[Link, None] = {}
        self._border: list[tuple[Link, Slot]] = []
        seen.add(start)
        for slot in self.members:
            for link in slot.links:
                self._links[link] = None
                other = link.target if link.source is slot else link.source
                if other.layout is not None:
                    self._border.append((link, other))
                elif other not in seen:
                    seen.add(other)
                    self.members.append(other)

    def cheapest(self, paid: Container[Hashable]) -> tuple[Choice, Iterable[Hashable]]:
        """The best choice, and the further rearrangements that it takes."""
        tried = []
        for choice in self._candidates():
            tried.append((choice, costs := self._costs(choice, paid)))
            if not costs:
                break
        return min(tried, key=lambda attempt: sum(attempt[1].values()))

    def _candidates(self) -> Iterator[Choice]:
        """The earlier wins a tie. Row-major is left only for a convolution's sake, or to save."""
        default = {slot: hlo.row_major(slot.rank) for slot in self.members}
        border = [slot for _, slot in self._border]
        if any(slot.is_preferred for slot in border):
            yield from map(self._flooded, _PRIORITIES)
            yield default
        else:
            yield default
            if any(slot.layout != hlo.row_major(slot.rank) for slot in border):
                yield self._flooded(_PRIORITIES[-1])

    def _flooded(self, priority: Priority) -> Choice:
        choice: Choice = {}
        offers: list[tuple[object, int, Slot, Layout, bool]] = []
        arrivals = itertools.count()

        def offer(links: Iterable[Link], giver: Slot, layout: Layout, is_preferred: bool) -> None:
            for link in links:
                taker = link.target if link.source is giver else link.source
                if taker.layout is not None or taker in choice:
                    continue
                if link.needs_copy:
                    carried, helps = layout, True
                elif link.source is giver:
                    carried = link.dims.forward(layout)
                    helps = link.dims.agrees(layout, carried)
                else:
                    carried = link.dims.backward(layout)
                    helps = link.dims.agrees(carried, layout)
                rank = not helps, priority(link.weight, is_preferred), not link.needs_copy
                heapq.heappush(offers, (rank, next(arrivals), taker, carried, is_preferred))

        for link, slot in self._border:
            offer([link], slot, slot.layout or (), slot.is_preferred)
        while len(choice) < len(self.members):
            _, _, slot, layout, is_preferred = heapq.heappop(offers)
            if slot not in choice:
                choice[slot] = layout
                offer(slot.links, slot, layout, is_preferred)
        return choice

    def _costs(self, choice: Choice, paid: Container[Hashable]) -> dict[Hashable, int]:
        costs: dict[Hashable, int] = {}
        for link in self._links:
            source = choice.get(link.source) or link.source.layout or ()
            target = choice.get(link.target) or link.target.layout or ()
            if (move := link.move(source, target)) and move not in paid:
                costs[move] = link.weight
        return costs
