"""Tensor lists, and TensorArrays, which are resources that hold one."""

from __future__ import annotations

import functools

import attrs
import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    as_coordinates,
    cut,
    expanded,
    padded,
    require,
    reshaped,
    scattered,
    taken,
)
from hloom_plugins.frontends.tensorflow.protos import Dims
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import (
    Opaque,
    Resource,
    TensorList,
    Value,
    described,
)

_lowers = functools.partial(BUILT_IN.lowers, takes_any=True)
_FIXED_SIZE = "give the TensorArray a fixed size, or its loop maximum_iterations"


def _list(value: Value) -> TensorList:
    if not isinstance(value, TensorList):
        raise hloom.UnsupportedError(f"it needs a tensor list, not {described(value)}")
    return value


def _hint(op: Context, shape: Value) -> Dims | None:
    """An element shape that is given as a tensor. The scalar -1 leaves even the rank open."""
    x = op.tensor(shape)
    return tuple(op.ints(x)) if x.shape.rank and op.is_constant(x) else None


def _allocated(items: TensorList, element: Dims | None) -> TensorList:
    """Give the list a buffer of zeros if it has none, and if its elements' shape is now known."""
    if items.buffer:
        return items
    if items.element is not None:
        element = tuple(map(max, items.element, element or items.element))
    if element is None or min(element, default=0) < 0:
        return attrs.evolve(items, element=element)
    zeros = hlo.full(Shape.array(items.dtype, [items.capacity, *element]), 0)
    return attrs.evolve(items, element=element, buffer=zeros)


def _buffer(items: TensorList, element: Dims | None = None) -> Instruction:
    if buffer := _allocated(items, element).buffer:
        return buffer
    raise hloom.HloomError("the list is read before any element gives it a shape")


def _room_for(op: Context, items: TensorList, indices: Instruction, element: Dims) -> TensorList:
    """Prepare to write such elements there."""
    buffer, capacity = _buffer(items, element), items.capacity
    if buffer.shape.dims[1:] != element:
        raise hloom.UnsupportedError(
            f"{described(items)} cannot also hold the shape {list(element)}"
        )
    if items.may_grow and not op.is_constant(indices):
        raise hloom.UnsupportedError(
            f"the list's size depends on the values written; {_FIXED_SIZE}"
        )
    if op.is_constant(indices) and (needed := max(op.ints(indices), default=-1) + 1) > capacity:
        require(items.may_grow, f"index {needed - 1} is outside {described(items)}")
        buffer, capacity = padded(buffer, {0: (0, needed - capacity)}), needed
    return attrs.evolve(items, capacity=capacity, element=element, buffer=buffer)


def _starts(buffer: Instruction, index: Instruction) -> list[Instruction]:
    return [reshaped(index, ()), *[hlo.constant(0, index.dtype)] * (buffer.shape.rank - 1)]


def _item(buffer: Instruction, index: Instruction) -> Instruction:
    element = buffer.shape.dims[1:]
    if not buffer.shape.dims[0]:  # Only a loop that never runs can do this.
        return hlo.full(Shape.array(buffer.dtype, element), 0)
    return hlo.reshape(hlo.dynamic_slice(buffer, _starts(buffer, index), [1, *element]), element)


def _with_item(op: Context, items: TensorList, index: Instruction, x: Instruction) -> TensorList:
    items = _room_for(op, items, index, x.shape.dims)
    if not items.capacity:
        return items
    buffer = hlo.dynamic_update_slice(
        _buffer(items), expanded(x, 0), _starts(_buffer(items), index)
    )
    return attrs.evolve(items, buffer=buffer)


def _with_items(
    op: Context, items: TensorList, indices: Instruction, xs: Instruction
) -> TensorList:
    items = _room_for(op, items, indices, xs.shape.dims[1:])
    if not _is_all(op, items, indices):
        xs = scattered(_buffer(items), as_coordinates(indices), xs, None)
    return attrs.evolve(items, buffer=xs)


def _is_all(op: Context, items: TensorList, indices: Instruction) -> bool:
    return op.is_constant(indices) and np.array_equal(
        op.constant(indices), np.arange(items.capacity)
    )


def _gathered(
    op: Context, items: TensorList, indices: Instruction, hint: Dims | None
) -> Instruction:
    buffer = _buffer(items, hint)
    return buffer if _is_all(op, items, indices) else taken(buffer, indices)


def _stacked(op: Context, items: TensorList, hint: Dims | None = None) -> Instruction:
    buffer = _buffer(items, hint)
    return cut(buffer, {0: (0, op.int(items.length))}) if items.length else buffer


def _joined(stack: Instruction) -> list[Instruction]:
    count, length, *rest = stack.shape.dims
    return [hlo.reshape(stack, [count * length, *rest]), hlo.constant([length] * count, DType.S64)]


def _length(items: TensorList) -> Instruction:
    return items.length or hlo.constant(items.capacity, DType.S32)


@_lowers("TensorListReserve")
def reserve(op: Context, shape: Value, count: Value) -> TensorList:
    return _allocated(TensorList(op.dtype("element_dtype"), op.int(count), None), _hint(op, shape))


@_lowers("EmptyTensorList")
def empty(op: Context, shape: Value, limit: Value) -> Value:
    is_bounded = op.is_constant(op.tensor(limit)) and op.int(limit) >= 0
    if not is_bounded or op.attr("element_dtype") in ("variant", "resource", "string"):
        return Opaque(f"the unbounded list '{op.node.name}'; {_FIXED_SIZE}")
    return attrs.evolve(reserve(op, shape, limit), length=hlo.constant(0, DType.S32))


@_lowers("TensorListFromTensor")
def from_tensor(op: Context, value: Value, shape: Value) -> TensorList:
    x = op.tensor(value)
    return TensorList(x.dtype, x.shape.dims[0], x.shape.dims[1:], x)


@_lowers("TensorListGetItem")
def get_item(op: Context, items: Value, index: Value, shape: Value) -> Instruction:
    return _item(_buffer(_list(items), _hint(op, shape)), op.tensor(index))


@_lowers("TensorListSetItem")
def set_item(op: Context, items: Value, index: Value, x: Value) -> TensorList:
    growing = attrs.evolve(_list(items), may_grow=op.attr("resize_if_index_out_of_bounds", False))
    return attrs.evolve(_with_item(op, growing, op.tensor(index), op.tensor(x)), may_grow=False)


@_lowers("TensorListPushBack")
def push(op: Context, items: Value, x: Value) -> Value:
    if isinstance(items, Opaque):
        return items
    length = _list(items).length
    if length is None:
        return Opaque(f"the unbounded list '{op.node.name}'; {_FIXED_SIZE}")
    items = _with_item(op, _list(items), length, op.tensor(x))
    return attrs.evolve(items, length=(Term(length) + 1).inst)


@_lowers("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop(op: Context, items: Value, shape: Value) -> list[Value]:
    last = (Term(_length(_list(items))) - 1).inst
    return [attrs.evolve(_list(items), length=last), get_item(op, items, last, shape)]


@_lowers("TensorListScatterIntoExistingList")
def scatter_into(op: Context, items: Value, xs: Value, indices: Value) -> TensorList:
    growing = attrs.evolve(_list(items), may_grow=op.is_constant(op.tensor(indices)))
    return attrs.evolve(_with_items(op, growing, op.tensor(indices), op.tensor(xs)), may_grow=False)


@_lowers("TensorListScatter TensorListScatterV2")
def scatter(
    op: Context, xs: Value, indices: Value, shape: Value, count: Value = None
) -> TensorList:
    size = op.int(count) if count else -1
    size = size if size >= 0 else max(op.ints(indices), default=-1) + 1
    return scatter_into(op, TensorList(op.tensor(xs).dtype, size, None), xs, indices)


@_lowers("TensorListElementShape")
def element_shape(op: Context, items: Value) -> Instruction:
    element = _list(items).element
    return hlo.constant(-1 if element is None else element, op.dtype("shape_type"))


_lowers("TensorListLength")(lambda op, items: _length(_list(items)))
_lowers("TensorListStack")(lambda op, items, shape: _stacked(op, _list(items), _hint(op, shape)))
_lowers("TensorListGather")(
    lambda op, items, indices, shape: _gathered(
        op, _list(items), op.tensor(indices), _hint(op, shape)
    )
)
_lowers("TensorListConcat TensorListConcatV2", outputs=("tensor", "lengths"))(
    lambda op, items, *shapes: _joined(_stacked(op, _list(items)))
)


@_lowers("TensorArrayV3", outputs=("handle", "flow"))
def tensor_array(op: Context, size: Value) -> list[Value]:
    """The flow is a dummy that the graph passes from each op on the array to the next."""
    items = TensorList(
        op.dtype("dtype"), op.int(size), None, may_grow=op.attr("dynamic_size", False)
    )
    op.write(handle := Resource(op.node.name), _allocated(items, op.attr("element_shape", None)))
    return [handle, hlo.constant(0, DType.F32)]


@_lowers("TensorArrayWriteV3 TensorArrayScatterV3", stateful=True)
def write(op: Context, array: Value, index: Value, x: Value, flow: Value) -> Value:
    update = _with_item if op.type == "TensorArrayWriteV3" else _with_items
    op.write(array, update(op, _list(op.read(array)), op.tensor(index), op.tensor(x)))
    return flow


@_lowers("TensorArrayGatherV3")
def gather(op: Context, array: Value, indices: Value, flow: Value) -> Instruction:
    return _gathered(op, _list(op.read(array)), op.tensor(indices), op.attr("element_shape", None))


_lowers("TensorArrayReadV3")(
    lambda op, array, index, flow: _item(_buffer(_list(op.read(array))), op.tensor(index))
)
_lowers("TensorArraySizeV3")(lambda op, array, flow: _length(_list(op.read(array))))
_lowers("TensorArrayConcatV3", outputs=("value", "lengths"))(
    lambda op, array, flow: _joined(_stacked(op, _list(op.read(array))))
)
BUILT_IN.add("TensorArrayCloseV3", lambda op: [], ignores_inputs=True)
