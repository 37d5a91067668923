"""How much a step computes and moves, going by its HLO, and where in the source it came from."""

from __future__ import annotations

import math
from collections.abc import Collection

from hloom import hlo, runtime
from hloom.codegen import indexing
from hloom_plugins.convolution import ConvCall

_PICKING = "slice", "dynamic-slice", "gather"
_UPDATES = {"dynamic-update-slice": 1, "scatter": -1}  # The operand that holds the update.
_NO_ARITHMETIC = "copy", "convert", "bitcast-convert", "select"
_NO_WORK = "parameter", "constant", "broadcast", "bitcast", "tuple", "get-tuple-element"


def flops(step: runtime.Step) -> int:
    """A product's term counts two, and any other float operation one, be it `exp` or `add`."""
    return sum(map(_flops_of, _instructions(step.inst))) if isinstance(step, runtime.Run) else 0


def bytes_moved(step: runtime.Step) -> int:
    """What is read and written once each, leaving out what slices and updates do not touch."""
    if not isinstance(step, runtime.Run):
        return sum(buffer.size for buffer in step.buffers())
    inst = step.inst
    if inst.opcode != "fusion":
        return sum(_bytes_read(x, [inst]) for x in set(inst.operands)) + _bytes_written(inst)
    body = inst.attr("calls")
    results = body.root.operands if body.root.opcode == "tuple" else [body.root]
    return sum(_bytes_read(x, x.users) for x in body.parameters) + sum(map(_bytes_written, results))


def op_names(step: runtime.Step) -> list[str]:
    """The source's names for the step's ops, or else their opcodes; those that do most first."""
    if isinstance(step, runtime.Prepare):
        return [f"packing for {step.run.inst.name}"]
    if not isinstance(step, runtime.Run):
        return ["copy"]
    working = [x for x in _instructions(step.inst) if x.opcode not in _NO_WORK] or [step.inst]
    working.sort(key=_flops_of, reverse=True)
    return list(dict.fromkeys(map(_name_of, working)))


def _name_of(inst: hlo.Instruction) -> str:
    if inst.metadata and inst.metadata.op_name:
        return inst.metadata.op_name
    return str(inst.attrs.get("custom_call_target", inst.opcode))


def _instructions(inst: hlo.Instruction) -> list[hlo.Instruction]:
    if inst.opcode != "fusion":
        return [inst]
    return [x for inner in inst.attr("calls").post_order() for x in _instructions(inner)]


def _flops_of(inst: hlo.Instruction) -> int:
    if call := ConvCall.of(inst):
        inst = call.convolution(*inst.operands[:2])
    if not (inst.operands and inst.operands[-1].dtype.is_float):
        return 0
    if inst.opcode in ("dot", "convolution", "reduce", "reduce-window"):
        terms = inst.shape.size * math.prod(indexing.inner_extents(inst))
        if inst.opcode == "convolution":  # The holes of a dilated input are never multiplied.
            terms //= math.prod(dim.base_dilation for dim in inst.attr("window"))
        return terms if inst.opcode.startswith("reduce") else 2 * terms
    return inst.shape.size if inst.is_elementwise and inst.opcode not in _NO_ARITHMETIC else 0


def _bytes_read(x: hlo.Instruction, users: Collection[hlo.Instruction]) -> int:
    def taken_by(user: hlo.Instruction) -> int:
        if user.operands[0] is x and user.opcode in _PICKING:
            return user.shape.byte_size
        return 0 if user.operands[0] is x and user.opcode in _UPDATES else x.shape.byte_size

    return min(x.shape.byte_size, sum(map(taken_by, users)))


def _bytes_written(inst: hlo.Instruction) -> int:
    if call := ConvCall.of(inst):
        return call.result.byte_size
    return (
        inst.operands[_UPDATES[inst.opcode]] if inst.opcode in _UPDATES else inst
    ).shape.byte_size
