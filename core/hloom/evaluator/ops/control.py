"""Constants, tuples, tokens, and the ops that call other code."""

from __future__ import annotations

from typing import Any

from hloom.errors import HloomError
from hloom.evaluator.custom_calls import CustomCalls
from hloom.evaluator.engine import Calls, op, vectorized
from hloom.evaluator.values import TOKEN, Array, Value, as_value, fits, shape_of
from hloom.hlo import DType, Instruction, literal_of


@op("constant", pointwise=True)
def constant(inst: Instruction) -> Any:
    return literal_of(inst)


@op("tuple", pointwise=True)
def make_tuple(inst: Instruction, *parts: Value) -> Value:
    return parts


@op("get-tuple-element", pointwise=True)
def get_tuple_element(inst: Instruction, parts: tuple[Value, ...]) -> Value:
    index: int = inst.attr("index")
    return parts[index]


@op("copy", "opt-barrier", "add-dependency", pointwise=True)
def identity(inst: Instruction, value: Value, *tokens: Array) -> Value:
    return value


@op("after-all")
def after_all(inst: Instruction, *tokens: Array) -> Array:
    return TOKEN


@op("call", "fusion", pointwise=True)
def call(inst: Instruction, *operands: Value) -> Calls:
    result: Value = yield inst.called_computations[0], operands
    return result


@op("while")
def while_loop(inst: Instruction, state: Value) -> Calls:
    while (yield inst.attr("condition"), [state]):
        state = yield inst.attr("body"), [state]
    return state


@op("conditional")
def conditional(inst: Instruction, selector: Array, *operands: Value) -> Calls:
    branch = int(not selector) if inst.operands[0].dtype is DType.PRED else int(selector)
    if not 0 <= branch < len(operands):
        branch = -1
    result: Value = yield inst.attr("branch_computations")[branch], [operands[branch]]
    return result


@op("map")
def map_elements(inst: Instruction, *operands: Array) -> Array:
    return vectorized(inst.attr("to_apply"))(*operands)[0]


@op("custom-call")
def custom_call(inst: Instruction, *operands: Value) -> Value:
    target = inst.attr("custom_call_target")
    result = CustomCalls.current().targets[target](inst, *operands)
    if not fits(result, inst.shape):
        raise HloomError(
            f"the custom call {target!r} returned {shape_of(result).text(layouts=False)} "
            f"for {inst.name}, whose shape is {inst.shape.text(layouts=False)}"
        )
    return as_value(result)
