"""How a layout carries over an op that rearranges, adds or removes dimensions."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from hloom import hlo
from hloom_plugins.convolution.formats import Layout

Dims = tuple[int, ...]


class Side(NamedTuple):
    sizes: Dims
    groups: tuple[Dims, ...]
    """Runs of dimensions, slowest first. The other side's nth group counts the same elements."""


class Correspondence(NamedTuple):
    """Which dimensions of an operand become which dimensions of a result."""

    source: Side
    target: Side

    @staticmethod
    def of(inst: hlo.Instruction) -> Correspondence:
        """For a transpose, reshape, broadcast, reduce, gather or bitcast-convert."""
        source, target = inst.operands[0].shape.dims, next(inst.shape.leaves())[1].dims
        pairs: Iterable[tuple[int, int]]
        match inst.opcode:
            case "reshape":
                return _reshape(source, target)
            case "transpose":
                pairs = ((d, i) for i, d in enumerate(inst.attr("dimensions")))
            case "broadcast":
                pairs = enumerate(inst.attr("dimensions"))
            case "reduce":
                pairs = ((d, i) for i, d in enumerate(_others(source, inst.attr("dimensions"))))
            case "gather":
                pairs = _gathered(inst)
            case _:
                pairs = ((d, d) for d in range(min(len(source), len(target))))
        return _between(source, target, [((a,), (b,)) for a, b in pairs])

    def forward(self, layout: Layout) -> Layout:
        """The result's layout that is most like this one of the operand."""
        return _carried(layout, self.source, self.target)

    def backward(self, layout: Layout) -> Layout:
        return _carried(layout, self.target, self.source)

    def agrees(self, source: Layout, target: Layout) -> bool:
        """Whether both sides go through their common elements in the same order."""
        order = _memory_order(source, self.source)
        return order is not None and order == _memory_order(target, self.target)


@functools.lru_cache(maxsize=4096)
def identity(sizes: Dims) -> Correspondence:
    return _between(sizes, sizes, [((d,), (d,)) for d in range(len(sizes))])


def _between(source: Dims, target: Dims, pairs: list[tuple[Dims, Dims]]) -> Correspondence:
    return Correspondence(
        Side(source, tuple(a for a, _ in pairs)), Side(target, tuple(b for _, b in pairs))
    )


def _others(sizes: Dims, dims: Dims) -> list[int]:
    return [d for d in range(len(sizes)) if d not in dims]


def _gathered(inst: hlo.Instruction) -> list[tuple[int, int]]:
    dropped = inst.attr("collapsed_slice_dims") + inst.attr("operand_batching_dims")
    offsets = inst.attr("offset_dims")
    pairs = list(zip(_others(inst.operands[0].shape.dims, dropped), offsets, strict=True))
    # Picking rows or columns, as resizing an image does, leaves the picks in their place.
    return pairs + list(zip(sorted(dropped), _others(inst.shape.dims, offsets), strict=False))


@functools.lru_cache(maxsize=4096)
def _reshape(source: Dims, target: Dims) -> Correspondence:
    return _between(source, target, list(hlo.reshape_runs(source, target)))


@functools.lru_cache(maxsize=4096)
def _carried(layout: Layout, origin: Side, goal: Side) -> Layout:
    pairs = zip(origin.groups, goal.groups, strict=True)
    fastest_first = sorted(pairs, key=lambda pair: layout.index(pair[0][-1]))
    carried = [d for _, group in fastest_first for d in reversed(group)]
    for d in range(len(goal.sizes)):
        if d not in carried:  # A new dimension goes just inside the one before it.
            carried.insert(carried.index(d - 1) if d else len(carried), d)
    return tuple(carried)


@functools.lru_cache(maxsize=4096)
def _memory_order(layout: Layout, side: Side) -> tuple[int, ...] | None:
    """The groups from slowest to fastest, or None if the layout tears one apart."""
    group_of = {d: n for n, group in enumerate(side.groups) for d in group if side.sizes[d] != 1}
    dims = [d for d in reversed(layout) if d in group_of]
    order = tuple(dict.fromkeys(group_of[d] for d in dims))
    return order if dims == [d for n in order for d in side.groups[n]] else None
