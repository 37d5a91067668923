"""Lower the nodes of a function to HLO, and compile each called function once per signature."""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import hloom
from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.frontends.tensorflow.constants import Constants
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.graph import VARIABLES, Node, Output
from hloom_plugins.frontends.tensorflow.protos import Proto
from hloom_plugins.frontends.tensorflow.table import Lowering, Ops
from hloom_plugins.frontends.tensorflow.validation import Schedule, Schedules
from hloom_plugins.frontends.tensorflow.values import (
    Resource,
    Value,
    described,
    leaves,
    rebuilt,
    type_of,
)

_MISFITS = ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError
"""What a lowering raises on inputs or attributes that its op does not allow."""


class _Compiled(NamedTuple):
    computation: hlo.Computation
    constants: Mapping[int, bytes]
    """The values, by parameter number, that it was compiled for."""
    resources: list[Resource]
    outputs: list[Value]
    """The function's results, then the final value of each resource."""


class Program:
    """What all the scopes of one graph share."""

    def __init__(self, ops: Ops, schedules: Schedules) -> None:
        self.ops, self.schedules = ops, schedules
        self.compiled: dict[Hashable, list[_Compiled]] = defaultdict(list)


class Scope:
    """One computation while it is being built."""

    def __init__(
        self, program: Program, constants: Constants, state: dict[Resource, Value]
    ) -> None:
        self.program, self.constants, self.state = program, constants, state

    def run(
        self, schedule: Schedule, given: Mapping[Node, Value], attributes: Mapping[str, Proto]
    ) -> dict[Node, Sequence[Value]]:
        """Return the outputs of each node. `attributes` fill the function's attribute slots."""
        outputs: dict[Node, Sequence[Value]] = {node: [value] for node, value in given.items()}
        for node in schedule.nodes:
            if node not in outputs:
                with hloom.located(node):
                    outputs[node] = self._lower(Context(self, node, attributes), outputs)
        return outputs

    def _lower(self, op: Context, outputs: Mapping[Node, Sequence[Value]]) -> Sequence[Value]:
        if op.type in ("Placeholder", "_Arg", *VARIABLES):
            raise hloom.UnsupportedError("only the main graph may have inputs and variables")
        lowering = self.program.ops.get(op.type, _CALL_BY_NAME)
        inputs = [] if lowering.ignores_inputs else [pick(outputs, x) for x in op.node.inputs]
        if not lowering.takes_any:
            inputs = [*map(op.tensor, inputs)]
        if problem := _arity_problem(lowering.lower, len(inputs)):
            raise hloom.HloomError(f"it cannot take {len(inputs)} inputs: {problem}")
        try:
            result = lowering.lower(op, *inputs)
        except _MISFITS as error:
            shapes = ", ".join(map(described, inputs))
            message = f"cannot lower it for ({shapes}): {type(error).__name__}: {error}"
            raise hloom.HloomError(message) from error
        results = list(result) if isinstance(result, list | tuple) else [result]
        written = (self.state[x] for x in inputs if isinstance(x, Resource))
        op.sign(leaves([*results, *written]))
        return results

    def call(
        self, name: str, arguments: Sequence[Value], attributes: Mapping[str, Proto]
    ) -> list[Value]:
        """Call a function. Resources go in as values, and come back as further results."""
        resources = resources_among(arguments)
        inputs = [*arguments, *(self.state[x] for x in resources)]
        operands = leaves(inputs)
        types = (
            (resources.index(x), x.is_reference) if isinstance(x, Resource) else type_of(x)
            for x in inputs
        )
        slots = (
            (key, value.SerializeToString(deterministic=True))
            for key, value in sorted(attributes.items())
            if key[:1] != "_"
        )
        candidates = self.program.compiled[name, *slots, *types]
        compiled = next((each for each in candidates if self._suits(each, operands)), None)
        if compiled is None:
            hloom.vlog(2, "Compiling function {} for {}", name, [*map(described, arguments)])
            with hloom.located(f"function '{name}'"):
                compiled = self._compile(name, inputs, resources, attributes)
            candidates.append(compiled)

        call = hlo.call(compiled.computation, *operands)
        parts = (
            operands[x.attr("number")]
            if x.opcode == "parameter"
            else hlo.get_tuple_element(call, i)
            for i, x in enumerate(compiled.computation.root.operands)
        )
        ours = dict(zip(compiled.resources, resources, strict=True))
        outputs = [
            ours[x] if isinstance(x, Resource) else x for x in rebuilt(compiled.outputs, parts)
        ]
        return self.store(resources, outputs)

    def store(self, resources: Sequence[Resource], values: list[Value]) -> list[Value]:
        """Take the resources' new values from the end of `values`, and return the rest."""
        count = len(values) - len(resources)
        self.state.update(zip(resources, values[count:], strict=True))
        return values[:count]

    def _suits(self, compiled: _Compiled, operands: Sequence[Instruction]) -> bool:
        return all(
            not self.constants.obstacle(operands[number])
            and self.constants.value(operands[number]).tobytes() == value
            for number, value in compiled.constants.items()
        )

    def _compile(
        self,
        name: str,
        inputs: list[Value],
        resources: list[Resource],
        attributes: Mapping[str, Proto],
    ) -> _Compiled:
        schedule, operands = self.program.schedules.by_name[name], leaves(inputs)
        function = schedule.function
        parameters = [hlo.parameter(number, x.shape) for number, x in enumerate(operands)]
        links = dict(zip(parameters, operands, strict=True))
        inner = Scope(self.program, Constants(self.constants, links), {})
        arguments = inner.store(resources, rebuilt(inputs, parameters))
        if len(arguments) != len(function.arguments):
            count = len(function.arguments)
            raise hloom.HloomError(f"it takes {count} arguments, but gets {len(arguments)}")
        values = inner.run(
            schedule, dict(zip(function.arguments, arguments, strict=True)), attributes
        )
        results = [pick(values, x) for x in function.results]
        for result in results:
            if isinstance(result, Resource) and result not in resources:
                raise hloom.UnsupportedError(f"it creates and returns {described(result)}")
        outputs = [*results, *(inner.state[x] for x in resources)]
        borrowed = {x.attr("number"): v.tobytes() for x, v in inner.constants.borrowed.items()}
        computation = hlo.Computation(name, hlo.tuple(*leaves(outputs)), parameters)
        return _Compiled(computation, borrowed, resources, outputs)


def resources_among(values: Iterable[Value]) -> list[Resource]:
    return list(dict.fromkeys(x for x in values if isinstance(x, Resource)))


def pick(outputs: Mapping[Node, Sequence[Value]], x: Output) -> Value:
    if x.port >= len(outputs[x.node]):
        raise hloom.HloomError(f"{x.node} has no output {x.port}")
    return outputs[x.node][x.port]


@functools.cache
def _arity_problem(lower: Callable[..., Any], count: int) -> str:
    try:
        inspect.signature(lower).bind(*range(count + 1))
    except TypeError as error:
        return str(error)
    return ""


def _call_by_name(op: Context, *arguments: Value) -> list[Value]:
    return op.scope.call(op.type, arguments, op.filled(op.node.attributes))


_CALL_BY_NAME = Lowering(_call_by_name, (), stateful=False, takes_any=True, ignores_inputs=False)
