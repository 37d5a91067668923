"""Ops that read, change or fill a shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    axis_of,
    common_dims,
    counting,
    cut,
    expanded,
    padded,
    require,
    reshaped,
    spread,
    transposed,
    without,
)
from hloom_plugins.frontends.tensorflow.ops.elementwise import conjugate
from hloom_plugins.frontends.tensorflow.ops.offsets import difference
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import TensorList, Value, described


def _sizes(op: Context, value: Any) -> Instruction:
    return hlo.constant(value, op.dtype("out_type", DType.S32))


BUILT_IN.add("Shape ShapeN", lambda op, *xs: [_sizes(op, x.shape.dims) for x in xs])
BUILT_IN.add("Size", lambda op, x: _sizes(op, x.shape.size))
BUILT_IN.add("Rank", lambda op, x: _sizes(op, x.shape.rank))
BUILT_IN.add("OnesLike", lambda op, x: hlo.full_like(x, 1))
BUILT_IN.add("Fill", lambda op, dims, x: hlo.broadcast(reshaped(x, ()), op.ints(dims)))
BUILT_IN.add("Empty", lambda op, dims: hlo.full(Shape.array(op.dtype("dtype"), op.ints(dims)), 0))
BUILT_IN.add("BroadcastTo", lambda op, x, dims: spread(x, op.ints(dims)))
BUILT_IN.add("ExpandDims", lambda op, x, axis: expanded(x, axis_of(op.int(axis), x.shape.rank + 1)))


@BUILT_IN.lowers("ZerosLike", takes_any=True)
def zeros_like(op: Context, x: Value) -> Value:
    if not isinstance(x, TensorList):
        return hlo.zeros_like(op.tensor(x))
    return attrs.evolve(x, buffer=x.buffer and hlo.zeros_like(x.buffer), pushed=None)


@BUILT_IN.lowers("Reshape")
def reshape(op: Context, x: Instruction, shape: Instruction) -> Instruction:
    dims = op.ints(shape)
    if dims.count(-1) == 1:
        # Sizes of 0 on both sides cancel, so that an empty batch still has a shape.
        sizes = [n for n in x.shape.dims if n or 0 not in dims]
        dims[dims.index(-1)] = math.prod(sizes) // math.prod(n for n in dims if n > 0)
    is_fit = math.prod(dims) == x.shape.size and min(dims, default=0) >= 0
    require(is_fit, f"{described(x)} cannot take the shape {op.ints(shape)}")
    return reshaped(x, dims)


@BUILT_IN.lowers("Squeeze")
def squeeze(op: Context, x: Instruction) -> Instruction:
    dims = x.shape.dims
    axes = [axis_of(axis, len(dims)) for axis in op.attr("squeeze_dims", ())]
    return reshaped(x, without(dims, axes) if axes else (n for n in dims if n != 1))


@BUILT_IN.lowers("Transpose ConjugateTranspose")
def transpose(op: Context, x: Instruction, order: Instruction) -> Instruction:
    x = x if op.type == "Transpose" else conjugate(Term(x)).inst
    return transposed(x, [axis_of(axis, x.shape.rank) for axis in op.ints(order)])


@BUILT_IN.lowers("Range")
def range_(op: Context, start: Instruction, limit: Instruction, delta: Instruction) -> Instruction:
    step = op.constant(delta)
    require(step != 0, "the step is 0")
    if start.dtype.is_integer:
        count = -(-difference(op, limit, start) // int(step))
    else:
        count = math.ceil((op.constant(limit) - op.constant(start)) / step)
    return (Term(start) + counting([max(count, 0)], 0, start.dtype) * Term(delta)).inst


@BUILT_IN.lowers("LinSpace")
def lin_space(op: Context, start: Instruction, stop: Instruction, num: Instruction) -> Instruction:
    steps, first, last = max(op.int(num) - 1, 1), Term(start), Term(stop)
    index = counting([op.int(num)])
    return (
        (index < steps).select(first + index.to(start.dtype) * ((last - first) / steps), last).inst
    )


@BUILT_IN.lowers("BroadcastArgs")
def broadcast_args(op: Context, a: Instruction, b: Instruction) -> Instruction:
    return hlo.constant(common_dims(op.ints(a), op.ints(b)), a.dtype)


@BUILT_IN.lowers("BroadcastGradientArgs", outputs=("r0", "r1"))
def broadcast_gradient_args(op: Context, a: Instruction, b: Instruction) -> list[Instruction]:
    """For each shape, the axes along which broadcasting repeats it."""
    shapes = op.ints(a), op.ints(b)
    rank = len(common_dims(*shapes))
    full = [[1] * (rank - len(dims)) + dims for dims in shapes]
    axes = ([d for d in range(rank) if dims[d] == 1 and shapes[0] != shapes[1]] for dims in full)
    return [hlo.constant(each, a.dtype) for each in axes]


@BUILT_IN.lowers("ListDiff", outputs=("out", "idx"))
def list_diff(op: Context, x: Instruction, y: Instruction) -> list[Instruction]:
    (kept,) = np.nonzero(~np.isin(op.constant(x), op.constant(y)))
    return [hlo.constant(op.constant(x)[kept]), hlo.constant(kept, op.dtype("out_idx", DType.S32))]


@BUILT_IN.lowers("Where")
def where(op: Context, x: Instruction) -> Instruction:
    """The size of its result depends on the values, so it works only on constants."""
    return hlo.constant(np.argwhere(op.constant(x)), DType.S64)


def _in_channels_last(
    lower: Callable[[Instruction, int], Instruction],
) -> Callable[..., Instruction]:
    def lower_any_format(op: Context, x: Instruction) -> Instruction:
        if op.attr("data_format", "NHWC") == "NHWC":
            return lower(x, op.attr("block_size"))
        result = lower(hlo.transpose(x, [0, 2, 3, 1]), op.attr("block_size"))
        return hlo.transpose(result, [0, 3, 1, 2])

    return lower_any_format


def _space_to_depth(x: Instruction, block: int) -> Instruction:
    n, h, w, c = x.shape.dims
    blocks = hlo.reshape(x, [n, h // block, block, w // block, block, c])
    moved = hlo.transpose(blocks, [0, 1, 3, 2, 4, 5])
    return hlo.reshape(moved, [n, h // block, w // block, block * block * c])


def _depth_to_space(x: Instruction, block: int) -> Instruction:
    n, h, w, c = x.shape.dims
    blocks = hlo.reshape(x, [n, h, w, block, block, c // block**2])
    moved = hlo.transpose(blocks, [0, 1, 3, 2, 4, 5])
    return hlo.reshape(moved, [n, h * block, w * block, c // block**2])


BUILT_IN.add("SpaceToDepth", _in_channels_last(_space_to_depth))
BUILT_IN.add("DepthToSpace", _in_channels_last(_depth_to_space))


def _blocks(op: Context, inputs: Sequence[Instruction]) -> tuple[list[int], list[list[int]]]:
    """The block's sizes, and the padding or cropping of each dimension that it spans."""
    block = op.ints(inputs[0]) if op.type.endswith("ND") else [op.attr("block_size")] * 2
    return block, op.constant(inputs[-1]).tolist()


@BUILT_IN.lowers("SpaceToBatch SpaceToBatchND")
def space_to_batch(op: Context, x: Instruction, *inputs: Instruction) -> Instruction:
    block, padding = _blocks(op, inputs)
    x, count = padded(x, dict(enumerate(padding, 1))), len(block)
    batch, *dims = x.shape.dims
    outer, rest = [n // size for n, size in zip(dims, block, strict=False)], dims[count:]
    split = hlo.reshape(
        x, [batch, *(n for pair in zip(outer, block, strict=True) for n in pair), *rest]
    )
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2)]
    moved = hlo.transpose(split, [*order, *range(len(order), split.shape.rank)])
    return hlo.reshape(moved, [batch * math.prod(block), *outer, *rest])


@BUILT_IN.lowers("BatchToSpace BatchToSpaceND")
def batch_to_space(op: Context, x: Instruction, *inputs: Instruction) -> Instruction:
    block, crops = _blocks(op, inputs)
    (batch, *dims), count = x.shape.dims, len(block)
    split = hlo.reshape(x, [*block, batch := batch // math.prod(block), *dims])
    order = [count, *(axis for d in range(count) for axis in (count + 1 + d, d))]
    moved = hlo.transpose(split, [*order, *range(len(order), split.shape.rank)])
    space = [n * size for n, size in zip(dims, block, strict=False)]
    spans = {d + 1: (low, space[d] - high) for d, (low, high) in enumerate(crops)}
    return cut(hlo.reshape(moved, [batch, *space, *dims[count:]]), spans)
