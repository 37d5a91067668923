"""The way into the evaluator: it checks what it is given, then runs it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import hloom.evaluator.ops  # noqa: F401  (Fills the table.)
from hloom import hlo
from hloom.errors import HloomError, UnsupportedError, suggestion
from hloom.evaluator import engine
from hloom.evaluator.custom_calls import CustomCalls
from hloom.evaluator.values import as_value, fits, shape_of

Evaluable = hlo.Module | hlo.Computation | hlo.Instruction


def evaluate(target: Evaluable, *arguments: Any) -> Any:
    """Compute a new array, or tuples of them, from a value for each parameter.

    For an instruction, the arguments are its operands' values. They can be left out if all its
    operands are constants.
    """
    require_support(target)
    if isinstance(target, hlo.Module):
        target = target.entry
    inputs = target.operands if isinstance(target, hlo.Instruction) else target.parameters
    if not arguments and all(x.opcode == "constant" for x in inputs):
        arguments = tuple(map(hlo.literal_of, inputs))
    _check_arguments(target.name, inputs, arguments)
    values = [as_value(argument) for argument in arguments]
    try:
        with np.errstate(all="ignore"):
            if isinstance(target, hlo.Instruction):
                return as_value(engine.finish(engine.compute(target, values)), copy=True)
            return as_value(engine.run(target, values), copy=True)
    except MemoryError as error:
        raise HloomError(f"out of memory while evaluating {target.name}: {error}") from None


def can_evaluate(target: Evaluable) -> bool:
    """Whether the evaluator knows this and all that it calls, constants' values included."""
    try:
        require_support(target)
    except HloomError:
        return False
    return True


def require_support(target: Evaluable) -> None:
    """Raise an error that names the first instruction that the evaluator could not compute."""
    if isinstance(target, hlo.Instruction) and target.opcode == "parameter":
        raise HloomError(f"cannot evaluate {target.name}: a parameter has no value of its own")
    for inst in _instructions(target):
        if inst.opcode == "constant":
            hlo.literal_of(inst)
        elif obstacle := _obstacle(inst):
            raise UnsupportedError(f"cannot evaluate {inst.name}: {obstacle}")


def _obstacle(inst: hlo.Instruction) -> str | None:
    if inst.opcode not in engine.OPS and inst.opcode != "parameter":
        return f"the op {inst.opcode} is not supported"
    if any(leaf.dynamic_dims for _, leaf in inst.shape.leaves()):
        return f"its shape {inst.shape} has a dynamic dimension"
    if inst.opcode == "custom-call":
        target, known = inst.attr("custom_call_target"), CustomCalls.current().targets
        if target not in known:
            return f"no plugin defines the custom call {target!r}{suggestion(target, known)}"
    if inst.opcode == "bitcast" and any(
        "T(" in x.shape.layout_details for x in (inst, *inst.operands)
    ):
        return "a bitcast of a tiled layout is not supported"
    return None


def _instructions(target: Evaluable) -> Iterator[hlo.Instruction]:
    if isinstance(target, hlo.Instruction):
        yield target
        computations = target.called_computations
    else:
        computations = [target.entry if isinstance(target, hlo.Module) else target]
    for computation in engine.reached(computations):
        yield from computation.post_order()


def _check_arguments(
    name: str, inputs: Sequence[hlo.Instruction], arguments: Sequence[Any]
) -> None:
    if len(arguments) != len(inputs):
        raise HloomError(f"{name} takes {len(inputs)} arguments, but got {len(arguments)}")
    for position, (inst, argument) in enumerate(zip(inputs, arguments, strict=True)):
        if not fits(argument, inst.shape):
            raise HloomError(
                f"argument {position} of {name} ({inst.name}) must be "
                f"{inst.shape.text(layouts=False)}, not {shape_of(argument).text(layouts=False)}"
            )
