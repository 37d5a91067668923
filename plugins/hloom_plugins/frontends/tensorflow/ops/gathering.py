"""Reading and writing at computed indices."""

from __future__ import annotations

import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    as_coordinates,
    axis_of,
    converted,
    counting,
    identity_of,
    limits,
    reduced,
    reshaped,
    scattered,
    taken,
    terms,
    without,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

COMBINERS = {
    "Add": "add",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Sub": "subtract",
    "Update": None,
}
"""By the last word of a scatter's name."""
_SEGMENT_OPCODES = {"Max": "maximum", "Min": "minimum", "Prod": "multiply", "Sum": "add"}


def combiner_of(op: Context) -> str | None:
    return next(opcode for word, opcode in COMBINERS.items() if op.type.endswith(word))


@BUILT_IN.lowers("Gather GatherV2")
def gather(
    op: Context, x: Instruction, indices: Instruction, axis: Instruction | None = None
) -> Instruction:
    batch = op.attr("batch_dims", 0)
    batch += indices.shape.rank * (batch < 0)
    d = max(axis_of(op.int(axis), x.shape.rank) if axis else 0, batch)
    return taken(x, indices, d, batch)


@BUILT_IN.lowers("GatherNd")
def gather_nd(op: Context, x: Instruction, indices: Instruction) -> Instruction:
    *positions, depth = indices.shape.dims
    rest = x.shape.dims[depth:]
    result = hlo.make(
        "gather",
        x,
        indices,
        offset_dims=range(len(positions), len(positions) + len(rest)),
        collapsed_slice_dims=range(depth),
        start_index_map=range(depth),
        index_vector_dim=len(positions),
        slice_sizes=[*(min(size, 1) for size in x.shape.dims[:depth]), *rest],
    )
    if op.attr("bad_indices_policy", "") != "IGNORE":
        return result
    index, sizes = terms(indices, hlo.constant(x.shape.dims[:depth], indices.dtype))
    is_inside = reduced((index >= 0) & (index < sizes), [len(positions)], "and")
    return along(is_inside, result.shape.dims, *range(len(positions))).select(Term(result), 0).inst


@BUILT_IN.lowers(
    "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate"
)
def tensor_scatter(
    op: Context, x: Instruction, indices: Instruction, updates: Instruction
) -> Instruction:
    return scattered(x, _vectors(indices), updates, combiner_of(op))


@BUILT_IN.lowers("SparseToDense")
def sparse_to_dense(
    op: Context, indices: Instruction, shape: Instruction, values: Instruction, default: Instruction
) -> Instruction:
    return scattered(hlo.broadcast(default, op.ints(shape)), _vectors(indices), values, None)


def _bin_count(op: Context, size: Instruction) -> int:
    """`tf.math.bincount` clamps a computed size. Equal bounds leave it no choice."""
    if size.opcode == "minimum" and size.operands[1].opcode == "maximum":
        most, least = size.operands[0], size.operands[1].operands[0]
        if op.is_constant(most) and op.is_constant(least) and op.int(least) >= op.int(most):
            return op.int(most)
    return op.int(size)


@BUILT_IN.lowers("Bincount DenseBincount")
def bincount(op: Context, x: Instruction, size: Instruction, weights: Instruction) -> Instruction:
    """A dense count of a matrix is of each row."""
    rows = x.shape.dims[:-1] if op.type == "DenseBincount" else ()
    places = Term.stack([*(counting(x.shape.dims, 0, x.dtype) for _ in rows), Term(x)]).inst
    zeros = hlo.full(Shape.array(weights.dtype, [*rows, _bin_count(op, size)]), 0)
    amounts = weights if weights.shape.size else hlo.constant(1, weights.dtype)
    return scattered(zeros, places, amounts, None if op.attr("binary_output", False) else "add")


@BUILT_IN.lowers("ScatterNd")
def scatter_nd(
    op: Context, indices: Instruction, updates: Instruction, shape: Instruction
) -> Instruction:
    zeros = hlo.full(Shape.array(updates.dtype, op.ints(shape)), 0)
    return scattered(zeros, _vectors(indices), updates, "add")


def _vectors(indices: Instruction) -> Instruction:
    return indices if indices.shape.rank > 1 else as_coordinates(indices)


@BUILT_IN.lowers("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def unsorted_segments(
    op: Context, x: Instruction, ids: Instruction, count: Instruction
) -> Instruction:
    opcode = _SEGMENT_OPCODES[op.type.removeprefix("UnsortedSegment")]
    start = identity_of(opcode, x.dtype)
    if x.dtype.is_float:  # An empty segment holds the type's finite limit.
        largest = float(limits(x.dtype).max)
        start = Term(start).apply("minimum", largest).apply("maximum", -largest).inst
    empty = hlo.broadcast(start, [op.int(count), *x.shape.dims[ids.shape.rank :]])
    return scattered(empty, as_coordinates(ids), x, opcode)


@BUILT_IN.lowers("DynamicStitch ParallelDynamicStitch")
def dynamic_stitch(op: Context, *inputs: Instruction) -> Instruction:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    element = parts[0].shape.dims[indices[0].shape.rank :]
    pairs = zip(indices, parts, strict=True)
    rows = hlo.concatenate([reshaped(x, [i.shape.size, *element]) for i, x in pairs], 0)
    places = {place: row for row, place in enumerate(i for x in indices for i in op.ints(x))}
    sources = np.zeros(max(places, default=-1) + 1, np.int32)
    sources[list(places)] = list(places.values())
    return taken(rows, hlo.constant(sources))


@BUILT_IN.lowers("OneHot")
def one_hot(
    op: Context, indices: Instruction, depth: Instruction, on: Instruction, off: Instruction
) -> Instruction:
    dims = list(indices.shape.dims)
    axis = axis_of(op.attr("axis", -1), len(dims) + 1)
    dims.insert(axis, op.int(depth))
    wide = indices if indices.dtype.bits >= 32 else converted(indices, DType.S32)
    chosen = along(wide, dims, *without(range(len(dims)), [axis]))
    return counting(dims, axis, wide.dtype).equals(chosen).select(Term(on), Term(off)).inst


@BUILT_IN.lowers("InvertPermutation")
def invert_permutation(op: Context, x: Instruction) -> Instruction:
    return scattered(x, as_coordinates(x), hlo.iota(x.shape), None)
