"""Variables. A write replaces the value that later reads see."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import as_coordinates, require, scattered
from hloom_plugins.frontends.tensorflow.ops.gathering import (
    COMBINERS,
    combiner_of,
    gather,
    gather_nd,
)
from hloom_plugins.frontends.tensorflow.ops.slicing import strided_update
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import Value, described, type_of

Update = Callable[..., Instruction]


def _reading(lower: Callable[..., Instruction]) -> Callable[..., Instruction]:
    return lambda op, variable, *xs: lower(op, op.tensor(op.read(variable)), *map(op.tensor, xs))


def _assign(op: Context, variable: Value, value: Instruction) -> None:
    old = op.read(variable)
    is_alike = type_of(old) == type_of(value)
    require(is_alike, f"{described(variable)} holds {described(old)}, not {described(value)}")
    op.write(variable, value)


def _updates(names: str) -> Callable[[Update], Update]:
    """Lower ops by `update(op, old value, *other inputs)`. An old-style one yields its variable."""

    def register(update: Update) -> Update:
        def lower(op: Context, variable: Value, *inputs: Value) -> list[Value]:
            _assign(op, variable, _reading(update)(op, variable, *inputs))
            return [variable]

        BUILT_IN.add(names, lower, stateful=True, takes_any=True)
        return update

    return register


_READS: dict[str, Callable[..., Instruction]] = {
    "ReadVariableOp": lambda op, x: x,
    "ResourceGather": gather,
    "ResourceGatherNd": gather_nd,
    "VariableShape": lambda op, x: hlo.constant(x.shape.dims, op.dtype("out_type", DType.S32)),
    "VarIsInitializedOp IsVariableInitialized": lambda op, x: hlo.constant(True),
}
for _names, _lower in _READS.items():
    BUILT_IN.add(_names, _reading(_lower), takes_any=True)

BUILT_IN.add("DisableCopyOnRead", lambda op: [], ignores_inputs=True)
_updates("AssignVariableOp Assign")(lambda op, old, new: new)
_updates("AssignAddVariableOp AssignAdd")(lambda op, old, x: hlo.add(old, x))
_updates("AssignSubVariableOp AssignSub")(lambda op, old, x: hlo.subtract(old, x))
_updates("ResourceStridedSliceAssign StridedSliceAssign")(strided_update)


def _scatters(stem: str, words: Iterable[str]) -> str:
    return " ".join(f"{kind}{stem}{word}" for kind in ("Resource", "") for word in words)


@_updates(_scatters("Scatter", COMBINERS))
def scatter(
    op: Context, old: Instruction, indices: Instruction, updates: Instruction
) -> Instruction:
    return scattered(old, as_coordinates(indices), updates, combiner_of(op))


@_updates(_scatters("ScatterNd", ("Add", "Max", "Min", "Sub", "Update")))
def scatter_nd(
    op: Context, old: Instruction, indices: Instruction, updates: Instruction
) -> Instruction:
    return scattered(old, indices, updates, combiner_of(op))


def _optimizer(name: str, count: int) -> Callable[[Callable[..., list[Term]]], None]:
    """Lower a step by `step(op, *inputs)`, which returns new values for the first `count`."""

    def register(step: Callable[..., list[Term]]) -> None:
        def lower(op: Context, *inputs: Value) -> list[Value]:
            values = *map(op.read, inputs[:count]), *inputs[count:]
            news = step(op, *(Term(op.tensor(x)) for x in values))
            for variable, new in zip(inputs[:count], news, strict=True):
                _assign(op, variable, new.inst)
            return [inputs[0]]

        BUILT_IN.add(f"Apply{name} ResourceApply{name}", lower, stateful=True, takes_any=True)

    return register


@_optimizer("GradientDescent", 1)
def _descend(op: Context, x: Term, rate: Term, gradient: Term) -> list[Term]:
    return [x - rate * gradient]


@_optimizer("Momentum", 2)
def _momentum(
    op: Context, x: Term, total: Term, rate: Term, gradient: Term, momentum: Term
) -> list[Term]:
    total = total * momentum + gradient
    step = gradient + total * momentum if op.attr("use_nesterov", False) else total
    return [x - rate * step, total]


@_optimizer("Adam", 3)
def _adam(op: Context, x: Term, mean: Term, square: Term, *inputs: Term) -> list[Term]:
    power1, power2, rate, beta1, beta2, epsilon, gradient = inputs
    rate = rate * (1 - power2).apply("sqrt") / (1 - power1)
    mean += (gradient - mean) * (1 - beta1)
    square += (gradient * gradient - square) * (1 - beta2)
    step = mean * beta1 + gradient * (1 - beta1) if op.attr("use_nesterov", False) else mean
    return [x - rate * step / (square.apply("sqrt") + epsilon), mean, square]
