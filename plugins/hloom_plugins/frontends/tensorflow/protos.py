"""TensorFlow's protos, from TensorBoard's copy of them, and the values that they hold."""

from __future__ import annotations

import importlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.frontends.tensorflow import formats

Array = NDArray[Any]
Proto = Any
Dims = tuple[int, ...]
"""Sizes, where -1 is unknown."""


def _class(file: str, name: str) -> Any:
    return getattr(importlib.import_module(f"tensorboard.compat.proto.{file}_pb2"), name)


AttrValue = _class("attr_value", "AttrValue")
DataType = _class("types", "DataType")
GraphDef = _class("graph", "GraphDef")
text_format = importlib.import_module("google.protobuf.text_format")
_DecodeError = importlib.import_module("google.protobuf.message").DecodeError

LEFT_OUT = b"..."
"""The content of a large tensor in a dump."""

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_DTYPES = {dtype.numpy_name: dtype for dtype in DType if dtype.bits >= 8}
_FIELDS = {
    DType.PRED: "bool_val",
    DType.F32: "float_val",
    DType.F64: "double_val",
    DType.S64: "int64_val",
    DType.U32: "uint32_val",
    DType.U64: "uint64_val",
    DType.C64: "scomplex_val",
    DType.C128: "dcomplex_val",
}


def read_graph(path: Path) -> Proto:
    """Read a binary or text GraphDef, or the one in a checkpoint's `.meta` file."""
    is_meta = path.suffix == ".meta"
    message = _class("meta_graph", "MetaGraphDef")() if is_meta else GraphDef()
    try:
        if formats.is_text(path):
            _merge_text(path, message)
        else:
            message.ParseFromString(path.read_bytes())
    except OSError as error:
        raise hloom.HloomError(f"cannot read {path}: {error.strerror}") from None
    except text_format.ParseError as error:
        raise hloom.HloomError(f"{path}:{error!s:.300}") from None
    except (_DecodeError, RecursionError):
        raise hloom.HloomError(f"{path}: this is no GraphDef, or it is damaged") from None
    graph = message.graph_def if is_meta else message
    if not graph.node:
        raise hloom.HloomError(f"{path}: this holds no TensorFlow graph, or one without nodes")
    return graph


def _merge_text(path: Path, message: Proto) -> None:
    """A field that these protos lack may be a newer TensorFlow's, or a slip of the pen."""
    text = hloom.read_text(path)
    try:
        text_format.Merge(text, message)
    except text_format.ParseError as error:
        message.Clear()
        text_format.Merge(text, message, allow_unknown_field=True)
        hloom.warn(f"{path}:{error!s:.300} Such fields are passed over.")


def type_name(number: int) -> str:
    """TensorFlow's name for a type, such as "half" or "resource"."""
    name: str = DataType.Name(number) if number in DataType.values() else f"number {number}"
    return name.lower().removeprefix("dt_").removesuffix("_ref")


def dtype_named(name: str) -> DType:
    if dtype := _DTYPES.get(_NUMPY_NAMES.get(name, name.removeprefix("q"))):
        return dtype
    raise hloom.UnsupportedError(f"the type {name} is not supported")


def dims_of(shape: Proto) -> Dims | None:
    return None if shape.unknown_rank else tuple(dim.size for dim in shape.dim)


def fits(dims: Dims, pattern: Dims | None) -> bool:
    if pattern is None or len(dims) != len(pattern):
        return pattern is None
    return all(wanted in (size, -1) for size, wanted in zip(dims, pattern, strict=True))


def attribute(value: Proto) -> Any:
    """The Python value of an AttrValue. A type is its name, and a tensor or function its proto."""
    kind = value.WhichOneof("value")
    if kind == "list":
        fields = value.list.ListFields()
        return [_item(field.name, item) for field, items in fields for item in items]
    return _item(kind, getattr(value, kind)) if kind else []


def _item(kind: str, item: Any) -> Any:
    match kind:
        case "s":
            return item.decode(errors="replace")
        case "type":
            return type_name(item)
        case "shape":
            return dims_of(item)
    return item


def constant(tensor: Proto) -> hlo.Instruction:
    """A tensor that lists too few elements repeats the last, which is not spelt out here."""
    dtype, dims = dtype_named(type_name(tensor.dtype)), dims_of(tensor.tensor_shape)
    if dims is None or min(dims, default=0) < 0:
        raise hloom.HloomError("the tensor has no definite shape")
    size, elements = math.prod(dims), _elements(tensor, dtype, math.prod(dims))
    if elements.size == size:
        return hlo.constant(elements.reshape(dims))
    if elements.size > size or tensor.tensor_content:
        raise hloom.HloomError(f"the tensor has {elements.size} elements for shape {list(dims)}")
    last = hlo.constant(elements[-1] if elements.size else 0, dtype)
    if elements.size <= 1:
        return hlo.broadcast(last, dims)
    return hlo.reshape(hlo.pad(hlo.constant(elements), last, [(0, size - elements.size)]), dims)


def _elements(tensor: Proto, dtype: DType, size: int) -> Array:
    if content := tensor.tensor_content or (dtype.is_float and tensor.float8_val):
        if content == LEFT_OUT and size > len(content):
            raise hloom.HloomError("a dump left its values out; use --xla_dump_large_constants")
        return np.frombuffer(content, dtype.numpy)
    if dtype in (DType.F16, DType.BF16):
        return np.array(tensor.half_val[:]).astype(np.uint16).view(dtype.numpy)
    listed = getattr(tensor, _FIELDS.get(dtype, "int_val"))[:]
    return np.array(listed, dtype.real.numpy).view(dtype.numpy)
