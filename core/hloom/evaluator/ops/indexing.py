"""Ops that read or write at positions known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hloom.evaluator.engine import op, vectorized
from hloom.evaluator.values import Array, Value, widened
from hloom.hlo import Computation, Instruction


@op("dynamic-slice")
def dynamic_slice(inst: Instruction, x: Array, *starts: Array) -> Array:
    return x[_clamped_box(x.shape, starts, inst.shape.dims)]


@op("dynamic-update-slice")
def dynamic_update_slice(inst: Instruction, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_clamped_box(x.shape, starts, update.shape)] = update
    return result


def _clamped_box(
    dims: Sequence[int], starts: Sequence[Array], sizes: Sequence[int]
) -> tuple[slice, ...]:
    box = []
    for dim, start, size in zip(dims, starts, sizes, strict=True):
        first = min(max(int(start), 0), dim - size)
        box.append(slice(first, first + size))
    return tuple(box)


class Addressing(NamedTuple):
    """The attributes that gather and scatter share, each under a name of its own."""

    window_dims: Sequence[int]
    """The dimensions of the result, or of the updates, that run within a window."""
    collapsed_dims: Sequence[int]
    operand_batch_dims: Sequence[int]
    indices_batch_dims: Sequence[int]
    indexed_dims: Sequence[int]
    """The operand dimension that each component of an index vector addresses."""
    index_vector_dim: int

    def spanned_dims(self, rank: int) -> list[int]:
        """The operand dimension that each of `window_dims` runs along."""
        return [d for d in range(rank) if d not in (*self.collapsed_dims, *self.operand_batch_dims)]

    def starts(self, indices: Array, rank: int) -> list[Array]:
        """For each operand dimension, where each window starts. Broadcasts like the windows."""
        if indices.dtype == np.uint64:
            indices = np.minimum(indices, np.iinfo(np.int64).max)
        if self.index_vector_dim == indices.ndim:
            indices = indices[..., np.newaxis]
        indices = widened(indices).astype(np.int64)
        components = np.moveaxis(indices, self.index_vector_dim, 0)
        starts = [np.zeros((1,) * (indices.ndim - 1), np.int64)] * rank
        for d, component in zip(self.indexed_dims, components, strict=True):
            starts[d] = component
        counts = np.indices(indices.shape, sparse=True)
        for d, source in zip(self.operand_batch_dims, self.indices_batch_dims, strict=True):
            starts[d] = counts[source].squeeze(self.index_vector_dim)
        return [np.expand_dims(start, tuple(self.window_dims)) for start in starts]

    def positions(self, starts: list[Array], dims: Sequence[int]) -> list[Array]:
        """For each operand dimension, the coordinate of every element of every window."""
        positions, counts = list(starts), np.indices(dims, sparse=True)
        for d, window_dim in zip(self.spanned_dims(len(starts)), self.window_dims, strict=True):
            positions[d] = starts[d] + counts[window_dim]
        return positions


@op("gather")
def gather(inst: Instruction, x: Array, indices: Array) -> Array:
    if not inst.shape.size or not x.size:
        return np.zeros(inst.shape.dims, x.dtype)
    addressing = Addressing(
        inst.attr("offset_dims"),
        inst.attr("collapsed_slice_dims"),
        inst.attr("operand_batching_dims"),
        inst.attr("start_indices_batching_dims"),
        inst.attr("start_index_map"),
        inst.attr("index_vector_dim"),
    )
    starts = addressing.starts(indices, x.ndim)
    for d, size in enumerate(inst.attr("slice_sizes")):
        starts[d] = np.clip(starts[d], 0, x.shape[d] - max(size, 1))
    positions = addressing.positions(starts, inst.shape.dims)
    return np.broadcast_to(x[tuple(positions)], inst.shape.dims)


@op("scatter")
def scatter(inst: Instruction, *operands: Array) -> Value:
    count = len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    dims, update_dims = targets[0].shape, updates[0].shape
    addressing = Addressing(
        inst.attr("update_window_dims"),
        inst.attr("inserted_window_dims"),
        inst.attr("input_batching_dims"),
        inst.attr("scatter_indices_batching_dims"),
        inst.attr("scatter_dims_to_operand_dims"),
        inst.attr("index_vector_dim"),
    )
    starts = addressing.starts(indices, len(dims))
    window_dims = dict(zip(addressing.spanned_dims(len(dims)), addressing.window_dims, strict=True))

    # A window that lies even partly outside is dropped whole.
    inside, flat = np.ones(update_dims, bool), np.zeros(update_dims, np.int64)
    for d, position in enumerate(addressing.positions(starts, update_dims)):
        size = update_dims[window_dims[d]] if d in window_dims else 1
        inside &= (starts[d] >= 0) & (starts[d] <= dims[d] - size)
        flat *= dims[d]
        flat += position
    kept = [update[inside] for update in updates]
    results = combined_at(inst.attr("to_apply"), targets, flat[inside], kept)
    return tuple(results) if inst.shape.is_tuple else results[0]


def combined_at(
    combiner: Computation, targets: Sequence[Array], places: Array, updates: Sequence[Array]
) -> list[Array]:
    """Combine vectors of updates into copies of the targets, in order, at row-major places."""
    results = [target.flatten() for target in targets]
    if is_addition(combiner) and results[0].dtype.kind != "V":
        np.add.at(results[0], places, updates[0])
    else:
        combine = vectorized(combiner)
        for turn in _turns(places):
            at = places[turn]
            merged = combine(*(x[at] for x in results), *(x[turn] for x in updates))
            for result, values in zip(results, merged, strict=True):
                result[at] = values
    return [result.reshape(targets[0].shape) for result in results]


def _turns(places: Array) -> list[Array]:
    """Group updates so that none of a group collide: each place's first, then its second, ..."""
    order = np.argsort(places, kind="stable")
    in_order = places[order]
    turn = np.arange(len(places)) - np.searchsorted(in_order, in_order)
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


def is_addition(computation: Computation) -> bool:
    """Whether a computation only adds its two parameters."""
    root, parameters = computation.root, computation.parameters
    return root.opcode == "add" and len(parameters) == 2 and {*root.operands} == {*parameters}
