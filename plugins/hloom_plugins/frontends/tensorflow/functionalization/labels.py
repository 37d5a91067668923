"""Work out under which outcomes of which predicates each node runs."""

from __future__ import annotations

from collections.abc import Iterable

import hloom
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import IDENTITIES, Node, Output, check_nesting

SWITCHES = "Switch", "_SwitchN"

Label = frozenset[tuple[str, int]]
"""Predicates by name, each with the port that its Switches must take."""

_PREDICATE = "_predicate"


def predicate_of(switch: Node) -> Output:
    """The tensor that decides, seen through the nodes that only pass it on."""
    x = switch.inputs[1]
    while x.node.op in (*IDENTITIES, *SWITCHES) and x.node.inputs:
        x = x.node.inputs[0]
    return x


def predicate_name(switch: Node) -> str:
    """It is kept on the node, since one tensor may reach a branch through several arguments."""
    if _PREDICATE not in switch.attributes:
        name = protos.AttrValue(s=str(predicate_of(switch)).encode())
        switch.attributes = {**switch.attributes, _PREDICATE: name}
    return str(switch.attr(_PREDICATE))


class Labels:
    def __init__(self, order: Iterable[Node]) -> None:
        self.of_node: dict[Node, Label] = {}
        self._switches: dict[str, Node] = {}
        for node in order:
            if node.op in SWITCHES:
                self._switches.setdefault(predicate_name(node), node)
            if node.op == "Merge":  # Any one input is enough, and control inputs do not count.
                label = frozenset.intersection(*map(self.of_output, self.live_inputs(node)))
            else:
                controls = (self.of_node[x] for x in node.controls)
                label = frozenset().union(*map(self.of_output, node.inputs), *controls)
            check_nesting(len(label), "branches")
            self.of_node[node] = label

    def of_output(self, x: Output) -> Label:
        """Port -1 stands for a control edge."""
        label = self.of_node[x.node]
        is_chosen = x.node.op in SWITCHES and x.port >= 0
        return label | {(predicate_name(x.node), x.port)} if is_chosen else label

    def live_inputs(self, merge: Node) -> list[Output]:
        """Those that do not need one predicate to go two ways, or if all do, all."""
        if not merge.inputs:
            raise hloom.HloomError(f"{merge} has no inputs")
        labels = ((x, self.of_output(x)) for x in merge.inputs)
        return [x for x, label in labels if len(dict(label)) == len(label)] or merge.inputs

    def deciding_switch(self, merge: Node) -> Node | None:
        """A Switch on a predicate that all inputs depend on, or None if only one is ever live."""
        outcomes = [dict(self.of_output(x)) for x in self.live_inputs(merge)]
        if len(outcomes) == 1:
            return None
        shared = [name for name in sorted(outcomes[0]) if all(name in x for x in outcomes)]
        switches = [self._switches[name] for name in shared]
        for switch in switches:
            if not self.of_output(predicate_of(switch)):
                return switch
        raise hloom.HloomError(f"{merge} joins inputs that no Switch keeps apart")
