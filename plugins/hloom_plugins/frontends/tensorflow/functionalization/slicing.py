"""Copy part of a graph into a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import attrs

from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import Function, Node, Output, reached
from hloom_plugins.frontends.tensorflow.protos import Proto


def argument_for(x: Output) -> Node:
    return Node(f"{x.node.name}/arg{x.port}", "_Arg", position=-1)


def sliced(
    whole: Function,
    is_inside: Callable[[Node], bool],
    substitute: Callable[[Output], Output],
    adapt: Callable[[Node], Node] = attrs.evolve,
) -> Function:
    """Copy all inside that the roots of `whole` need, and `substitute` what it reads from outside.

    `adapt` copies one node. Control edges from outside are dropped.
    """
    twins: dict[Node, Node] = {}

    def copy(node: Node) -> Iterable[Node]:
        twins[node] = adapt(node)
        return filter(is_inside, twins[node].predecessors)

    def mapped(x: Output) -> Output:
        return Output(twins[x.node], x.port) if x.node in twins else substitute(x)

    reached(filter(is_inside, whole.roots), copy)
    for twin in twins.values():
        twin.inputs = [*map(mapped, twin.inputs)]
        twin.controls = [twins[node] for node in twin.controls if node in twins]
    effects = [twins[node] for node in whole.effects if node in twins]
    return Function(whole.name, whole.arguments, [*map(mapped, whole.results)], effects)


def naming(function: Function) -> Proto:
    """The value of an attribute that names a function."""
    return protos.AttrValue(func={"name": function.name})
