"""A dot or convolution, seen as a batch of matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import ZERO, Index, Position, unflatten
from hloom.codegen.indexing import Read
from hloom_plugins.backends.cpu.kernels.operands import locate, step_of, unknown


class Axis(NamedTuple):
    """A loop that adds `start + step * i` to one dimension, for each i in `range(extent)`."""

    dim: int
    extent: int
    step: int = 1
    start: int = 0


def size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


@attrs.frozen
class Contraction:
    """`c[batch, row, column]` is the sum over `depth` of `a[batch, row] * b[batch, column]`."""

    inst: hlo.Instruction
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    """These index the instruction's inner counters, and the other axes its result."""
    swapped: bool = False
    """Whether `a` is the second operand."""
    partner: Contraction | None = None
    """If set, each element comes packed into one word with the partner's at the same place."""

    @property
    def a_is_contiguous(self) -> bool:
        """In depth, as is `b` below."""
        return step_of(lambda depth: self.a(ZERO, ZERO, depth)) == (2 if self.partner else 1)

    @property
    def b_is_contiguous(self) -> bool:
        return step_of(lambda depth: self.b(ZERO, ZERO, depth)) == (2 if self.partner else 1)

    def position(self, batch: Index, row: Index, column: Index) -> Position:
        parts = zip((self.batch, self.rows, self.columns), (batch, row, column), strict=True)
        return _spread(self.inst.shape.rank, *parts)

    def a(self, batch: Index, row: Index, tap: Index, step: Index = ZERO, inner: int = 0) -> Read:
        """An element of `a`. `step` counts through the last `inner` depth axes, `tap` the rest."""
        split = len(self.depth) - inner
        counters = (self.depth[:split], tap), (self.depth[split:], step)
        return self._read(self.swapped, self.position(batch, row, ZERO), *counters)

    def b(self, batch: Index, column: Index, depth: Index) -> Read:
        return self._read(not self.swapped, self.position(batch, ZERO, column), (self.depth, depth))

    def in_pairs(self) -> Contraction:
        """The even steps in depth, with the odd ones as their `partner`, if there are as many."""
        if not self.depth or self.depth[-1].extent % 2:
            return self
        *outer, (dim, extent, step, start) = self.depth
        even, odd = (Axis(dim, extent // 2, 2 * step, first) for first in (start, start + step))
        return attrs.evolve(
            self, depth=(*outer, even), partner=attrs.evolve(self, depth=(*outer, odd))
        )

    def _read(
        self, operand: int, position: Position, *counters: tuple[Sequence[Axis], Index]
    ) -> Read:
        inner = _spread(len(indexing.inner_extents(self.inst)), *counters)
        return indexing.reads(self.inst, position, inner)[operand]


def contractions(inst: hlo.Instruction, strides: Sequence[int]) -> list[Contraction]:
    """Cover a product's result, whose dimensions will be stored with these strides."""

    def in_memory_order(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        kept = (axis for axis in axes if axis.extent != 1 or axis.start)
        return tuple(sorted(kept, key=lambda axis: -strides[axis.dim]))

    found = []
    for each in _of_dot(inst, strides) if inst.opcode == "dot" else _of_convolution(inst):
        batch, rows, columns = map(in_memory_order, (each.batch, each.rows, each.columns))
        found.append(Contraction(inst, batch, rows, columns, _by_stride(each), each.swapped))
    return found


def _of_dot(inst: hlo.Instruction, strides: Sequence[int]) -> Iterator[Contraction]:
    axes = tuple(itertools.starmap(Axis, enumerate(inst.shape.dims)))
    depth = tuple(itertools.starmap(Axis, enumerate(indexing.inner_extents(inst))))
    batched, split = len(inst.attr("lhs_batch_dims")), inst.operands[0].shape.rank - len(depth)
    left, right = axes[batched:split], axes[split:]

    def step(side: Sequence[Axis]) -> float:
        return min((strides[axis.dim] for axis in side if axis.extent > 1), default=math.inf)

    # Vectors run along the columns, so those should be what is contiguous in the result.
    swapped = step(left) < step(right)
    rows, columns = (right, left) if swapped else (left, right)
    yield Contraction(inst, axes[:batched], rows, columns, depth, swapped)


def _of_convolution(inst: hlo.Instruction) -> Iterator[Contraction]:
    labels, dims = inst.attr("dim_labels"), inst.shape.dims
    groups = inst.attr("feature_group_count") * inst.attr("batch_group_count")
    features = dims[labels.output_feature] // groups
    batch = (Axis(labels.output_feature, groups, step=features),)
    images = Axis(labels.output_batch, dims[labels.output_batch])
    channels = Axis(len(labels.output_spatial), indexing.inner_extents(inst)[-1])
    spatial = enumerate(zip(labels.output_spatial, inst.attr("window"), strict=True))
    for phase in itertools.product(*(_phases(i, d, dims[d], w) for i, (d, w) in spatial)):
        rows, depth = (images, *(x for x, _ in phase)), (*(x for _, x in phase), channels)
        yield Contraction(inst, batch, rows, (Axis(labels.output_feature, features),), depth)


def _phases(counter: int, dim: int, outputs: int, w: hlo.WindowDim) -> list[tuple[Axis, Axis]]:
    """Split the outputs over a dilated input into classes whose taps never fall in a hole."""
    period = w.base_dilation // math.gcd(w.base_dilation, w.stride)
    tap_step = w.base_dilation // math.gcd(w.base_dilation, w.dilation)
    phases = []
    for first in range(min(period, outputs)):
        hits = (
            t
            for t in range(tap_step)
            if (first * w.stride + t * w.dilation - w.low) % w.base_dilation == 0
        )
        first_tap = next(hits, w.size)
        taps = Axis(counter, len(range(first_tap, w.size, tap_step)), tap_step, first_tap)
        phases.append((Axis(dim, len(range(first, outputs, period)), period, first), taps))
    return phases


def _by_stride(contraction: Contraction) -> tuple[Axis, ...]:
    """Order the depth axes as `a` lies in memory. An axis of one step only shifts the others."""
    inst = contraction.inst
    variables = [unknown(extent) for extent in indexing.inner_extents(inst)]
    counters = [axis.start + variables[axis.dim][1] * axis.step for axis in contraction.depth]
    read = indexing.reads(inst, contraction.position(ZERO, ZERO, ZERO), tuple(counters))
    offset = locate(read[contraction.swapped]).offset

    def stride(axis: Axis) -> float:
        return (
            math.inf if axis.extent == 1 else abs(offset.stride(variables[axis.dim][0]) or 1 << 40)
        )

    return tuple(sorted(contraction.depth, key=stride, reverse=True))


def _spread(rank: int, *parts: tuple[Sequence[Axis], Index]) -> Position:
    position = [ZERO] * rank
    for axes, flat in parts:
        counted = [axis for axis in axes if axis.extent > 1]
        for axis, index in zip(counted, unflatten(flat, [x.extent for x in counted]), strict=True):
            position[axis.dim] += index * axis.step
        for axis in axes:
            position[axis.dim] += axis.start
    return tuple(position)
