"""Reading and writing the array behind a tensor list."""

from __future__ import annotations

import attrs
import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, Shape
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    as_coordinates,
    cut,
    padded,
    require,
    scattered,
    taken,
)
from hloom_plugins.frontends.tensorflow.ops.loops import with_item_at
from hloom_plugins.frontends.tensorflow.protos import Dims
from hloom_plugins.frontends.tensorflow.values import (
    TensorList,
    Value,
    described,
)

FIXED_SIZE = "give the TensorArray a fixed size, or its loop maximum_iterations"


def as_list(value: Value) -> TensorList:
    if not isinstance(value, TensorList):
        raise hloom.UnsupportedError(f"it needs a tensor list, not {described(value)}")
    return value


def shape_hint(op: Context, shape: Value) -> Dims | None:
    """An element shape that is given as a tensor. The scalar -1 leaves even the rank open."""
    x = op.tensor(shape)
    return tuple(op.ints(x)) if x.shape.rank and op.is_constant(x) else None


def allocated(items: TensorList, element: Dims | None) -> TensorList:
    """Give the list a buffer of zeros if it has none, and if its elements' shape is now known."""
    if items.buffer:
        return items
    if items.element is not None:
        element = tuple(map(max, items.element, element or items.element))
    if element is None or min(element, default=0) < 0:
        return attrs.evolve(items, element=element)
    zeros = hlo.full(Shape.array(items.dtype, [items.capacity, *element]), 0)
    return attrs.evolve(items, element=element, buffer=zeros)


def buffer_of(items: TensorList, element: Dims | None = None) -> Instruction:
    if buffer := allocated(items, element).buffer:
        return buffer
    raise hloom.HloomError("the list is read before any element gives it a shape")


def _room_for(op: Context, items: TensorList, indices: Instruction, element: Dims) -> TensorList:
    """Prepare to write such elements there."""
    buffer, capacity = buffer_of(items, element), items.capacity
    if buffer.shape.dims[1:] != element:
        raise hloom.UnsupportedError(
            f"{described(items)} cannot also hold the shape {list(element)}"
        )
    if items.may_grow and not op.is_constant(indices):
        raise hloom.UnsupportedError(f"the list's size depends on the values written; {FIXED_SIZE}")
    if op.is_constant(indices) and (needed := max(op.ints(indices), default=-1) + 1) > capacity:
        require(items.may_grow, f"index {needed - 1} is outside {described(items)}")
        buffer, capacity = padded(buffer, {0: (0, needed - capacity)}), needed
    return attrs.evolve(items, capacity=capacity, element=element, buffer=buffer, pushed=None)


def with_item(op: Context, items: TensorList, index: Instruction, x: Instruction) -> TensorList:
    items = _room_for(op, items, index, x.shape.dims)
    return attrs.evolve(items, buffer=with_item_at(buffer_of(items), index, x))


def with_items(op: Context, items: TensorList, indices: Instruction, xs: Instruction) -> TensorList:
    items = _room_for(op, items, indices, xs.shape.dims[1:])
    if not _is_all(op, items, indices):
        xs = scattered(buffer_of(items), as_coordinates(indices), xs, None)
    return attrs.evolve(items, buffer=xs)


def _is_all(op: Context, items: TensorList, indices: Instruction) -> bool:
    return op.is_constant(indices) and np.array_equal(
        op.constant(indices), np.arange(items.capacity)
    )


def gathered(
    op: Context, items: TensorList, indices: Instruction, hint: Dims | None
) -> Instruction:
    buffer = buffer_of(items, hint)
    return buffer if _is_all(op, items, indices) else taken(buffer, indices)


def stacked(op: Context, items: TensorList, hint: Dims | None = None) -> Instruction:
    buffer = buffer_of(items, hint)
    return cut(buffer, {0: (0, op.int(items.length))}) if items.length else buffer


def joined(stack: Instruction) -> list[Instruction]:
    count, length, *rest = stack.shape.dims
    return [hlo.reshape(stack, [count * length, *rest]), hlo.constant([length] * count, DType.S64)]


def length_of(items: TensorList) -> Instruction:
    return items.length or hlo.constant(items.capacity, DType.S32)
