"""Decide what the program takes, and of which shapes."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import VARIABLES, Function, Node, Output, located
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.protos import Dims
from hloom_plugins.frontends.tensorflow.validation import Schedules

_TYPE_ATTRIBUTES = "dtype", "DstT", "out_type", "Tparams", "T"
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name by which TensorFlow marks a variable that is not shared."""
_SHAPE = re.compile(r"(?:([a-z]\w*+)?\[)?((?:\d{1,18}(?:[x,] ?|(?=]|$)))*)]?")


class Request(NamedTuple):
    """What the user said of an input."""

    dtype: DType | None = None
    dims: Dims | None = None


class Feeds:
    """Cuts the graph at the tensors that the user feeds, which become Placeholders."""

    def __init__(
        self, nodes: dict[str, Node], main: Function, library: Library, inputs: Any, constants: Any
    ) -> None:
        self._nodes, self._library = nodes, library
        self._replaced: dict[Output, Output] = {}
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(names_in("inputs", inputs))
        if not isinstance(constants, Mapping):
            raise hloom.HloomError("constants takes a dict of values by name")
        self._requests: dict[Node, Request] = {}
        self.constants: dict[Node, object] = {}
        for name in names_in("inputs", list(inputs)):
            with located(f"input '{name}'"):
                self._requests[self._cut(name)] = _request(inputs[name])
        for name in names_in("constants", list(constants)):
            with located(f"constant '{name}'"):
                self.constants[self._cut(name)] = constants[name]
        for node in nodes.values():
            node.inputs = [self._replaced.get(x, x) for x in node.inputs]
            node.controls = [self._replaced.get(Output(x), Output(x)).node for x in node.controls]
        main.results = [self._replaced.get(x, x) for x in main.results]

    def parameters(self, needed: Iterable[Node]) -> dict[Node, Request]:
        """The inputs that were named, then the other placeholders, then the variables."""
        sources = [node for node in needed if node.op in ("Placeholder", *VARIABLES)]
        sources.sort(key=lambda node: (is_variable(node), node.position))
        others = (x for x in sources if x not in self._requests and x not in self.constants)
        return self._requests | dict.fromkeys(others, Request())

    def _cut(self, name: str) -> Node:
        x = self._library.output(self._nodes, name)
        if x in self._replaced:
            raise hloom.HloomError("it is given twice")
        fed = x.node
        if x.node.op not in ("Placeholder", *VARIABLES):
            given = x.node.attributes
            # Only a first output is sure to have the type that the node's attributes suggest.
            kinds = [
                given[k] for k in _TYPE_ATTRIBUTES if k in given and given[k].type and not x.port
            ]
            attributes = {"dtype": kinds[0]} if kinds else {}
            if x.node.op == "PlaceholderWithDefault" and "shape" in given:
                attributes["shape"] = given["shape"]
            fed = Node(str(x), "Placeholder", attributes=attributes, position=x.node.position)
        elif x.port:
            raise hloom.HloomError(f"{x.node} has no output {x.port}")
        self._replaced[x] = Output(fed)
        return fed


def join_shared_variables(nodes: Iterable[Node]) -> None:
    """Nodes with one shared name are one variable, so let all stand for the first."""
    firsts: dict[tuple[str, str], Node] = {}
    for node in nodes:
        if node.op in VARIABLES and (name := node.attr("shared_name", "")) != _ANONYMOUS:
            first = firsts.setdefault((node.attr("container", ""), name or node.name), node)
            if first is not node:
                node.become("RefIdentity", Output(first))


def names_in(what: str, names: Any) -> list[str]:
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, Sequence) and all(isinstance(name, str) for name in names)):
        raise hloom.HloomError(f"{what} must hold the names of nodes or tensors, not {names!r:.80}")
    return list(names)


def _request(given: Any) -> Request:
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
    raise hloom.HloomError(
        f"{given!r:.80} is no shape. Give every size, as in (1, 28), '1x28' or 'f32[1x28]'; "
        "a scalar is () or '[]'"
    )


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
    # Graphs from before 2017 declare a scalar where they mean any shape.
    if declared and not protos.fits(dims, declared):
        raise hloom.HloomError(
            f"the graph declares the shape {_pattern(declared)}, not {list(dims)}"
        )
    return hlo.Shape.array(request.dtype or protos.dtype_named(kind), dims)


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
            return hlo.constant(converted)
    except (TypeError, ValueError, OverflowError):
        pass
    raise hloom.HloomError(f"{given!r:.80} is no value of type {dtype}")
