"""Turn each frame of Enter, Merge, Switch, NextIteration and Exit nodes into a While.

A loop variable goes round as Enter → Merge → Switch → body → NextIteration → Merge, and leaves by
the Switch's other port through an Exit. A constant Enter feeds the body directly.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import attrs

import hloom
from hloom_plugins.frontends.tensorflow.functionalization import slicing
from hloom_plugins.frontends.tensorflow.graph import (
    Function,
    Node,
    Output,
    behind_identities,
    check_nesting,
    ordered,
    reached,
)
from hloom_plugins.frontends.tensorflow.library import Library

Frame = tuple[str, ...]
"""The names of the loops that a node lies in, outermost first."""

_LOOP_OPS = "Enter", "Exit", "LoopCond", "NextIteration"


def convert_loops(function: Function, library: Library) -> bool:
    """Convert loops from the innermost outwards. Return whether there were any."""
    nodes = reached(function.roots, lambda node: node.predecessors)
    frames = _frames(ordered(nodes, _forward_edges))
    members: dict[Frame, list[Node]] = defaultdict(list)
    for node in nodes:
        members[frames[node]].append(node)
    for node in members.pop((), ()):
        if node.op in _LOOP_OPS:
            raise hloom.HloomError(f"{node} lies in no loop: no Enter comes before it")
    for node in function.roots:
        if frame := _frame_after(node, frames):
            raise hloom.HloomError(f"{node} lies inside loop '{frame[-1]}', so it is no output")
    for frame in sorted(members, key=len, reverse=True):
        with hloom.located(f"loop '{frame[-1]}'"):
            _Loop(frame[-1], members[frame]).convert(library)
    return bool(members)


def _forward_edges(node: Node) -> list[Node]:
    return [x for x in node.predecessors if node.op != "Merge" or x.op != "NextIteration"]


def _frame_after(node: Node, frames: dict[Node, Frame]) -> Frame:
    return frames[node][:-1] if node.op == "Exit" else frames[node]


def _frames(order: Iterable[Node]) -> dict[Node, Frame]:
    """Enters and Exits count as inside their loop."""
    frames: dict[Node, Frame] = {}
    for node in order:
        sources = {_frame_after(x, frames): x for x in _forward_edges(node)}
        if len(sources) > 1:
            first, second, *_ = sources.values()
            raise hloom.HloomError(
                f"{node} reads '{first.name}' and '{second.name}', which lie in different loop "
                "frames; only Enter and Exit may cross from one to another"
            )
        frame = next(iter(sources), ())
        if node.op == "Enter":
            with hloom.located(node):
                frame = (*frame, str(node.attr("frame_name")))
        check_nesting(len(frame), "loops")
        frames[node] = frame
    return frames


@attrs.frozen
class _Variable:
    merge: Node
    enter: Node
    next_iteration: Node


class _Loop:
    def __init__(self, name: str, nodes: list[Node]) -> None:
        self._name, self._members = name, set(nodes)
        self._by_op: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            self._by_op[node.op].append(node)
        if (count := len(self._by_op["LoopCond"])) != 1:
            raise hloom.HloomError(f"it needs one LoopCond that drives a Switch, but has {count}")
        (self._condition,) = self._by_op["LoopCond"]
        self._variables = [*filter(None, map(self._variable, self._by_op["Merge"]))]
        self._invariants = [x for x in self._by_op["Enter"] if x.attr("is_constant", False)]
        self._sources = [*(variable.merge for variable in self._variables), *self._invariants]
        # The place in the loop's state of each node at the edge of the body or the condition.
        self._slots = {node: slot for slot, node in enumerate(self._sources)}
        for switch in self._by_op["Switch"]:
            data, predicate = map(behind_identities, switch.inputs)
            if predicate.node is self._condition:
                if data.node not in self._slots:
                    raise hloom.HloomError(f"{switch} must read a loop variable's Merge")
                self._slots[switch] = self._slots[data.node]

    def _variable(self, merge: Node) -> _Variable | None:
        sources = {x.node.op: x.node for x in merge.inputs}
        if not sources.keys() & {"Enter", "NextIteration"}:
            return None
        is_whole = len(merge.inputs) == 2 and sources.keys() == {"Enter", "NextIteration"}
        if not is_whole or sources["NextIteration"] not in self._members:
            raise hloom.HloomError(f"{merge} must join one Enter and one NextIteration of the loop")
        return _Variable(merge, sources["Enter"], sources["NextIteration"])

    def convert(self, library: Library) -> None:
        ends = [variable.next_iteration for variable in self._variables]
        unchanged = [Output(enter) for enter in self._invariants]
        condition = self._function("cond", [self._condition], [], library)
        body = self._function("body", ends, unchanged, library)
        enters = [*(variable.enter for variable in self._variables), *self._invariants]
        loop = Node(
            f"{self._name}/While",
            "While",
            [enter.inputs[0] for enter in enters],
            [node for enter in enters for node in enter.controls],
            {"cond": slicing.naming(condition), "body": slicing.naming(body)},
            self._condition.position,
        )
        for node in self._by_op["Exit"]:
            source = behind_identities(node.inputs[0])
            if source.node.op != "Switch" or source.port or source.node not in self._slots:
                raise hloom.HloomError(f"{node} must read output 0 of a loop variable's Switch")
            node.become("Identity", Output(loop, self._slots[source.node]))

    def _function(
        self, role: str, ends: list[Node], unchanged: list[Output], library: Library
    ) -> Function:
        arguments = [slicing.argument_for(Output(node)) for node in self._sources]

        def is_inside(node: Node) -> bool:
            return node not in self._slots and node.op not in _LOOP_OPS

        def substitute(x: Output) -> Output:
            is_switch = x.node.op == "Switch"
            if x.node not in self._slots or x.port != is_switch or (is_switch and role == "cond"):
                raise hloom.HloomError(f"its {role} may not read output {x.port} of {x.node}")
            return Output(arguments[self._slots[x.node]])

        results = [*(end.inputs[0] for end in ends), *unchanged]
        effects = [node for end in ends for node in end.controls]
        whole = Function(f"{self._name}/{role}", arguments, results, effects)
        library.add(function := slicing.sliced(whole, is_inside, substitute))
        return function
