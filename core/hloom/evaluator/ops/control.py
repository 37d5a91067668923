"""Constants, tuples, tokens, and the ops that call other code."""

from __future__ import annotations

from typing import Any

import numpy as np

from hloom.evaluator.custom_calls import CustomCalls
from hloom.evaluator.engine import op, run, vectorized
from hloom.evaluator.values import TOKEN, Array, Value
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


@op("copy", "domain", "opt-barrier", "add-dependency", pointwise=True)
def identity(inst: Instruction, value: Value, *tokens: Array) -> Value:
    return value


@op("copy-start")
def copy_start(inst: Instruction, value: Value) -> Value:
    return value, value, np.zeros((), np.uint32)


@op("copy-done")
def copy_done(inst: Instruction, started: tuple[Value, ...]) -> Value:
    return started[0]


@op("after-all")
def after_all(inst: Instruction, *tokens: Array) -> Array:
    return TOKEN


@op("call", "fusion", pointwise=True)
def call(inst: Instruction, *operands: Value) -> Any:
    return run(inst.called_computations[0], operands)


@op("while")
def while_loop(inst: Instruction, state: Value) -> Any:
    while run(inst.attr("condition"), [state]):
        state = run(inst.attr("body"), [state])
    return state


@op("conditional")
def conditional(inst: Instruction, selector: Array, *operands: Value) -> Any:
    branch = int(not selector) if inst.operands[0].dtype is DType.PRED else int(selector)
    if not 0 <= branch < len(operands):
        branch = -1
    return run(inst.attr("branch_computations")[branch], [operands[branch]])


@op("map")
def map_elements(inst: Instruction, *operands: Array) -> Array:
    return vectorized(inst.attr("to_apply"))(*operands)[0]


@op("custom-call")
def custom_call(inst: Instruction, *operands: Value) -> Any:
    return CustomCalls.current().evaluate(inst, operands)
