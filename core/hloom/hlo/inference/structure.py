"""Shapes of constants, tuples, tokens, control flow and collectives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hloom.hlo.dtypes import DType
from hloom.hlo.inference.checks import (
    arrays,
    call_result,
    called,
    check_callee,
    check_choice,
    check_length,
    declared,
    expect,
    one_or_tuple,
    only_dimension,
    require,
    scalar,
    without,
)
from hloom.hlo.literals import ELIDED, shape_of
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction

TOKEN = Shape(DType.TOKEN)


def constant(inst: Instruction) -> Shape:
    literal = inst.attr("literal")
    return declared(inst) if literal is ELIDED else shape_of(literal)


def first_operand(inst: Instruction) -> Shape:
    return inst.operands[0].shape


def tuple_(inst: Instruction) -> Shape:
    return Shape.tuple_of(x.shape for x in inst.operands)


def get_tuple_element(inst: Instruction) -> Shape:
    shape, index = first_operand(inst), inst.attr("index")
    require(shape.is_tuple, "the operand must be a tuple, not {}", shape)
    require(0 <= index < len(shape.elements), "{} has no element {}", shape, index)
    element: Shape = shape.elements[index]
    return element


def after_all(inst: Instruction) -> Shape:
    return TOKEN


def copy_start(inst: Instruction) -> Shape:
    value = inst.operands[0].shape
    return Shape.tuple_of([value, value, Shape.array(DType.U32)])


def copy_done(inst: Instruction) -> Shape:
    started = inst.operands[0].shape
    require(len(started.elements) == 3, "the operand must be a copy-start, not {}", started)
    return started.elements[0]


def add_dependency(inst: Instruction) -> Shape:
    expect("the second operand", inst.operands[1].shape, TOKEN)
    return first_operand(inst)


def call(inst: Instruction) -> Shape:
    return called(inst, "to_apply", [x.shape for x in inst.operands])


def fusion(inst: Instruction) -> Shape:
    check_choice(inst, "kind", ("kLoop", "kInput", "kOutput", "kCustom"))
    return called(inst, "calls", [x.shape for x in inst.operands])


def while_(inst: Instruction) -> Shape:
    state = first_operand(inst)
    check_callee(inst, "condition", [state], Shape(DType.PRED))
    check_callee(inst, "body", [state], state)
    return state


def conditional(inst: Instruction) -> Shape:
    choice, *arguments = (x.shape for x in inst.operands)
    branches = inst.attr("branch_computations")
    valid = choice.dtype in (DType.PRED, DType.S32) and not choice.dims
    require(valid, "the first operand must be pred[] or s32[], not {}", choice)
    require(choice.dtype is DType.S32 or len(arguments) == 2, "a pred chooses between 2 operands")
    check_length("branch_computations", branches, len(arguments))
    result: Shape = branches[0].root.shape
    for branch, argument in zip(branches, arguments, strict=True):
        what = f"branch {branch.name}"
        expect(f"the result of {what}", call_result(what, branch.signature, [argument]), result)
    return result


def device_id(inst: Instruction) -> Shape:
    return Shape(DType.U32)


def all_operands(inst: Instruction) -> Shape:
    return one_or_tuple(arrays(inst))


def all_reduce(inst: Instruction) -> Shape:
    # A combined all-reduce may hold several types, and its reducer then has one of them.
    element = inst.attr("to_apply").root.shape
    expect("the result of to_apply", element, scalar(element))
    check_callee(inst, "to_apply", [element, element], element)
    return all_operands(inst)


def all_gather(inst: Instruction) -> Shape:
    for part, whole in _beside_results(inst):
        _check_shard(inst, part, whole)
    return inst.shape


def reduce_scatter(inst: Instruction) -> Shape:
    all_reduce(inst)
    for whole, part in _beside_results(inst):
        _check_shard(inst, part, whole)
    return inst.shape


def all_to_all(inst: Instruction) -> Shape:
    if not inst.attr("dimensions"):
        for shape in arrays(inst):
            expect("each operand", shape, first_operand(inst))
        return Shape.tuple_of(arrays(inst))
    for shape in arrays(inst):
        only_dimension(inst, shape)
    return all_operands(inst)


def collective_permute(inst: Instruction) -> Shape:
    pairs = inst.attr("source_target_pairs")
    are_pairs = all(len(pair) == 2 and min(pair) >= 0 for pair in pairs)
    require(are_pairs, "source_target_pairs must hold pairs of devices, not {}", pairs)
    for role, devices in zip(("source", "target"), zip(*pairs, strict=True), strict=False):
        require(len(set(devices)) == len(devices), "no device may be the {} of two pairs", role)
    return all_operands(inst)


def _beside_results(inst: Instruction) -> list[tuple[Shape, Shape]]:
    operands, result = arrays(inst), declared(inst)
    results = result.elements if result.is_tuple else (result,)
    check_length("the result", results, len(operands))
    return list(zip(operands, results, strict=True))


def _check_shard(inst: Instruction, part: Shape, whole: Shape) -> None:
    d = only_dimension(inst, part)
    fits = (
        (part.dtype, part.rank) == (whole.dtype, whole.rank)
        and without(part.dims, [d]) == without(whole.dims, [d])
        and (whole.dims[d] % part.dims[d] if part.dims[d] else whole.dims[d]) == 0
    )
    require(fits, "{} is no equal share of {} along dimension {}", part, whole, d)
