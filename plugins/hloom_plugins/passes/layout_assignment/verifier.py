"""Check the agreement between layouts that `layout-assignment` promises."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import hloom
from hloom import hlo
from hloom_plugins.passes.layout_assignment import rules
from hloom_plugins.passes.layout_assignment.convolutions import CallLayouts

Expectation = tuple[str, hlo.Shape, hlo.Shape]
"""What is meant, the shape that it has, and a shape with the layouts that it must have."""


def verify(module: hlo.Module, convolutions: Mapping[hlo.Instruction, CallLayouts]) -> None:
    if (signature := module.entry_layout) is None:
        raise hloom.InvalidHloError(f"module {module.name} has no entry_computation_layout")
    for parameter, shape in zip(module.entry.parameters, signature.parameters, strict=True):
        _check(parameter, ("this entry parameter", parameter.shape, shape))
    _check(module.entry.root, ("the entry's result", module.entry.root.shape, signature.result))
    for computation in module.executed_computations:
        for inst in computation.instructions:
            call = convolutions.get(inst)
            for expectation in _of_convolution(inst, call) if call else _of_op(inst):
                _check(inst, expectation)


def _check(inst: hlo.Instruction, expectation: Expectation) -> None:
    what, actual, model = expectation
    for (index, part), (_, wanted) in zip(actual.leaves(), model.leaves(), strict=True):
        if part.layout != wanted.layout:
            place = f"element {list(index)} of {what}" if index else what
            raise hloom.InvalidHloError(
                f"{inst.name} in {inst.computation.name}: {place} is {part}, "
                f"but must be {part.with_layout(wanted.layout)}\n  {inst}"
            )


def _of_convolution(inst: hlo.Instruction, call: CallLayouts) -> Iterator[Expectation]:
    result = inst.shape.elements[0]
    yield "the result", result, result.with_layout(call.result)
    for position, layout in call.operands.items():
        yield _operand(inst, position, inst.operands[position].shape.with_layout(layout))


def _of_op(inst: hlo.Instruction) -> Iterator[Expectation]:
    shape, operands = inst.shape, inst.operands
    if rules.shares_layout(inst):
        first, *others = shape.elements or (shape,)
        yield from (("a later result", x, first) for x in others if x.rank == first.rank)
        for position, x in enumerate(operands):
            if x.shape.rank == first.rank:
                yield _operand(inst, position, first)
    elif inst.opcode in rules.HAND_ON:
        yield _operand(inst, 0, shape)
    elif inst.opcode == "tuple":
        yield from (_operand(inst, i, part) for i, part in enumerate(shape.elements))
    elif inst.opcode == "get-tuple-element":
        yield "the result", shape, operands[0].shape.elements[inst.attr("index")]
    elif inst.opcode == "while":
        body, condition = inst.attr("body"), inst.attr("condition")
        yield from _of_call(inst, body, range(1))
        yield _operand(inst, 0, shape)
        yield f"the parameter of {condition.name}", condition.parameters[0].shape, shape
    elif inst.opcode == "conditional":
        for position, branch in enumerate(inst.called_computations, start=1):
            yield from _of_call(inst, branch, range(position, position + 1))
    elif inst.opcode in ("call", "fusion"):
        yield from _of_call(inst, inst.called_computations[0], range(len(operands)))
    elif constrained := rules.constrained_operands(inst):
        yield from (_operand(inst, i, part) for i, part in enumerate(constrained))


def _of_call(
    inst: hlo.Instruction, callee: hlo.Computation, positions: range
) -> Iterator[Expectation]:
    yield f"the result of {callee.name}", callee.root.shape, inst.shape
    for position, parameter in zip(positions, callee.parameters, strict=True):
        yield _operand(inst, position, parameter.shape)


def _operand(inst: hlo.Instruction, position: int, model: hlo.Shape) -> Expectation:
    return f"operand {position}", inst.operands[position].shape, model
