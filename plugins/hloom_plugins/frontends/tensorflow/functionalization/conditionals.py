"""Turn Switch and Merge nodes into If nodes, or Case nodes where a Switch has many ports.

Only the outermost conditionals of a function are converted. The rest move into its branches, which
are functions that get their own turn.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import attrs

import hloom
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.functionalization import slicing
from hloom_plugins.frontends.tensorflow.functionalization.labels import (
    SWITCHES,
    Labels,
    predicate_name,
    predicate_of,
)
from hloom_plugins.frontends.tensorflow.graph import Function, Node, Output, ordered, reached
from hloom_plugins.frontends.tensorflow.library import Library


def convert_conditionals(function: Function, library: Library) -> bool:
    """Return whether there were any. The function must have no loop frames left."""
    nodes = reached(function.roots, lambda node: node.predecessors)
    if not any(node.op in (*SWITCHES, "Merge") for node in nodes):
        return False
    nodes += _split_off_indices(function, nodes)
    order = ordered(nodes, lambda node: node.predecessors)
    labels = Labels(order)
    for x in *function.results, *(Output(node, -1) for node in function.effects):
        if label := labels.of_output(x):
            raise hloom.HloomError(
                f"{x.node} runs only for one value of '{min(label)[0]}', and no Merge follows it"
            )
    owners: dict[Node, _Conditional] = {}
    for switch, merges in list(_groups(order, labels)):
        _Conditional(switch, merges, labels, library, owners).convert()
    return True


def _split_off_indices(function: Function, nodes: list[Node]) -> list[Node]:
    """A Merge also tells which input was live. Give that output to a Merge of constants."""
    added: dict[Node, Node] = {}
    for reads in function.results, *(node.inputs for node in nodes):
        for i, (merge, port) in enumerate(reads):
            if merge.op == "Merge" and port == 1:
                if merge not in added:
                    numbers = [Output(_number(merge, k)) for k in range(len(merge.inputs))]
                    added[merge] = Node(f"{merge.name}/index", "Merge", numbers)
                reads[i] = Output(added[merge])
    return list(added.values())


def _number(merge: Node, number: int) -> Node:
    pivot = Node(f"{merge.name}/input_{number}", "Identity", [merge.inputs[number]])
    value = protos.AttrValue(tensor={"dtype": "DT_INT32", "int_val": [number]})
    return Node(f"{merge.name}/index_{number}", "Const", [], [pivot], {"value": value})


def _groups(order: list[Node], labels: Labels) -> Iterator[tuple[Node, list[Node]]]:
    """Yield the Merges of each conditional, with one of its Switches.

    Merges that share work belong together. A group waits until all its inputs could be computed.
    If nothing else can run then, one of its Merges depends on another, and it goes in parts.
    """
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for source in node.predecessors:
            users[source].append(node)
    outermost = [node for node in order if node.op == "Merge" and not labels.of_node[node]]

    def neighbours(node: Node) -> list[Node]:
        sources = [x for x in node.predecessors if labels.of_node[x]]
        return sources + (users[node] if labels.of_node[node] else [])

    work: dict[Node, Node] = {}
    for merge in outermost:
        if merge not in work:
            work |= dict.fromkeys(reached([merge], neighbours), merge)
    keys = {merge: (work[merge], labels.deciding_switch(merge)) for merge in outermost}
    absent = Counter(keys.values())
    waits = {node: len(node.predecessors) for node in order}
    held: dict[tuple[Node, Node | None], list[Node]] = {}
    ready = [node for node in order if not waits[node]]
    while ready or held:
        if not ready:
            key = next(iter(held))
        elif (node := ready.pop()) in keys:
            held.setdefault(key := keys[node], []).append(node)
            absent[key] -= 1
            if absent[key]:
                continue
        else:
            ready += _released([node], users, waits)
            continue
        merges = held.pop(key)
        ready += _released(merges, users, waits)
        if key[1] is not None:
            yield key[1], merges
    for merge, (_, switch) in keys.items():
        if switch is None:
            merge.op, merge.inputs = "Identity", labels.live_inputs(merge)


def _released(
    done: list[Node], users: dict[Node, list[Node]], waits: dict[Node, int]
) -> list[Node]:
    released = []
    for user in (user for node in done for user in users[node]):
        waits[user] -= 1
        if not waits[user]:
            released.append(user)
    return released


@attrs.define
class _Conditional:
    switch: Node
    merges: list[Node]
    labels: Labels
    library: Library
    owners: dict[Node, _Conditional]
    """Which conditional took each node that changes a variable. It must not run twice."""
    arguments: dict[Output, Node] = attrs.Factory(dict)
    controls: dict[Node, None] = attrs.Factory(dict)

    def convert(self) -> None:
        first = self.merges[0]
        if self.switch.op == "Switch":
            op, branches = "If", [self._branch(0, "else"), self._branch(1, "then")]
            names = "else_branch", "then_branch"
            attributes = dict(zip(names, map(slicing.naming, branches), strict=True))
        else:
            ports = range(self.switch.attr("num_outs"))
            op, branches = "Case", [self._branch(port, f"branch_{port}") for port in ports]
            functions = [slicing.naming(branch).func for branch in branches]
            attributes = {"branches": protos.AttrValue(list={"func": functions})}
        for branch in branches:
            branch.arguments = list(self.arguments.values())
        inputs = [predicate_of(self.switch), *self.arguments]
        controls = list(self.controls)
        node = Node(f"{first.name}/{op}", op, inputs, controls, attributes, first.position)
        for port, merge in enumerate(self.merges):
            merge.become("Identity", Output(node, port))

    def _branch(self, port: int, role: str) -> Function:
        predicate, merges, labels = predicate_name(self.switch), set(self.merges), self.labels

        def is_live(x: Output) -> bool:
            label = labels.of_output(x)
            return all(p != predicate or taken == port for p, taken in label)

        def is_inside(node: Node) -> bool:
            return node in merges or node.op in SWITCHES or bool(labels.of_node[node])

        def adapt(node: Node) -> Node:
            self._note(node, (x for x in node.controls if not is_inside(x)))
            twin = attrs.evolve(node)
            if node.op == "Merge":
                twin.inputs = [*filter(is_live, labels.live_inputs(node))]
                twin.controls = [x for x in node.controls if is_live(Output(x, -1))]
                if not twin.inputs:
                    raise hloom.HloomError(f"{node} gets no input if '{predicate}' is {port}")
            elif node.op in SWITCHES and predicate_name(node) == predicate:
                twin.op, twin.inputs, twin.attributes = "_Taken", node.inputs[:1], {}
            if twin.op == "Merge" and len(twin.inputs) == 1:
                twin.op, twin.attributes = "Identity", {}
            return twin

        def substitute(x: Output) -> Output:
            return Output(self.arguments.setdefault(x, slicing.argument_for(x)))

        whole = Function(f"{self.merges[0].name}/{role}", [], [*map(Output, self.merges)])
        branch = slicing.sliced(whole, is_inside, substitute, adapt)
        _bypass_taken_switches(branch)
        self.library.add(branch)
        return branch

    def _note(self, node: Node, outside_controls: Iterable[Node]) -> None:
        self.controls.update(dict.fromkeys(outside_controls))
        lowering = self.library.ops.get(node.op)
        if lowering and lowering.stateful and self.owners.setdefault(node, self) is not self:
            raise hloom.HloomError(f"{node} changes a variable for two conditionals at once")


def _bypass_taken_switches(branch: Function) -> None:
    """Each Switch on the branch's own predicate has one live port, which becomes an Identity."""
    nodes = reached(branch.roots, lambda node: node.predecessors)
    taken = {node for node in nodes if node.op == "_Taken"}
    for node in nodes:
        node.inputs = [Output(x.node) if x.node in taken else x for x in node.inputs]
    for node in taken:
        node.op = "RefIdentity"  # Unlike Identity, it passes an old-style variable on unread.
