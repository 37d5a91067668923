"""Recover a `tf.function`'s signature, which its GraphDef does not record, from names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from hloom_plugins.frontends.tensorflow.graph import Node

_RESULT = re.compile(r"Identity(?:_(\d{1,9}))?")
_NUMBER = re.compile(r"_(\d{1,9})(?=_|$)")


def is_as_traced(nodes: Iterable[Node]) -> bool:
    """Tracing marks the arguments. Freezing drops the marks, prunes, and shuffles the nodes."""
    return any("_user_specified_name" in x.attributes for x in nodes if x.op == "Placeholder")


def results(nodes: Sequence[Node]) -> list[Node]:
    """Tracing ends with an Identity for each result, numbered on from those in the function."""
    read = {x.node for node in nodes for x in node.inputs}
    matches = ((_RESULT.fullmatch(x.name), x) for x in nodes if x.op == "Identity")
    numbered = {int(match[1] or 0): node for match, node in matches if match}
    number, is_in_order = max(numbered, default=0), is_as_traced(nodes)
    found: list[Node] = []
    while (node := numbered.get(number - len(found))) and node not in read:
        if is_in_order and found and node.position != found[-1].position - 1:
            break
        found.append(node)
    return found[::-1]


def in_order_of_numbers(arguments: Sequence[Node]) -> list[Node] | None:
    """Sort arguments with names such as `args_0` and `args_1`. Other names tell no order."""
    if len({_NUMBER.sub("", x.name) for x in arguments}) > 1:
        return None
    return sorted(arguments, key=lambda x: [*map(int, _NUMBER.findall(x.name))])
