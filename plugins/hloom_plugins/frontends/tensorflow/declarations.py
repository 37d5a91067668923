"""Join what the user says of an input with what the graph declares."""

from __future__ import annotations

import json
import operator
import re
from typing import Any, NamedTuple

import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import VARIABLES, Node
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.protos import Dims
from hloom_plugins.frontends.tensorflow.validation import Schedules

_SHAPE = re.compile(r"(?:([a-z]\w*+)?\[)?((?:\d{1,18}(?:[x,] ?|(?=]|$)))*)]?")


class Request(NamedTuple):
    """What the user said of an input."""

    dtype: DType | None = None
    dims: Dims | None = None


def request_of(given: Any) -> Request:
    if given is None or (isinstance(given, str) and not given):
        return Request()
    if isinstance(given, hlo.Shape):
        return Request(given.dtype, given.dims)
    try:
        if not isinstance(given, str):
            dims = tuple(map(operator.index, given))
            if min(dims, default=0) >= 0:
                return Request(None, dims)
        elif match := _SHAPE.fullmatch(given):
            dtype = DType[match[1].upper()] if match[1] else None
            return Request(dtype, tuple(map(int, re.findall(r"\d+", match[2]))))
    except (KeyError, TypeError):
        pass
    forms = "1x28, f32[1x28] or for a scalar []" if isinstance(given, str) else "(1, 28) or ()"
    raise hloom.HloomError(f"{given!r:.80} is no shape. Give every size, as in {forms}")


def is_variable(node: Node) -> bool:
    return node.op in VARIABLES or node.attr("dtype", "") == "resource"


def parameter_shape(
    node: Node, request: Request, schedules: Schedules, library: Library
) -> hlo.Shape:
    """Join what the user said with what the graph declares."""
    kind, declared = node.attr("dtype", None), node.attr("shape", None)
    if kind == "resource":
        kind, declared = _held_by(node, schedules, library)
    dims = declared if request.dims is None else request.dims
    if dims is None or min(dims, default=0) < 0 or not (kind or request.dtype):
        problem = f"its shape is {_pattern(declared)}" if kind else "its type is not declared"
        sizes = [size if size >= 0 else 1 for size in ((1, 28) if dims is None else dims)]
        text = "x".join(map(str, sizes)) if kind else f"f32[{'x'.join(map(str, sizes))}]"
        raise hloom.HloomError(
            f"{problem}, and hloom compiles for fixed ones. Supply it as in "
            f"inputs={{{node.name!r}: {tuple(sizes) if kind else text!r}}}, "
            f"or on the command line --tf_inputs={node.name}={text}"
        )
    _check_dims(dims, declared)
    dtype = protos.dtype_named(kind) if kind else request.dtype
    if dtype is None or request.dtype not in (None, dtype):
        raise hloom.HloomError(f"the graph declares the type {dtype}, not {request.dtype}")
    return hlo.Shape.array(dtype, dims)


def _check_dims(dims: Dims, declared: Dims | None) -> None:
    # Graphs from before 2017 declare a scalar where they mean any shape.
    if declared and not protos.fits(dims, declared):
        raise hloom.HloomError(
            f"the graph declares the shape {_pattern(declared)}, not {list(dims)}"
        )


def _pattern(dims: Dims | None) -> str:
    return "unknown" if dims is None else f"[{', '.join('?' if n < 0 else str(n) for n in dims)}]"


def _held_by(
    handle: Node, schedules: Schedules, library: Library
) -> tuple[str | None, Dims | None]:
    """A captured variable declares nothing, so ask the ops that use it, inside functions too."""
    kind, dims = None, None
    pending = {handle: None}
    for node in (queue := [handle]):
        for user, place in schedules.readers.get(node, ()):
            kind = user.attr("dtype", kind) if place == 0 else kind
            if user.op == "ReadVariableOp":
                dims = next(iter(user.attr("_output_shapes", ())), dims)
            aliases = [user] if user.op == "Identity" else []
            for name in library.callees(user):
                aliases += schedules.by_name[name].function.arguments[place - len(user.inputs) :][
                    :1
                ]
            queue += (x for x in aliases if x not in pending)
            pending.update(dict.fromkeys(aliases))
    return kind, dims


def constant_value(node: Node, given: Any) -> hlo.Instruction:
    dtype = protos.dtype_named(node.attr("dtype"))
    try:
        value = np.asarray(json.loads(given.lower()) if isinstance(given, str) else given)
        with np.errstate(all="ignore"):
            converted = value.astype(dtype.numpy)
        if value.dtype.kind in "biufcV" and (dtype.real.is_float or (converted == value).all()):
            _check_dims(value.shape, node.attr("shape", None))
            return hlo.constant(converted)
    except (TypeError, ValueError, OverflowError):
        pass
    raise hloom.HloomError(f"{given!r:.80} is no value of type {dtype}")
