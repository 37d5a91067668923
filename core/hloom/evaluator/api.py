"""The way into the evaluator: it checks what it is given, then runs it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from hloom import hlo
from hloom.errors import HloomError, UnsupportedError, suggestion
from hloom.evaluator import engine
from hloom.evaluator.custom_calls import CustomCalls
from hloom.evaluator.ops.collectives import among_ranks  # Its package fills the table of ops.
from hloom.evaluator.values import copied
from hloom.runtime.arguments import conformed

Evaluable = hlo.Module | hlo.Computation | hlo.Instruction


def evaluate(target: Evaluable, *arguments: Any) -> Any:
    """Compute a new array, or tuples of them, from a value for each parameter.

    For an instruction, the arguments are its operands' values. They can be left out if all its
    operands are constants.
    """
    if not isinstance(target, hlo.Module):
        require_support(target)
        return _evaluate(target, arguments)
    require_support(module := _synchronous(target))
    with among_ranks(module):
        return _evaluate(module.entry, arguments)


def _evaluate(target: hlo.Computation | hlo.Instruction, arguments: tuple[Any, ...]) -> Any:
    inputs = target.operands if isinstance(target, hlo.Instruction) else target.parameters
    if not arguments and all(x.opcode == "constant" for x in inputs):
        arguments = tuple(map(hlo.literal_of, inputs))
    if len(arguments) != len(inputs):
        count = f"{len(inputs)} argument{'s' * (len(inputs) != 1)}"
        raise HloomError(f"{target.name} takes {count}, but got {len(arguments)}")
    values = [
        conformed(argument, x.shape, f"argument {number} ({x.name}) of {target.name}")
        for number, (argument, x) in enumerate(zip(arguments, inputs, strict=True))
    ]
    try:
        with np.errstate(all="ignore"):
            if isinstance(target, hlo.Instruction):
                return copied(engine.compute(target, values))
            return copied(engine.run(target, values))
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
    is_module = isinstance(target, hlo.Module)
    for inst in _instructions(_synchronous(target) if isinstance(target, hlo.Module) else target):
        if inst.opcode == "constant":
            hlo.literal_of(inst)
        elif inst.opcode in hlo.COLLECTIVES and not is_module:
            raise UnsupportedError(f"cannot evaluate {inst.name} apart from its module's devices")
        elif obstacle := _obstacle(inst):
            raise UnsupportedError(f"cannot evaluate {inst.name}: {obstacle}")


def _synchronous(module: hlo.Module) -> hlo.Module:
    if hlo.async_ends(module):
        module = module.clone()
        for done in hlo.async_ends(module):
            hlo.join_async(done)
    return module


def _obstacle(inst: hlo.Instruction) -> str | None:
    if inst.opcode not in engine.OPS and inst.opcode != "parameter":
        return f"the op {inst.opcode} is not supported"
    if any(leaf.dynamic_dims for _, leaf in inst.shape.leaves()):
        return f"its shape {inst.shape} has a dynamic dimension"
    if inst.opcode == "custom-call":
        target, known = inst.attr("custom_call_target"), CustomCalls.current().targets
        if target not in known:
            return f"no plugin defines the custom call {target!r}{suggestion(target, known)}"
    if inst.opcode == "bitcast":
        for shape in (inst.shape, inst.operands[0].shape):
            if re.search(r"[TE]\(", shape.layout_details):
                return f"the layout of {shape} is tiled or packed"
    return None


def _instructions(target: Evaluable) -> Iterator[hlo.Instruction]:
    if isinstance(target, hlo.Instruction):
        yield target
        computations = target.called_computations
    else:
        computations = [target.entry if isinstance(target, hlo.Module) else target]
    for computation in engine.reached(computations):
        yield from computation.post_order()
