"""Joining, splitting, repeating, reversing and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hloom import hlo
from hloom.hlo import Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    along,
    axis_of,
    counting,
    cut,
    expanded,
    require,
    reshaped,
    taken,
    transposed,
    unstacked,
    without,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


def _concatenated(xs: Sequence[Instruction], axis: int) -> Instruction:
    return xs[0] if len(xs) == 1 else hlo.concatenate(xs, axis_of(axis, xs[0].shape.rank))


BUILT_IN.add("Concat", lambda op, axis, *xs: _concatenated(xs, op.int(axis)))
BUILT_IN.add("ConcatV2", lambda op, *xs: _concatenated(xs[:-1], op.int(xs[-1])))
BUILT_IN.add("Unpack", lambda op, x: unstacked(x, axis_of(op.attr("axis", 0), x.shape.rank)))


@BUILT_IN.lowers("Pack")
def pack(op: Context, *xs: Instruction) -> Instruction:
    axis = axis_of(op.attr("axis", 0), xs[0].shape.rank + 1)
    return _concatenated([expanded(x, axis) for x in xs], axis)


@BUILT_IN.lowers("ConcatOffset")
def concat_offset(op: Context, axis: Instruction, *shapes: Instruction) -> list[Instruction]:
    sizes = np.array([*map(op.constant, shapes)])
    offsets, d = np.zeros_like(sizes), op.int(axis)
    offsets[1:, d] = sizes[:-1, d].cumsum()
    return [*map(hlo.constant, offsets)]


def _split(x: Instruction, sizes: Ints, axis: int) -> list[Instruction]:
    whole = x.shape.dims[axis]
    require(sum(sizes) == whole, f"a size of {whole} does not split into {list(sizes)}")
    ends = np.cumsum(sizes).tolist()
    return [cut(x, {axis: (end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


@BUILT_IN.lowers("Split")
def split(op: Context, axis: Instruction, x: Instruction) -> list[Instruction]:
    d, count = axis_of(op.int(axis), x.shape.rank), op.attr("num_split")
    return _split(x, [x.shape.dims[d] // count] * count, d)


@BUILT_IN.lowers("SplitV")
def split_v(
    op: Context, x: Instruction, sizes: Instruction, axis: Instruction
) -> list[Instruction]:
    d, given = axis_of(op.int(axis), x.shape.rank), op.ints(sizes)
    rest = x.shape.dims[d] - sum(given) - 1
    return _split(x, [rest if size == -1 else size for size in given], d)


@BUILT_IN.lowers("Tile")
def tile(op: Context, x: Instruction, multiples: Instruction) -> Instruction:
    pairs = list(zip(op.ints(multiples), x.shape.dims, strict=True))
    repeated = hlo.broadcast(x, [n for pair in pairs for n in pair], range(1, 2 * len(pairs), 2))
    return hlo.reshape(repeated, map(math.prod, pairs))


@BUILT_IN.lowers("Reverse ReverseV2")
def reverse(op: Context, x: Instruction, axes: Instruction) -> Instruction:
    chosen = op.ints(axes) if op.type == "ReverseV2" else np.flatnonzero(op.constant(axes)).tolist()
    return hlo.reverse(x, [axis_of(axis, x.shape.rank) for axis in chosen])


@BUILT_IN.lowers("ReverseSequence")
def reverse_sequence(op: Context, x: Instruction, lengths: Instruction) -> Instruction:
    axes = [axis_of(axis, x.shape.rank) for axis in (op.attr("batch_dim", 0), op.attr("seq_dim"))]
    order = [*axes, *without(range(x.shape.rank), axes)]
    x = transposed(x, order)
    time, length = counting(x.shape.dims[:2], 1, lengths.dtype), along(lengths, x.shape.dims[:2], 0)
    sources = (time < length).select(length - 1 - time, time)
    return transposed(taken(x, sources.inst, axis=1, batch=1), np.argsort(order).tolist())


@BUILT_IN.lowers("Roll")
def roll(op: Context, x: Instruction, shifts: Instruction, axes: Instruction) -> Instruction:
    for shift, axis in zip(
        unstacked(reshaped(shifts, [shifts.shape.size])), op.ints(axes), strict=True
    ):
        d = axis_of(axis, x.shape.rank)
        size = x.shape.dims[d]
        if op.is_constant(shift):
            moved = op.int(shift) % max(size, 1)
            x = hlo.concatenate(_split(x, [size - moved, moved], d)[::-1], d)
        else:
            sources = (counting([size], 0, shift.dtype) + size - Term(shift) % size) % size
            x = taken(x, sources.inst, d)
    return x


@BUILT_IN.lowers("Pad PadV2")
def pad(
    op: Context, x: Instruction, padding: Instruction, value: Instruction | None = None
) -> Instruction:
    return hlo.pad(x, value or hlo.constant(0, x.dtype), op.constant(padding).tolist())


@BUILT_IN.lowers("MirrorPad")
def mirror_pad(op: Context, x: Instruction, padding: Instruction) -> Instruction:
    edge = int(op.attr("mode") == "REFLECT")  # Whether the element at the edge is left out.
    for axis, (low, high) in enumerate(op.constant(padding).tolist()):
        if low or high:
            end = x.shape.dims[axis] - edge
            spans = (edge, edge + low), (end - high, end)
            before, after = (hlo.reverse(cut(x, {axis: span}), [axis]) for span in spans)
            x = hlo.concatenate([before, x, after], axis)
    return x
