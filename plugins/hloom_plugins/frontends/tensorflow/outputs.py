"""Find the tensors that the program returns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import hloom
from hloom_plugins.frontends.tensorflow import tracing
from hloom_plugins.frontends.tensorflow.graph import VARIABLES, Function, Node, Output
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.validation import listed

_WITHOUT_VALUE = "NoOp", "Assert", "PrintV2"
_LEFTOVERS = "Const", "Placeholder", "Switch", "VarIsInitializedOp", *VARIABLES, *_WITHOUT_VALUE


def main_function(
    name: str,
    nodes: Mapping[str, Node],
    wanted: list[str],
    library: Library,
) -> Function:
    """The graph as a function. A wanted node that has no value, such as a training step, is run."""
    main = Function(name, [], [])
    for text in wanted or _plain_outputs(list(nodes.values()), library):
        with hloom.located(f"output '{text}'"):
            x = library.output(nodes, text.removeprefix("^"))
        if text.startswith("^") or _has_no_value(x.node):
            main.effects.append(x.node)
        else:
            main.results.append(x)
    return main


def _has_no_value(node: Node) -> bool:
    updates = "ResourceApply", "ResourceScatter", "ResourceStridedSliceAssign"
    is_write = node.op.startswith(updates) or re.fullmatch(r"Assign\w*VariableOp", node.op)
    is_empty_call = node.op.endswith("PartitionedCall") and node.attr("Tout", None) == []
    return node.op in _WITHOUT_VALUE or bool(is_write) or is_empty_call


def traced_results(nodes: Sequence[Node]) -> list[Node]:
    """The results of the `tf.function` that the graph came from, if it did."""
    results = tracing.results(nodes)
    known = set(results)
    # Only a graph that is as it was traced still holds dead code.
    is_traced = tracing.is_as_traced(nodes) or all(
        x in known or x.op == "Exit" for x in _values(_ends(nodes))
    )
    return results if is_traced else []


def _ends(nodes: Sequence[Node]) -> list[Node]:
    needed = {x for node in nodes for x in node.predecessors}
    return [node for node in nodes if node not in needed]


def _values(ends: list[Node]) -> list[Node]:
    return [node for node in ends if not _is_leftover(node)]


def _plain_outputs(nodes: Sequence[Node], library: Library) -> list[str]:
    if results := traced_results(nodes):
        return [node.name for node in results]
    values = _values(ends := _ends(nodes))
    # A loop has an Exit for each variable, and most go unused.
    values = [node for node in values if node.op != "Exit"] or values
    has_steps = any(node.op in VARIABLES for node in nodes) and len(values) > 1
    if not values or has_steps:
        raise hloom.HloomError(
            f"the graph does not make its outputs plain; nothing reads "
            f"{listed([node.name for node in values or ends]) or 'none of its nodes'}. "
            "Name them as in outputs=['y'], or on the command line --tf_outputs=y"
        )
    return [str(Output(node, port)) for node in values for port in range(_count(node, library))]


def _is_leftover(node: Node) -> bool:
    source = (
        node.inputs[0].node if node.op in ("Identity", "ReadVariableOp") and node.inputs else None
    )
    is_unused_copy = source is not None and source.op in ("Switch", *VARIABLES)
    return node.op in _LEFTOVERS or is_unused_copy or _has_no_value(node)


def _count(node: Node, library: Library) -> int:
    """How many outputs of a node are results."""
    if node.op == "Merge" or node.op.startswith("FusedBatchNorm"):
        return 1
    types = node.attr("Tout", node.attr("T", None))
    count: int = node.attr("num_split", node.attr("num", len(library.output_names(node.op)) or 1))
    return len(types) if isinstance(types, list) else count
