"""One collective in terms of MPI's, with ordinary ops that pack and unpack the arrays.

MPI adds, and otherwise only moves bytes. Any other reduction is done on gathered values, since
MPI's own minimum and maximum may lose a NaN, and it knows no reducer of a user's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction
from hloom_plugins.collectives import calls
from hloom_plugins.collectives.calls import Kind, Pattern

_MOST_ELEMENTS = 2**31 - 1  # MPI counts with an `int`.


class Expansion:
    def __init__(self, inst: Instruction, devices: hlo.Devices) -> None:
        self._inst, self._devices = inst, devices
        self.calls: list[Instruction] = []
        """Those that `result` has made, in an order in which they can run."""

    @functools.cached_property
    def pattern(self) -> Pattern:
        if self._inst.opcode == "collective-permute":
            return Pattern(tuple(sorted(self._devices.pairs(self._inst))), are_pairs=True)
        return Pattern(tuple(sorted(self._devices.groups(self._inst))))

    @functools.cached_property
    def _members(self) -> int:
        return max(map(len, self.pattern.ranks))

    def result(self) -> Instruction:
        inst, operands = self._inst, self._inst.operands
        shapes = [leaf for _, leaf in inst.shape.leaves()]
        match inst.opcode:
            case "replica-id" | "partition-id":
                divide = hlo.divide if inst.opcode == "replica-id" else hlo.remainder
                return divide(self._rank(), hlo.constant(self._devices.partitions, DType.U32))
            case "all-reduce":
                parts = self._all_reduce(operands)
            case "all-to-all" if not inst.attr("dimensions"):
                parts = _unpacked(self._call(Kind.ALL_TO_ALL, _packed(operands)), operands)
            case "all-to-all":
                parts = [
                    self._joined(self._call(Kind.ALL_TO_ALL, self._cut(x)), x) for x in operands
                ]
            case "all-gather":
                parts = [self._joined(self._call(Kind.ALL_GATHER, _flat(x)), x) for x in operands]
            case "reduce-scatter":
                parts = [self._reduced(Kind.REDUCE_SCATTER, self._cut(x)) for x in operands]
            case _:
                parts = list(map(self._permuted, operands))
        parts = [hlo.reshape(x, shape.dims) for x, shape in zip(parts, shapes, strict=True)]
        return hlo.tuple(*parts) if inst.shape.is_tuple else parts[0]

    def _rank(self) -> Instruction:
        if self._devices.size == 1:
            return hlo.constant(0, DType.U32)
        return calls.make(Kind.RANK, hlo.Shape.array(DType.U32))

    def _call(self, kind: Kind, x: Instruction) -> Instruction:
        if not x.shape.size or (kind is not Kind.PERMUTE and self._members == 1):
            return x
        if x.shape.size > _MOST_ELEMENTS:
            raise hloom.UnsupportedError(
                f"cannot compile {self._inst.name}: it sends more than {_MOST_ELEMENTS} elements"
            )
        size = x.shape.size * (self._members if kind is Kind.ALL_GATHER else 1)
        size //= self._members if kind is Kind.REDUCE_SCATTER else 1
        call = calls.make(kind, hlo.Shape.array(x.dtype, [size]), x, pattern=self.pattern)
        self.calls.append(call)
        return call

    def _permuted(self, x: Instruction) -> Instruction:
        if not self.pattern.ranks:
            return hlo.zeros_like(x)
        return x if self._devices.size == 1 else self._call(Kind.PERMUTE, _flat(x))

    def _all_reduce(self, operands: Sequence[Instruction]) -> list[Instruction]:
        if self._members == 1:
            return list(operands)
        results: dict[Instruction, Instruction] = {}
        for dtype in dict.fromkeys(x.dtype for x in operands):
            alike = list(dict.fromkeys(x for x in operands if x.dtype is dtype))
            reduced = self._reduced(Kind.ALL_REDUCE, _packed(alike))
            results.update(zip(alike, _unpacked(reduced, alike), strict=True))
        return [results[x] for x in operands]

    def _reduced(self, kind: Kind, x: Instruction) -> Instruction:
        reducer = hlo.reducer_for(self._inst, x.dtype)
        if hlo.reducer_opcode(reducer) == "add" and x.dtype is not DType.PRED:
            if x.dtype in calls.SUMMED:
                return self._call(kind, x)
            wide = hlo.convert(x, DType.F32 if x.dtype.is_float else DType.S32)
            return hlo.convert(self._call(kind, wide), x.dtype)
        x = self._call(Kind.ALL_GATHER if kind is Kind.ALL_REDUCE else Kind.ALL_TO_ALL, x)
        return self._folded(hlo.reshape(x, [self._members, x.shape.size // self._members]), reducer)

    def _folded(self, rows: Instruction, reducer: hlo.Computation) -> Instruction:
        """Reduce a row from each member, by halves. A small group leaves its last rows unset."""
        filled = self._size_of_group()
        while (count := rows.shape.dims[0]) > 1:
            half, width = (count + 1) // 2, rows.shape.dims[1]
            rows = hlo.pad(rows, hlo.constant(0, rows.dtype), [(0, count % 2), (0, 0)])
            low, high = (hlo.slice(rows, [(i, i + half), (0, width)]) for i in (0, half))
            places = hlo.iota(hlo.Shape.array(DType.S32, low.shape.dims))
            places = hlo.add(places, hlo.full_like(places, half))
            has_partner = hlo.compare(places, hlo.broadcast(filled, low.shape.dims), "LT")
            both = hlo.make("map", low, high, dimensions=(0, 1), to_apply=reducer)
            rows = hlo.select(has_partner, both, low)
            filled = hlo.minimum(filled, hlo.full_like(filled, half))
        return _flat(rows)

    def _size_of_group(self) -> Instruction:
        sizes = {rank: len(group) for group in self.pattern.ranks for rank in group}
        if len(set(sizes.values())) == 1:
            return hlo.constant(self._members, DType.S32)
        table = hlo.constant([sizes[rank] for rank in sorted(sizes)], DType.S32)
        return hlo.reshape(hlo.dynamic_slice(table, [self._rank()], [1]), [])

    def _cut(self, x: Instruction) -> Instruction:
        """Cut along the op's dimension, and lay the members' blocks end to end."""
        return _swapped(x, self._outer_size(x), self._members)

    def _joined(self, blocks: Instruction, operand: Instruction) -> Instruction:
        """The inverse of `_cut`."""
        return _swapped(blocks, self._members, self._outer_size(operand))

    def _outer_size(self, x: Instruction) -> int:
        return math.prod(x.shape.dims[: self._inst.attr("dimensions")[0]])


def _swapped(x: Instruction, outer: int, middle: int) -> Instruction:
    if x.shape.size:
        x = hlo.reshape(x, [outer, middle, x.shape.size // (outer * middle)])
        x = hlo.transpose(x, [1, 0, 2])
    return _flat(x)


def _flat(x: Instruction) -> Instruction:
    return hlo.reshape(x, [x.shape.size])


def _packed(arrays: Sequence[Instruction]) -> Instruction:
    return hlo.concatenate(map(_flat, arrays), 0) if arrays[1:] else _flat(arrays[0])


def _unpacked(packed: Instruction, arrays: Sequence[Instruction]) -> list[Instruction]:
    ends = itertools.accumulate((x.shape.size for x in arrays), initial=0)
    return [hlo.slice(packed, [span]) for span in itertools.pairwise(ends)]
