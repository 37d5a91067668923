"""TensorFlow graphs in a form that can be edited. The main graph is a function like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import attrs

import hloom
from hloom import hlo
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.protos import Proto

_MAX_NESTING = 48
"""How deep calls, loops and branches may nest. Each takes up to two of HLO's 100 levels."""
REQUIRED: Any = object()
VARIABLES = "VarHandleOp", "VariableV2", "Variable"
IDENTITIES = "Identity", "RefIdentity"


class Output(NamedTuple):
    node: Node
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node.name}:{self.port}" if self.port else self.node.name


@attrs.define(eq=False, repr=False)
class Node:
    name: str
    op: str
    inputs: list[Output] = attrs.Factory(list)
    controls: list[Node] = attrs.Factory(list)
    attributes: Mapping[str, Proto] = attrs.Factory(dict)
    position: int = 0
    """Where it stood in the file, which orders what the edges leave open."""

    @property
    def predecessors(self) -> list[Node]:
        return [*(x.node for x in self.inputs), *self.controls]

    def attr(self, name: str, default: Any = REQUIRED) -> Any:
        if name in self.attributes:
            return protos.attribute(self.attributes[name])
        if default is REQUIRED:
            raise hloom.HloomError(f"the attribute '{name}' is missing")
        return default

    def become(self, op: str, *inputs: Output) -> None:
        """Turn into another op, with the same name and the same readers."""
        self.op, self.inputs, self.controls, self.attributes = op, list(inputs), [], {}

    def __repr__(self) -> str:
        return f"node '{self.name}' ({self.op})"


@attrs.define(eq=False)
class Function:
    name: str
    arguments: list[Node]
    results: list[Output]
    effects: list[Node] = attrs.Factory(list)
    """Nodes to run even if no result depends on them."""

    @property
    def roots(self) -> list[Node]:
        return [*(x.node for x in self.results), *self.effects]


def reached(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All that `roots` lead to, through cycles too, in the order of the file."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for node in inputs(pending.pop()):
            if node not in found:
                found[node] = None
                pending.append(node)
    return sorted(found, key=lambda node: node.position)


def ordered(nodes: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`nodes` and all that they lead to, inputs first."""
    try:
        return hlo.post_order(nodes, inputs)
    except hloom.InvalidHloError as error:
        raise hloom.HloomError(f"the graph has a cycle that is no loop: {error}") from None


def behind_identities(x: Output) -> Output:
    passed = set()
    while x.node.op in IDENTITIES and x.node.inputs and x.node not in passed:
        passed.add(x.node)
        x = x.node.inputs[0]
    return x


def check_nesting(depth: int, what: str = "calls, loops and branches") -> None:
    if depth > _MAX_NESTING:
        raise hloom.HloomError(f"{what} nest more than {_MAX_NESTING} deep")
