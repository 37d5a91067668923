"""Give each op whose kernel cares the layouts that it needs. A loop reads and writes any."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom_plugins.frontends.inside_xla import fusions
from hloom_plugins.frontends.inside_xla.original import Original


def reconcile(module: hlo.Module, original: Original) -> None:
    boundary = original.module.entry.signature
    _reconcile(module.entry, boundary.parameters, boundary.result, original)


def _reconcile(
    computation: hlo.Computation,
    parameters: Sequence[hlo.Shape],
    result: hlo.Shape | None,
    original: Original,
) -> None:
    order = list(computation.post_order())
    needs = {inst: _needs(inst, original) for inst in order}  # Before any shape changes.
    for inst, shape in zip(computation.parameters, parameters, strict=True):
        inst.shape = shape
    for inst in order:
        if need := needs[inst]:
            inst.set_operands(map(_in_layout, inst.operands, need.parameters))
            inst.shape = need.result
        shapes = [x.shape for x in inst.operands]
        if inst.opcode == "tuple":
            inst.shape = hlo.Shape.tuple_of(shapes)
        elif inst.opcode == "get-tuple-element":
            inst.shape = shapes[0].elements[inst.attr("index")]
        elif inst.opcode == "while":
            _reconcile(inst.attr("condition"), shapes, None, original)
            _reconcile(inst.attr("body"), shapes, inst.shape, original)
        elif inst.opcode == "call":
            _reconcile(inst.attr("to_apply"), shapes, inst.shape, original)
        elif inst.opcode == "conditional":
            for branch, shape in zip(inst.called_computations, shapes[1:], strict=True):
                _reconcile(branch, [shape], inst.shape, original)
    if result is not None:
        computation.root = _in_layout(computation.root, result)


def _needs(inst: hlo.Instruction, original: Original) -> hlo.Signature | None:
    if not inst.operands or inst.opcode in ("tuple", "get-tuple-element"):
        return None
    if inst.opcode == "fusion":
        signature: hlo.Signature = inst.attr("calls").signature
        return signature
    former = original.instructions.get(inst.name)
    if former and former.opcode == inst.opcode and _fits(inst, former):
        return _signature(former)
    if inst.opcode == "bitcast":
        return _signature(inst)
    if constraints := inst.attrs.get("operand_layout_constraints"):
        return hlo.Signature(hlo.parse_shape(f"({str(constraints)[1:-1]})").elements, inst.shape)
    if fusions.takes_any_layout(inst):
        return None
    operands = tuple(x.shape.with_default_layout() for x in inst.operands)
    return hlo.Signature(operands, inst.shape.with_default_layout())


def _signature(inst: hlo.Instruction) -> hlo.Signature:
    return hlo.Signature(tuple(x.shape for x in inst.operands), inst.shape)


def _fits(inst: hlo.Instruction, former: hlo.Instruction) -> bool:
    now, then = (hlo.Shape.tuple_of(x.shape for x in (y, *y.operands)) for y in (inst, former))
    return now.is_compatible(then) and (inst.opcode != "bitcast" or inst.shape == former.shape)


def _in_layout(x: hlo.Instruction, shape: hlo.Shape) -> hlo.Instruction:
    if x.shape == shape:
        return x
    if not shape.is_tuple:
        return hlo.make("copy", x, shape=shape)
    parts = (hlo.get_tuple_element(x, i) for i in range(len(shape.elements)))
    return hlo.tuple(*map(_in_layout, parts, shape.elements))
