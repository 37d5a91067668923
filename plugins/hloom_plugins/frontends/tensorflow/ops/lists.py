"""Tensor lists, which are what `tf.TensorArray` makes in TensorFlow 2."""

from __future__ import annotations

import functools

import attrs

from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import reshaped
from hloom_plugins.frontends.tensorflow.ops.buffers import (
    FIXED_SIZE,
    allocated,
    as_list,
    buffer_of,
    gathered,
    joined,
    length_of,
    shape_hint,
    stacked,
    with_item,
    with_items,
)
from hloom_plugins.frontends.tensorflow.ops.loops import item_at
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import (
    Opaque,
    TensorList,
    Value,
    also_holding,
)

_lowers = functools.partial(BUILT_IN.lowers, takes_any=True)


@_lowers("TensorListReserve")
def reserve(op: Context, shape: Value, count: Value) -> TensorList:
    return allocated(
        TensorList(op.dtype("element_dtype"), op.int(count), None), shape_hint(op, shape)
    )


@_lowers("EmptyTensorList")
def empty(op: Context, shape: Value, limit: Value) -> Value:
    is_bounded = op.is_constant(op.tensor(limit)) and op.int(limit) >= 0
    if not is_bounded or op.attr("element_dtype") in ("variant", "resource", "string"):
        return Opaque(f"the unbounded list '{op.node.name}'; {FIXED_SIZE}")
    length = hlo.constant(0, DType.S32)
    return attrs.evolve(reserve(op, shape, limit), length=length, pushed=frozenset())


@_lowers("TensorListFromTensor")
def from_tensor(op: Context, value: Value, shape: Value) -> TensorList:
    x = op.tensor(value)
    return TensorList(x.dtype, x.shape.dims[0], x.shape.dims[1:], x)


@_lowers("TensorListGetItem")
def get_item(op: Context, items: Value, index: Value, shape: Value) -> Instruction:
    return item_at(buffer_of(as_list(items), shape_hint(op, shape)), op.tensor(index))


@_lowers("TensorListSetItem")
def set_item(op: Context, items: Value, index: Value, x: Value) -> TensorList:
    growing = attrs.evolve(as_list(items), may_grow=op.attr("resize_if_index_out_of_bounds", False))
    return attrs.evolve(with_item(op, growing, op.tensor(index), op.tensor(x)), may_grow=False)


@_lowers("TensorListPushBack")
def push(op: Context, items: Value, x: Value) -> Value:
    if isinstance(items, Opaque):
        return items
    length = as_list(items).length
    if length is None:
        return Opaque(f"the unbounded list '{op.node.name}'; {FIXED_SIZE}")
    old, x = as_list(items), op.tensor(x)
    new = attrs.evolve(with_item(op, old, length, x), length=(Term(length) + 1).inst)
    if x.dtype is DType.S32 and x.shape.rank <= 1 and op.is_constant(x):
        return also_holding(attrs.evolve(new, pushed=old.pushed), frozenset([tuple(op.ints(x))]))
    return new


@_lowers("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop(op: Context, items: Value, shape: Value) -> list[Value]:
    last = (Term(length_of(as_list(items))) - 1).inst
    x = get_item(op, items, last, shape)
    for only in as_list(items).pushed or ():
        x = reshaped(hlo.constant(only, x.dtype), x.shape.dims)
    return [attrs.evolve(as_list(items), length=last), x]


@_lowers("AddN AccumulateNV2")
def add_all(op: Context, *xs: Value) -> Value:
    """A gradient sums lists as it does tensors. One without a buffer holds zeros."""
    if not isinstance(xs[0], TensorList):
        return functools.reduce(hlo.add, map(op.tensor, xs))
    filled = [(items, items.buffer) for items in map(as_list, xs) if items.buffer]
    if not filled:
        return xs[0]
    total = functools.reduce(hlo.add, (buffer for _, buffer in filled))
    return attrs.evolve(filled[0][0], buffer=total, pushed=None)


@_lowers("TensorListScatterIntoExistingList")
def scatter_into(op: Context, items: Value, xs: Value, indices: Value) -> TensorList:
    growing = attrs.evolve(as_list(items), may_grow=op.is_constant(op.tensor(indices)))
    return attrs.evolve(with_items(op, growing, op.tensor(indices), op.tensor(xs)), may_grow=False)


@_lowers("TensorListScatter TensorListScatterV2")
def scatter(
    op: Context, xs: Value, indices: Value, shape: Value, count: Value = None
) -> TensorList:
    size = op.int(count) if count else -1
    size = size if size >= 0 else max(op.ints(indices), default=-1) + 1
    return scatter_into(op, TensorList(op.tensor(xs).dtype, size, None), xs, indices)


@_lowers("TensorListElementShape")
def element_shape(op: Context, items: Value) -> Instruction:
    element = as_list(items).element
    return hlo.constant(-1 if element is None else element, op.dtype("shape_type"))


_lowers("TensorListLength")(lambda op, items: length_of(as_list(items)))
_lowers("TensorListStack")(
    lambda op, items, shape: stacked(op, as_list(items), shape_hint(op, shape))
)
_lowers("TensorListGather")(
    lambda op, items, indices, shape: gathered(
        op, as_list(items), op.tensor(indices), shape_hint(op, shape)
    )
)
_lowers("TensorListConcat TensorListConcatV2", outputs=("tensor", "lengths"))(
    lambda op, items, *shapes: joined(stacked(op, as_list(items)))
)
