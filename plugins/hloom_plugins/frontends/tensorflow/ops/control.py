"""Calls, branches and loops. A branch or loop body unpacks a tuple and calls its function."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import hloom
from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.frontends.tensorflow.constants import Constants
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.graph import Output, behind_identities
from hloom_plugins.frontends.tensorflow.lowering import Scope, resources_among
from hloom_plugins.frontends.tensorflow.ops.elementwise import to_bool
from hloom_plugins.frontends.tensorflow.protos import Proto
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import (
    Opaque,
    Resource,
    Value,
    completed,
    described,
    is_blank,
    leaves,
    rebuilt,
    type_of,
)


class _Run:
    """A function's run inside a computation whose parameter holds `inputs`.

    These are its arguments, then the value of each resource among them. Those at the places in
    `fixed` are the same as outside, so they are constant if they are so there.
    """

    def __init__(
        self, op: Context, function: Proto, inputs: list[Value], fixed: Iterable[int]
    ) -> None:
        self._op, self._name = op, function.name
        self._parameter = hlo.parameter(0, hlo.tuple(*leaves(inputs)).shape, "state")
        self.inputs = _unpacked(inputs, self._parameter)
        pairs = [leaves([values[i] for i in fixed]) for values in (self.inputs, inputs)]
        scope = Scope(
            op.scope.program, Constants(op.scope.constants, dict(zip(*pairs, strict=True))), {}
        )
        resources = resources_among(inputs)
        self.results = op.call(function, scope.store(resources, self.inputs), scope)
        self.state = scope.state
        before = zip(resources, self.inputs[len(inputs) - len(resources) :], strict=True)
        self.changed = [x for x, old in before if self.state[x] != old]

    def outputs(self, resources: Iterable[Resource]) -> list[Value]:
        return [*self.results, *(self.state[x] for x in resources)]

    def computation(self, role: str, root: Instruction) -> hlo.Computation:
        self._op.sign([root])
        return hlo.Computation(f"{self._name}.{role}", root, [self._parameter])


def _unpacked(models: list[Value], packed: Instruction) -> list[Value]:
    parts = (hlo.get_tuple_element(packed, i) for i in range(len(packed.shape.elements)))
    return rebuilt(models, parts)


def _with_state(op: Context, arguments: Sequence[Value]) -> list[Value]:
    return [*arguments, *map(op.read, resources_among(arguments))]


def _require_alike(first: list[Value], second: list[Value], what: str) -> None:
    for number, (a, b) in enumerate(zip(first, second, strict=True)):
        if type_of(a) != type_of(b) and not (isinstance(a, Opaque) and isinstance(b, Opaque)):
            raise hloom.UnsupportedError(
                f"{what} must agree in shape, but value {number} is {described(a)} in one and "
                f"{described(b)} in the other"
            )


BUILT_IN.add(
    "PartitionedCall StatefulPartitionedCall",
    lambda op, *arguments: op.call(op.attr("f"), arguments),
    takes_any=True,
)


@BUILT_IN.lowers("If StatelessIf", takes_any=True)
def if_(op: Context, condition: Value, *arguments: Value) -> list[Value]:
    choice = to_bool(op, op.tensor(condition))
    functions = [op.attr("then_branch"), op.attr("else_branch")]
    if op.is_constant(choice):
        return op.call(functions[not op.int(choice)], arguments)
    return _branches(op, choice, functions, arguments)


@BUILT_IN.lowers("Case StatelessCase", takes_any=True)
def case(op: Context, index: Value, *arguments: Value) -> list[Value]:
    """An index that is out of range takes the last branch, as it does in HLO."""
    choice, functions = op.tensor(index), op.attr("branches")
    if op.is_constant(choice):
        number = op.int(choice)
        return op.call(functions[number if 0 <= number < len(functions) else -1], arguments)
    return _branches(op, choice, functions, arguments)


def _branches(
    op: Context, choice: Instruction, functions: list[Proto], arguments: Sequence[Value]
) -> list[Value]:
    inputs = _with_state(op, arguments)
    runs = [_Run(op, function, inputs, range(len(inputs))) for function in functions]
    changed = resources_among(x for run in runs for x in run.changed)
    outputs = [run.outputs(changed) for run in runs]
    models = [
        functools.reduce(completed, each, min(each, key=is_blank))
        for each in zip(*outputs, strict=True)
    ]
    computations = []
    for run, values in zip(runs, outputs, strict=True):
        values = [*map(completed, values, models)]
        _require_alike(models, values, "its branches")
        computations.append(run.computation("branch", hlo.tuple(*leaves(values))))
    packed = [hlo.tuple(*leaves(inputs))] * len(runs)
    result = hlo.make("conditional", choice, *packed, branch_computations=computations)
    return op.scope.store(changed, _unpacked(models, result))


@BUILT_IN.lowers("While StatelessWhile", takes_any=True)
def while_(op: Context, *arguments: Value) -> list[Value]:
    function = op.scope.program.schedules.by_name[op.attr("body").name].function
    pairs = enumerate(zip(function.arguments, function.results, strict=True))
    fixed = [i for i, (x, result) in pairs if behind_identities(result) == Output(x)]
    given = [x if i in fixed else op.dereferenced(x) for i, x in enumerate(arguments)]
    state, resources = _with_state(op, given), resources_among(given)
    while True:  # A list may learn the shape of its elements only inside the body.
        body = _Run(op, op.attr("body"), state, fixed)
        outputs = body.outputs(resources)
        if (known := [*map(completed, state, outputs)]) == state:
            break
        state = known
    following = [body.inputs[i] if i in fixed else x for i, x in enumerate(outputs)]
    following = [*map(completed, following, state)]
    _require_alike(state, following, "the inputs and results of its body")

    condition = _Run(op, op.attr("cond"), state, fixed)
    if condition.changed:
        raise hloom.UnsupportedError(f"its condition changes {described(condition.changed[0])}")
    loop = hlo.make(
        "while",
        hlo.tuple(*leaves(state)),
        condition=condition.computation("condition", to_bool(op, op.tensor(condition.results[0]))),
        body=body.computation("body", hlo.tuple(*leaves(following))),
    )
    results = _unpacked(state, loop)
    finals = dict(zip(resources, results[len(given) :], strict=True))
    op.scope.state.update({x: finals[x] for x in body.changed})
    return [x if i in fixed else results[i] for i, x in enumerate(given)]
