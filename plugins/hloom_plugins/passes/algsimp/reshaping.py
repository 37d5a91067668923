"""Chains of reshapes, broadcasts and transposes shrink to one step from the smallest operand."""

from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Shape, match
from hloom_plugins.passes.algsimp.dimensions import (
    Dims,
    inverse,
    is_increasing,
    placement,
    squeezed,
    surviving,
)

rules = hloom.Rules()
x, inner, outer, c, counted = match.variables("x inner outer c counted")


def reshaped(x: Instruction, dims: Dims) -> Instruction:
    return x if x.shape.dims == dims else hlo.reshape(x, dims)


def _iota(like: Instruction, dimension: int) -> Instruction:
    return hlo.iota(Shape.array(like.dtype, like.shape.dims), dimension)


def _long_places(x: Instruction, dimensions: Sequence[int]) -> list[int]:
    """Where a broadcast puts those dimensions of `x` whose size is not 1."""
    return [d for d, size in zip(dimensions, x.shape.dims, strict=True) if size != 1]


@rules.add(match.constant().where(lambda inst: inst.shape.rank > 0))
def splat_constant(root: Instruction) -> Instruction | None:
    value = match.splat_value(root)
    if value is None:
        return None
    return hlo.broadcast(hlo.constant(value), root.shape.dims, dimensions=())


@rules.add(match.reshape(match.reshape(x)))
def merge_reshapes(root: Instruction, x: Instruction) -> Instruction:
    return reshaped(x, root.shape.dims)


@rules.add(match.reshape(x.where(lambda inst: not inst.shape.dims)))
def reshape_of_scalar(root: Instruction, x: Instruction) -> Instruction:
    return hlo.broadcast(x, root.shape.dims, dimensions=())


@rules.add(match.reshape(match.broadcast(x, dimensions=inner)))
def reshape_of_broadcast(root: Instruction, x: Instruction, inner: Dims) -> Instruction | None:
    dims, kept = root.shape.dims, surviving(root.operands[0].shape.dims, root.shape.dims)
    places = [kept.get(d, -1) for d in _long_places(x, inner)]
    for source in (x.shape.dims, squeezed(x.shape.dims)):
        if (dimensions := placement(source, dims, places)) is not None:
            return hlo.broadcast(reshaped(x, source), dims, dimensions=dimensions)
    return None


@rules.add(match.broadcast(match.broadcast(x, dimensions=inner), dimensions=outer))
def merge_broadcasts(root: Instruction, x: Instruction, inner: Dims, outer: Dims) -> Instruction:
    return hlo.broadcast(x, root.shape.dims, dimensions=[outer[d] for d in inner])


@rules.add(match.broadcast(match.reshape(x), dimensions=outer))
def broadcast_of_reshape(root: Instruction, x: Instruction, outer: Dims) -> Instruction | None:
    reshape = root.operands[0]
    if squeezed(x.shape.dims) != squeezed(reshape.shape.dims):
        return None
    dimensions = placement(x.shape.dims, root.shape.dims, _long_places(reshape, outer))
    return None if dimensions is None else hlo.broadcast(x, root.shape.dims, dimensions=dimensions)


@rules.add(match.broadcast(match.iota(iota_dimension=counted), dimensions=outer))
def broadcast_of_iota(root: Instruction, counted: int, outer: Dims) -> Instruction:
    return _iota(root, outer[counted])


@rules.add(match.broadcast(x, dimensions=outer))
def broadcast_that_repeats_nothing(
    root: Instruction, x: Instruction, outer: Dims
) -> Instruction | None:
    if x.shape.rank and x.shape.size == root.shape.size and is_increasing(_long_places(x, outer)):
        return reshaped(x, root.shape.dims)
    return None


@rules.add(match.transpose(match.transpose(x, dimensions=inner), dimensions=outer))
def merge_transposes(x: Instruction, inner: Dims, outer: Dims) -> Instruction:
    return hlo.transpose(x, dimensions=[inner[d] for d in outer])


@rules.add(match.transpose(x, dimensions=outer))
def transpose_that_moves_nothing(
    root: Instruction, x: Instruction, outer: Dims
) -> Instruction | None:
    in_order = is_increasing(d for d in outer if x.shape.dims[d] != 1)
    return reshaped(x, root.shape.dims) if in_order else None


@rules.add(match.transpose(match.broadcast(x, dimensions=inner), dimensions=outer))
def transpose_of_broadcast(
    root: Instruction, x: Instruction, inner: Dims, outer: Dims
) -> Instruction | None:
    dimensions = [outer.index(d) for d in inner]
    if not is_increasing(dimensions):
        return None
    return hlo.broadcast(x, root.shape.dims, dimensions=dimensions)


@rules.add(match.transpose(match.iota(iota_dimension=counted), dimensions=outer))
def transpose_of_iota(root: Instruction, counted: int, outer: Dims) -> Instruction:
    return _iota(root, inverse(outer)[counted])


@rules.add(match.reshape(match.iota(iota_dimension=counted).named(x)))
def reshape_of_iota(root: Instruction, x: Instruction, counted: int) -> Instruction | None:
    kept = surviving(x.shape.dims, root.shape.dims)
    return _iota(root, kept[counted]) if counted in kept else None


@rules.add(match.iota(iota_dimension=counted))
def iota_of_one(root: Instruction, counted: int) -> Instruction | None:
    return hlo.zeros_like(root) if root.shape.dims[counted] == 1 else None


@rules.add(match.reverse(match.reverse(x, dimensions=inner), dimensions=outer))
def merge_reverses(x: Instruction, inner: Dims, outer: Dims) -> Instruction:
    return hlo.reverse(x, dimensions=sorted(set(inner) ^ set(outer)))


@rules.add(match.reverse(match.broadcast(dimensions=inner).named(x), dimensions=outer))
def reverse_of_repeats(x: Instruction, inner: Dims, outer: Dims) -> Instruction | None:
    return x if set(inner).isdisjoint(outer) else None


@rules.add(match.reduce(x, c))
def reduce_single_elements(root: Instruction, x: Instruction, c: Instruction) -> Instruction | None:
    combiner: hlo.Computation = root.attr("to_apply")
    if x.shape.size != root.shape.size or combiner.root.operands != tuple(combiner.parameters):
        return None
    if not combiner.root.is_elementwise or x.dtype is not root.dtype:
        return None
    operands = hlo.broadcast(c, root.shape.dims, dimensions=()), reshaped(x, root.shape.dims)
    return combiner.root.clone(operands, root.shape)
