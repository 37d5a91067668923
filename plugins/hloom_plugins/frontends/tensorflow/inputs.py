"""Decide what the program takes, and in which order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import hloom
from hloom.hlo import DType
from hloom_plugins.frontends.tensorflow import tracing
from hloom_plugins.frontends.tensorflow.declarations import Request, is_variable, request_of
from hloom_plugins.frontends.tensorflow.graph import VARIABLES, Function, Node, Output
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.outputs import traced_results
from hloom_plugins.frontends.tensorflow.protos import Proto
from hloom_plugins.frontends.tensorflow.validation import listed

_TYPE_ATTRIBUTES = "dtype", "DstT", "out_type", "output_type", "Tout", "Tparams"
_CHANGES_TYPE = re.compile(
    "Angle|ApproximateEqual|Arg|Bitcast|Bucketize|Complex|CropAndResize|Equal|Greater|Imag$|InTopK"
    "|Is|Less|LowerBound|NotEqual|PopulationCount|Rank|Real$|Resize(?!Near)|Shape|Size|ToBool"
    "|UpperBound|Where"
)
"""Ops whose attribute `T` is the type of their input alone."""
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The shared name by which TensorFlow marks a variable that is not shared."""


class Feeds:
    """Cuts the graph at the tensors that the user feeds, which become Placeholders."""

    def __init__(
        self, nodes: dict[str, Node], main: Function, library: Library, inputs: Any, constants: Any
    ) -> None:
        self._nodes, self._library = nodes, library
        every = list(nodes.values())
        self._is_frozen = not tracing.is_as_traced(every) and bool(traced_results(every))
        self._replaced: dict[Output, Output] = {}
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(names_in("inputs", inputs))
        if not isinstance(constants, Mapping):
            raise hloom.HloomError("constants takes a dict of values by name")
        self._requests: dict[Node, Request] = {}
        self.constants: dict[Node, object] = {}
        for name in names_in("inputs", list(inputs)):
            with hloom.located(f"input '{name}'"):
                if name.isdecimal() and name not in nodes:
                    raise hloom.HloomError("there is no such node. Join sizes with x, as in 1x28")
                request = request_of(inputs[name])
                self._requests[self._cut(name, request.dtype)] = request
        for name in names_in("constants", list(constants)):
            with hloom.located(f"constant '{name}'"):
                self.constants[self._cut(name)] = constants[name]
        for node in nodes.values():
            node.inputs = [self._replaced.get(x, x) for x in node.inputs]
            node.controls = [self._replaced.get(Output(x), Output(x)).node for x in node.controls]
        main.results = [self._replaced.get(x, x) for x in main.results]

    def parameters(self, needed: Iterable[Node]) -> dict[Node, Request]:
        """The inputs that were named, then the other placeholders, then the variables."""
        sources = [node for node in needed if node.op in ("Placeholder", *VARIABLES)]
        others = [x for x in sources if x not in self._requests and x not in self.constants]
        others.sort(key=lambda node: node.position)
        plain = [x for x in others if not is_variable(x)]
        if self._is_frozen:
            plain = _unshuffled(plain)
        return self._requests | dict.fromkeys([*plain, *filter(is_variable, others)], Request())

    def _cut(self, name: str, dtype: DType | None = None) -> Node:
        x = self._library.output(self._nodes, name)
        if x in self._replaced:
            raise hloom.HloomError("it is given twice")
        fed = x.node
        if x.node.op not in ("Placeholder", *VARIABLES):
            attributes = {} if dtype else _type_of(x)
            if x.node.op == "PlaceholderWithDefault" and "shape" in x.node.attributes:
                attributes["shape"] = x.node.attributes["shape"]
            fed = Node(str(x), "Placeholder", attributes=attributes, position=x.node.position)
        elif x.port:
            raise hloom.HloomError(f"{x.node} has no output {x.port}")
        self._replaced[x] = Output(fed)
        return fed


def _type_of(x: Output) -> dict[str, Proto]:
    """The attribute `dtype` for a Placeholder that stands for `x`, if its node tells the type."""
    names = [*_TYPE_ATTRIBUTES, *([] if _CHANGES_TYPE.match(x.node.op) else ["T"])]
    given = x.node.attributes
    kinds = [given[name] for name in names if name in given and given[name].type]
    return {"dtype": kinds[0]} if kinds and not x.port else {}


def _unshuffled(arguments: list[Node]) -> list[Node]:
    if (in_order := tracing.in_order_of_numbers(arguments)) is not None:
        return in_order
    types = {(x.attr("dtype", None), x.attr("shape", None)) for x in arguments}
    if len(types) < len(arguments):  # Otherwise, a call in the wrong order is refused.
        hloom.warn(
            "freezing a graph can shuffle its inputs; this one takes "
            f"{listed([x.name for x in arguments])}. Set their order with inputs= or --tf_inputs"
        )
    return arguments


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
