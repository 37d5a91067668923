"""The TensorArrays of TensorFlow 1, which are resources that hold a list."""

from __future__ import annotations

import functools

from hloom import hlo
from hloom.hlo import DType, Instruction
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.buffers import (
    allocated,
    as_list,
    buffer_of,
    gathered,
    joined,
    length_of,
    stacked,
    with_item,
    with_items,
)
from hloom_plugins.frontends.tensorflow.ops.loops import item_at
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import (
    Resource,
    TensorList,
    Value,
)

_lowers = functools.partial(BUILT_IN.lowers, takes_any=True)


@_lowers("TensorArrayV3", outputs=("handle", "flow"))
def tensor_array(op: Context, size: Value) -> list[Value]:
    """The flow is a dummy that the graph passes from each op on the array to the next."""
    items = TensorList(
        op.dtype("dtype"), op.int(size), None, may_grow=op.attr("dynamic_size", False)
    )
    op.write(handle := Resource(op.node.name), allocated(items, op.attr("element_shape", None)))
    return [handle, hlo.constant(0, DType.F32)]


@_lowers("TensorArrayWriteV3 TensorArrayScatterV3", stateful=True)
def write(op: Context, array: Value, index: Value, x: Value, flow: Value) -> Value:
    update = with_item if op.type == "TensorArrayWriteV3" else with_items
    op.write(array, update(op, as_list(op.read(array)), op.tensor(index), op.tensor(x)))
    return flow


@_lowers("TensorArrayGatherV3")
def gather(op: Context, array: Value, indices: Value, flow: Value) -> Instruction:
    return gathered(op, as_list(op.read(array)), op.tensor(indices), op.attr("element_shape", None))


_lowers("TensorArrayReadV3")(
    lambda op, array, index, flow: item_at(buffer_of(as_list(op.read(array))), op.tensor(index))
)
_lowers("TensorArraySizeV3")(lambda op, array, flow: length_of(as_list(op.read(array))))
_lowers("TensorArrayConcatV3", outputs=("value", "lengths"))(
    lambda op, array, flow: joined(stacked(op, as_list(op.read(array))))
)
BUILT_IN.add("TensorArrayCloseV3", lambda op: [], ignores_inputs=True)
