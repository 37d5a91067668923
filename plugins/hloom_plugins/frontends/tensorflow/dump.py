"""Write a graph and its functions as a text GraphDef."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import hloom
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import Function, Node, Output, reached
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.protos import Proto

_LARGE_BYTES = 256


class Dumper:
    def __init__(self, flags: hloom.Flags, name: str, graph: Proto, library: Library) -> None:
        self._folder, self._name = flags.tf_dump_graph_to, name
        self._keeps_constants = getattr(flags, "xla_dump_large_constants", False)
        self._graph, self._library = graph, library

    def before(self) -> None:
        if self._folder:
            graph = protos.GraphDef()
            graph.CopyFrom(self._graph)
            self._write("before", graph)

    def after(self, main: Function) -> None:
        if not self._folder:
            return
        graph = protos.GraphDef(versions=self._graph.versions)
        _add_nodes(graph.node, main, str)
        for function in self._library.local.values():
            self._add_function(graph.library.function.add(), function)
        for proto in self._graph.library.function:
            if proto.signature.name not in self._library.local:
                graph.library.function.append(proto)
        self._write("after", graph)

    def _add_function(self, proto: Proto, function: Function) -> None:
        def reference(x: Output) -> str:
            if x.node.op == "_Arg":
                return x.node.name
            names = self._library.output_names(x.node.op)
            output = f"{names[x.port]}:0" if x.port < len(names) else f"output:{x.port}"
            return f"{x.node.name}:{output}"

        proto.signature.name = function.name
        for argument in function.arguments:
            proto.signature.input_arg.add(name=argument.name)
        for number, x in enumerate(function.results):
            proto.ret[proto.signature.output_arg.add(name=f"result_{number}").name] = reference(x)
        proto.control_ret.update({node.name: node.name for node in function.effects})
        _add_nodes(proto.node_def, function, reference)

    def _write(self, stage: str, graph: Proto) -> None:
        inner = (node for function in graph.library.function for node in function.node_def)
        for node in () if self._keeps_constants else (*graph.node, *inner):
            if "value" in node.attr and node.attr["value"].tensor.ByteSize() > _LARGE_BYTES:
                tensor = node.attr["value"].tensor
                for field, _ in tensor.ListFields():
                    if field.name.endswith("_val"):
                        tensor.ClearField(field.name)
                tensor.tensor_content = protos.LEFT_OUT
        folder = Path(self._folder).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise hloom.HloomError(f"cannot make the folder {folder}: {error.strerror}") from None
        path = folder / f"hloom_graph.{self._name[:80]}.{stage}_functionalization.pbtxt"
        with hloom.write_whole(path) as file:
            file.write(protos.text_format.MessageToString(graph).encode())
        hloom.vlog(2, "Dumped {}", path)


def _add_nodes(node_defs: Proto, function: Function, reference: Callable[[Output], str]) -> None:
    node: Node
    for node in reached(function.roots, lambda node: node.predecessors):
        if node.op != "_Arg":
            inputs = [*map(reference, node.inputs), *(f"^{x.name}" for x in node.controls)]
            node_defs.add(name=node.name, op=node.op, input=inputs, attr=dict(node.attributes))
