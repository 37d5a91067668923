"""Shapes of the ops that move elements about without computing new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hloom.hlo.attributes import dilated
from hloom.hlo.dtypes import DType
from hloom.hlo.inference.checks import (
    arrays,
    check_callee,
    check_dimensions,
    check_length,
    declared_array,
    expect,
    one_or_tuple,
    only_dimension,
    require,
    same_dims,
    scalar,
    without,
)
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction


def iota(inst: Instruction) -> Shape:
    check_dimensions("iota_dimension", [inst.attr("iota_dimension")], declared_array(inst).rank)
    return inst.shape


def broadcast(inst: Instruction) -> Shape:
    (x,), result, dimensions = arrays(inst), declared_array(inst), inst.attr("dimensions")
    check_length("dimensions", dimensions, x.rank)
    check_dimensions("dimensions", dimensions, result.rank)
    fits = x.dims == tuple(result.dims[d] for d in dimensions)
    require(fits, "{} does not match dimensions {} of {}", x, dimensions, result)
    return result.with_dtype(x.dtype)


def reshape(inst: Instruction) -> Shape:
    x, result = arrays(inst)[0], declared_array(inst)
    require(x.size == result.size, "{} and {} differ in their number of elements", x, result)
    return result.with_dtype(x.dtype)


def bitcast(inst: Instruction) -> Shape:
    (x,), result = arrays(inst), declared_array(inst)
    if not (x.layout_details or result.layout_details):  # Tiles add padding.
        same = x.byte_size == result.byte_size
        require(same, "{} and {} differ in their number of bytes", x, result)
    return result


def transpose(inst: Instruction) -> Shape:
    (x,), dimensions = arrays(inst), inst.attr("dimensions")
    check_length("dimensions", dimensions, x.rank)
    check_dimensions("dimensions", dimensions, x.rank)
    return Shape.array(x.dtype, (x.dims[d] for d in dimensions))


def reverse(inst: Instruction) -> Shape:
    (x,) = arrays(inst)
    check_dimensions("dimensions", inst.attr("dimensions"), x.rank)
    return Shape.array(x.dtype, x.dims)


def concatenate(inst: Instruction) -> Shape:
    shapes = arrays(inst)
    first, axis = shapes[0], only_dimension(inst, shapes[0])
    others = without(first.dims, [axis])
    for x in shapes:
        fits = x.dtype is first.dtype and x.rank == first.rank and without(x.dims, [axis]) == others
        require(fits, "{} and {} may differ only in dimension {}", first, x, axis)
    others.insert(axis, sum(x.dims[axis] for x in shapes))
    return Shape.array(first.dtype, others)


def slice_(inst: Instruction) -> Shape:
    (x,), spans = arrays(inst), inst.attr("slice")
    check_length("slice", spans, x.rank)
    for n, span in zip(x.dims, spans, strict=True):
        inside = 0 <= span.start <= span.limit <= n and span.stride > 0
        require(inside, "[{}:{}:{}] is no slice of a dimension of size {}", *span, n)
    return Shape.array(x.dtype, (-((s.start - s.limit) // s.stride) for s in spans))


def pad(inst: Instruction) -> Shape:
    (x, value), padding = arrays(inst), inst.attr("padding")
    expect("the padding value", value, scalar(x))
    check_length("padding", padding, x.rank)
    require(all(p.interior >= 0 for p in padding), "interior padding must not be negative")
    dims = [
        p.low + dilated(n, p.interior + 1) + p.high for n, p in zip(x.dims, padding, strict=True)
    ]
    require(min(dims, default=0) >= 0, "the padding removes more than {} holds", x)
    return Shape.array(x.dtype, dims)


def dynamic_slice(inst: Instruction) -> Shape:
    x, *starts = arrays(inst)
    _check_starts(starts, x)
    _check_window("dynamic_slice_sizes", inst.attr("dynamic_slice_sizes"), x.dims)
    return Shape.array(x.dtype, inst.attr("dynamic_slice_sizes"))


def dynamic_update_slice(inst: Instruction) -> Shape:
    x, update, *starts = arrays(inst)
    _check_starts(starts, x)
    expect("the update", update, update.with_dtype(x.dtype))
    _check_window("the update's sizes", update.dims, x.dims)
    return Shape.array(x.dtype, x.dims)


def gather(inst: Instruction) -> Shape:
    x, indices = arrays(inst)
    sizes, offsets = inst.attr("slice_sizes"), inst.attr("offset_dims")
    names = "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
    dims = _index_space(inst, x, indices, *names)
    dropped = inst.attr("collapsed_slice_dims") + inst.attr("operand_batching_dims")
    _check_window("slice_sizes", sizes, x.dims)
    check_dimensions("collapsed_slice_dims and operand_batching_dims", dropped, x.rank)
    message = "slice_sizes {} must be at most 1 in the collapsed and batching dimensions"
    require(all(sizes[d] <= 1 for d in dropped), message, sizes)
    window = without(sizes, dropped)
    _check_window_dims("offset_dims", offsets, len(window), len(dims) + len(window))
    for d, n in zip(offsets, window, strict=True):
        dims.insert(d, n)
    return Shape.array(x.dtype, dims)


def scatter(inst: Instruction) -> Shape:
    shapes = arrays(inst)
    count, odd = divmod(len(shapes), 2)
    require(odd, "scatter takes some arrays, the indices, and an update for each array")
    targets, indices, updates = shapes[:count], shapes[count], shapes[count + 1 :]
    same_dims(targets)
    same_dims(updates)
    x, update, window = targets[0], updates[0], inst.attr("update_window_dims")
    names = "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"
    positions = _index_space(inst, x, indices, *names)
    dropped = inst.attr("inserted_window_dims") + inst.attr("input_batching_dims")
    check_dimensions("inserted_window_dims and input_batching_dims", dropped, x.rank)
    _check_window_dims("update_window_dims", window, x.rank - len(dropped), update.rank)
    _check_window("the update window", [update.dims[d] for d in window], without(x.dims, dropped))
    message = "outside update_window_dims, {} must have the indices' sizes {}"
    require(without(update.dims, window) == positions, message, update, positions)
    results = [scalar(x) for x in targets]
    for target, update in zip(targets, updates, strict=True):
        expect("the update", update, update.with_dtype(target.dtype))
    check_callee(inst, "to_apply", results * 2, one_or_tuple(results))
    return one_or_tuple([Shape.array(x.dtype, x.dims) for x in targets])


def get_dimension_size(inst: Instruction) -> Shape:
    only_dimension(inst, arrays(inst)[0])
    return Shape(DType.S32)


def set_dimension_size(inst: Instruction) -> Shape:
    x, size = arrays(inst)
    only_dimension(inst, x)
    expect("the size", size, Shape(DType.S32))
    return x


def _check_starts(starts: Sequence[Shape], x: Shape) -> None:
    require(len(starts) == x.rank, "{} needs {} start indices, not {}", x, x.rank, len(starts))
    for start in starts:
        valid = start.dtype.is_integer and not start.dims
        require(valid, "a start index must be an integer scalar, not {}", start)
        expect("every start index", start, starts[0])


def _check_window(what: str, sizes: Sequence[int], bounds: Sequence[int]) -> None:
    check_length(what, sizes, len(bounds))
    inside = all(0 <= size <= n for size, n in zip(sizes, bounds, strict=True))
    require(inside, "{} {} must fit inside {}", what, sizes, bounds)


def _check_window_dims(what: str, dimensions: Sequence[int], count: int, rank: int) -> None:
    check_length(what, dimensions, count)
    check_dimensions(what, dimensions, rank)
    require(list(dimensions) == sorted(dimensions), "{} {} must be sorted", what, dimensions)


def _index_space(
    inst: Instruction, x: Shape, indices: Shape, mapping: str, x_batch: str, index_batch: str
) -> list[int]:
    """Check the indices of a gather or scatter, and return their sizes less the index vector."""
    require(indices.dtype.is_integer, "the indices must be integers, not {}", indices)
    vector, sizes = inst.attr("index_vector_dim"), (*indices.dims, 1)
    require(0 <= vector <= indices.rank, "index_vector_dim {} is outside {}", vector, indices)
    check_length(mapping, inst.attr(mapping), sizes[vector])
    check_dimensions(f"{mapping} and {x_batch}", inst.attr(mapping) + inst.attr(x_batch), x.rank)
    check_dimensions(index_batch, inst.attr(index_batch), indices.rank)
    require(vector not in inst.attr(index_batch), "{} must not hold index_vector_dim", index_batch)
    left, right = (
        [x.dims[d] for d in inst.attr(x_batch)],
        [sizes[d] for d in inst.attr(index_batch)],
    )
    require(left == right, "{} have sizes {}, but {} have {}", x_batch, left, index_batch, right)
    return without(indices.dims, [vector])
