"""Place an acyclic graph in layers from top to bottom, in time linear in its size."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import attrs

LONGEST_ARROW = 40
"""In layers. Each layer that an arrow passes costs room and time."""

_GAP_ACROSS, _GAP_DOWN, _MARGIN = 22, 30, 16
_SWEEPS = 3

Point = tuple[int, int]


class Drawing(NamedTuple):
    corners: list[Point]
    """Each node's top left corner."""
    arrows: dict[tuple[int, int], list[Point]]
    """The points that each arrow passes, by its source and target."""
    size: Point


@attrs.define(eq=False)
class _Slot:
    """A node, or the room that a node's arrows take in a layer below it."""

    width: float
    above: list[_Slot] = attrs.Factory(list)
    below: list[_Slot] = attrs.Factory(list)
    x: float = 0


def layers_of(inputs: Sequence[Sequence[int]]) -> list[int]:
    """Keep arrows short. Inputs come before their readers.

    A node lies just above its first reader, or just below its inputs if those are no fewer.
    """
    heights, readers = [0] * len(inputs), [0] * len(inputs)
    for node in reversed(range(len(inputs))):
        for source in inputs[node]:
            heights[source] = max(heights[source], heights[node] + 1)
            readers[source] += 1
    for node, sources in enumerate(inputs):
        if sources and len(sources) >= readers[node]:
            heights[node] = min(heights[source] for source in sources) - 1
    top = max(heights)
    return [top - height for height in heights]


def draw(inputs: Sequence[Sequence[int]], layers: Sequence[int], sizes: Sequence[Point]) -> Drawing:
    rows: list[list[_Slot]] = [[] for _ in range(max(layers) + 1)]
    trunks: list[list[_Slot]] = []
    """Each node's slot, then those that all its arrows share on their way down."""
    for node, (width, _) in enumerate(sizes):
        slot = _Slot(width)
        trunks.append([slot])
        for source in inputs[node]:
            trunk, span = trunks[source], layers[node] - layers[source]
            while len(trunk) < span:
                trunk.append(_Slot(0))
                rows[layers[source] + len(trunk) - 1].append(trunk[-1])
                _link(trunk[-2], trunk[-1])
            _link(trunk[span - 1], slot)
        rows[layers[node]].append(slot)
    _untangle(rows)
    _straighten(rows)

    slots = [slot for row in rows for slot in row]
    left = min(slot.x - slot.width / 2 for slot in slots) - _MARGIN
    right = max(slot.x + slot.width / 2 for slot in slots) + _MARGIN
    heights = [0] * len(rows)
    for layer, (_, height) in zip(layers, sizes, strict=True):
        heights[layer] = max(heights[layer], height)
    tops = list(itertools.accumulate((h + _GAP_DOWN for h in heights), initial=_MARGIN))

    arrows = {}
    for node, (slot, *_) in enumerate(trunks):
        ways = {source: trunks[source][: layers[node] - layers[source]] for source in inputs[node]}
        for port, source in enumerate(sorted(ways, key=lambda source: ways[source][-1].x)):
            points = []
            for layer, way in enumerate(ways[source], start=layers[source]):
                top = tops[layer] + sizes[source][1] * (layer == layers[source])
                x = round(way.x - left)
                points += [(x, top), (x, tops[layer] + heights[layer])]
            x = round(slot.x - left + slot.width * ((port + 1) / (len(ways) + 1) - 0.5))
            arrows[source, node] = [*points, (x, tops[layers[node]])]
    corners = [
        (round(slot.x - slot.width / 2 - left), tops[layer])
        for (slot, *_), layer in zip(trunks, layers, strict=True)
    ]
    return Drawing(corners, arrows, (round(right - left), tops[-1] - _GAP_DOWN + _MARGIN))


def _link(upper: _Slot, lower: _Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _untangle(rows: list[list[_Slot]]) -> None:
    """Sort each row by where its neighbours are, which removes most crossings."""
    for upwards in [True, False] * _SWEEPS + [True]:
        for row in reversed(rows) if upwards else rows:
            row.sort(key=lambda slot: _mean_x(slot.below if upwards else slot.above, slot))
            for position, slot in enumerate(row):
                slot.x = (position + 0.5) / len(row)


def _straighten(rows: list[list[_Slot]]) -> None:
    for row in rows:
        _place(row, [0.0] * len(row))
    for upwards in [True, False] * _SWEEPS:
        for row in reversed(rows) if upwards else rows:
            _place(row, [_mean_x(slot.above + slot.below, slot) for slot in row])


def _mean_x(neighbours: list[_Slot], slot: _Slot) -> float:
    return sum(each.x for each in neighbours) / len(neighbours) if neighbours else slot.x


def _gap(a: _Slot, b: _Slot) -> int:
    return _GAP_ACROSS if a.width or b.width else _GAP_ACROSS // 2


def _place(row: list[_Slot], wishes: list[float]) -> None:
    """Come as near to the wishes as order and spacing allow, by isotonic regression."""
    gaps = ((a.width + b.width) / 2 + _gap(a, b) for a, b in itertools.pairwise(row))
    offsets = list(itertools.accumulate(gaps, initial=0))
    pools: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        total, count = wish - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier, members = pools.pop()
            total, count = total + earlier, count + members
        pools.append((total, count))
    shifts = (total / count for total, count in pools for _ in range(count))
    for slot, shift, offset in zip(row, shifts, offsets, strict=True):
        slot.x = shift + offset
