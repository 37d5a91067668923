"""The steps from a GraphDef file to an HLO module."""

from __future__ import annotations

import json
from pathlib import Path

import hloom
import hloom_plugins.frontends.tensorflow.ops  # noqa: F401  (Fills the table.)
from hloom import hlo
from hloom_plugins.frontends.tensorflow import declarations, protos
from hloom_plugins.frontends.tensorflow import inputs as feeding
from hloom_plugins.frontends.tensorflow.constants import Constants
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.dump import Dumper
from hloom_plugins.frontends.tensorflow.functionalization import functionalize
from hloom_plugins.frontends.tensorflow.graph import Node
from hloom_plugins.frontends.tensorflow.library import Library
from hloom_plugins.frontends.tensorflow.lowering import Program, Scope, pick
from hloom_plugins.frontends.tensorflow.outputs import main_function
from hloom_plugins.frontends.tensorflow.table import BUILT_IN, Ops
from hloom_plugins.frontends.tensorflow.validation import Schedules
from hloom_plugins.frontends.tensorflow.values import Resource, Value


def translate(
    path: Path,
    flags: hloom.Flags,
    hooks: hloom.Hooks,
    inputs: object,
    outputs: object,
    constants: object,
) -> hlo.Module:
    graph = protos.read_graph(path)
    ops = Ops(BUILT_IN)
    hooks.hloom_add_tensorflow_ops(ops=ops)
    with hloom.located(path):
        library = Library(graph, ops)
        dumper = Dumper(flags, path.stem, graph, library)
        dumper.before()
        nodes = library.nodes(graph.node)
        feeding.join_shared_variables(nodes.values())
        wanted = feeding.names_in("outputs", outputs)
        main = main_function(path.stem, nodes, wanted, library)
        feeds = feeding.Feeds(nodes, main, library, inputs, constants)
        functionalize(main, library)
        dumper.after(main)
        return _module(feeds, Schedules(main, library), library)


def _module(feeds: feeding.Feeds, schedules: Schedules, library: Library) -> hlo.Module:
    main = schedules.main.function
    scope = Scope(Program(library.ops, schedules), Constants(), {})
    given: dict[Node, Value] = {}
    parameters: list[hlo.Instruction] = []
    for node, value in feeds.constants.items():
        with hloom.located(f"constant '{node.name}'"):
            given[node] = _bind(scope, node, declarations.constant_value(node, value))
    for node, request in feeds.parameters(schedules.main.nodes).items():
        with hloom.located(f"input '{node.name}'"):
            shape = declarations.parameter_shape(node, request, schedules, library)
            parameters.append(hlo.parameter(len(parameters), shape, node.name))
        given[node] = _bind(scope, node, parameters[-1])
    variables = {x: scope.state[x] for x in given.values() if isinstance(x, Resource)}

    values = scope.run(schedules.main, given, {})
    results = []
    for x in main.results:
        with hloom.located(f"output '{x}'"):
            value = pick(values, x)
            value = scope.state[value] if isinstance(value, Resource) else value
            results.append(Context(scope, x.node, {}).tensor(value))
    updates = {
        variable.name: value
        for variable, first in variables.items()
        if isinstance(value := scope.state[variable], hlo.Instruction) and value is not first
    }
    is_single = len(results) == 1 and not updates
    root = results[0] if is_single else hlo.tuple(*results, *updates.values())
    names = {"tf_outputs": ",".join(map(str, main.results)), "tf_updates": ",".join(updates)}
    hloom.vlog(1, "{} takes {} and returns {}", main.name, [x.name for x in parameters], names)
    text = ",".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in names.items()
    )
    entry = hlo.Computation("main", root, parameters)
    return hlo.Module(main.name, entry, attrs={"frontend_attributes": f"{{{text}}}"})


def _bind(scope: Scope, node: Node, value: hlo.Instruction) -> Value:
    """What an input node yields: the value itself, or a handle to a variable that holds it."""
    value.metadata = hlo.Metadata.of(op_type=node.op, op_name=node.name)
    if not declarations.is_variable(node):
        return value
    variable = Resource(node.name, is_reference=node.op in ("VariableV2", "Variable"))
    scope.state[variable] = value
    return variable
