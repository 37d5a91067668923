"""Turn protos into nodes and functions, and find functions by name."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import hloom
from hloom_plugins.frontends.tensorflow.graph import Function, Node, Output
from hloom_plugins.frontends.tensorflow.protos import Proto
from hloom_plugins.frontends.tensorflow.table import Ops

_SYNONYMS = {
    **{f"Ref{op}": op for op in ("Enter", "Exit", "Merge", "NextIteration", "Switch")},
    "PlaceholderV2": "Placeholder",
}
_CONTROL_FLOW_OUTPUTS = {
    "Merge": ("output", "value_index"),
    "Switch": ("output_false", "output_true"),
}
_INPUT_COUNTS = {
    "Enter": 1,
    "Exit": 1,
    "LoopCond": 1,
    "NextIteration": 1,
    "Switch": 2,
    "_SwitchN": 2,
}


class Library:
    """The functions that functionalization made, in front of those that came with the graph."""

    def __init__(self, graph: Proto, ops: Ops) -> None:
        self.ops = ops
        self.local: dict[str, Function] = {}
        self._protos = {function.signature.name: function for function in graph.library.function}
        self._parsed: dict[str, Function] = {}
        self._numbers = itertools.count(1)

    def __contains__(self, name: str) -> bool:
        return name in self.local or name in self._protos

    def find(self, name: str) -> Function:
        if name in self.local:
            hloom.vlog(4, "Found function {} in the local library", name)
            return self.local[name]
        if name not in self._protos:
            raise hloom.HloomError(
                f"function '{name}' is not in the local library ({len(self.local)} generated "
                f"functions), and not in the graph's library ({len(self._protos)} functions)"
                + hloom.suggestion(name, self._protos)
            )
        hloom.vlog(4, "Found function {} in the graph's library", name)
        if name not in self._parsed:
            with hloom.located(f"function '{name}'"):
                self._parsed[name] = self._function(self._protos[name])
        return self._parsed[name]

    def add(self, function: Function) -> None:
        """Put a new function into the local library, under another name if need be."""
        stem = function.name
        while function.name in self:
            function.name = f"{stem}_{next(self._numbers)}"
        self.local[function.name] = function

    def callees(self, node: Node) -> list[str]:
        """The functions that a node runs, if its op is supported."""
        if node.op not in self.ops:
            return [node.op] if node.op in self else []
        values = (value for name, value in sorted(node.attributes.items()) if name[:1] != "_")
        return [f.name for value in values for f in (value.func, *value.list.func) if f.name]

    def output_names(self, op: str) -> Sequence[str]:
        """Empty if the op has only one name, for one output or a list of them."""
        if op in self.ops:
            return self.ops[op].outputs
        if op in self._protos:
            return [output.name for output in self._protos[op].signature.output_arg]
        return _CONTROL_FLOW_OUTPUTS.get(op, ())

    def nodes(self, node_defs: Sequence[Proto], arguments: Iterable[Node] = ()) -> dict[str, Node]:
        nodes = {node.name: node for node in arguments}
        for position, proto in enumerate(node_defs):
            if proto.name in nodes:
                raise hloom.HloomError(f"two nodes are named '{proto.name}'")
            op = _SYNONYMS.get(proto.op, proto.op)
            nodes[proto.name] = Node(proto.name, op, attributes=proto.attr, position=position)
        for proto in node_defs:
            with hloom.located(node := nodes[proto.name]):
                for text in proto.input:
                    if text.startswith("^"):
                        node.controls.append(self.output(nodes, text[1:]).node)
                    else:
                        node.inputs.append(self.output(nodes, text))
                if len(node.inputs) != (count := _INPUT_COUNTS.get(node.op, len(node.inputs))):
                    raise hloom.HloomError(f"it has {len(node.inputs)} inputs, not {count}")
        return nodes

    def output(self, nodes: Mapping[str, Node], text: str) -> Output:
        """Look up "node", "node:1", or as functions write it, "node:values:0"."""
        name, *parts = text.split(":")
        if name not in nodes:
            raise hloom.HloomError(f"there is no node '{name}'{hloom.suggestion(name, nodes)}")
        is_numbered = parts and parts[-1].isdecimal() and len(parts[-1]) < 10
        port = int(parts.pop()) if is_numbered else 0
        if parts and (names := self.output_names(nodes[name].op)):
            if parts[0] not in names:
                raise hloom.HloomError(f"{nodes[name]} has no output '{parts[0]}'")
            port += names.index(parts[0])
        elif parts and not is_numbered:
            raise hloom.HloomError(f"'{text}' names no tensor; write NODE or NODE:NUMBER")
        return Output(nodes[name], port)

    def _function(self, proto: Proto) -> Function:
        signature = proto.signature
        arguments = [Node(x.name, "_Arg", position=-1) for x in signature.input_arg]
        nodes = self.nodes(proto.node_def, arguments)
        for output in signature.output_arg:
            if output.name not in proto.ret:
                raise hloom.HloomError(f"nothing gives its result '{output.name}'")
        results = [self.output(nodes, proto.ret[x.name]) for x in signature.output_arg]
        effects = [self.output(nodes, name).node for name in sorted(proto.control_ret.values())]
        return Function(signature.name, arguments, results, effects)
