"""Spell out the ops that no back end has kernels for, in terms of those that all have."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.passes.bitcasts import stand_in

_PLACEMENT_HINTS = "Sharding", "LayoutConstraint", "annotate_device_placement"
"""Custom calls that return their operand, and mean nothing on one device."""


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("op-expander", expand_ops)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    for target in _PLACEMENT_HINTS:
        calls.add(target, lambda inst, x: x)
    calls.add(
        "TopK",
        lambda inst, x: hloom.evaluate(_top_k(inst, inst.operands[0]), x),
        reference_only=True,
    )


def expand_ops(module: hlo.Module) -> None:
    """Expand batch norm, map, random numbers and asynchronous copies; drop placement hints."""
    for inst in module.post_order():
        if inst.opcode in EXPANSIONS and (expansion := EXPANSIONS[inst.opcode](inst)):
            inst.replace_with(stand_in(expansion, inst))


def _custom_call(inst: Instruction) -> Instruction | None:
    target = inst.attr("custom_call_target")
    if len(inst.operands) != 1:
        return None
    if target == "TopK":
        return _top_k(inst, inst.operands[0])
    return inst.operands[0] if target in _PLACEMENT_HINTS else None


def _top_k(call: Instruction, x: Instruction) -> Instruction:
    """XLA's own passes leave this call in place of a `topk`."""
    _, values = next(call.shape.leaves())
    return hlo.make("topk", x, k=values.dims[-1] if values.dims else 0)


def _copy_start(inst: Instruction) -> Instruction:
    return hlo.tuple(inst.operands[0], inst.operands[0], hlo.constant(0, DType.U32))


def _map(inst: Instruction) -> Instruction | None:
    body, dims = inst.attr("to_apply"), inst.shape.dims
    values = dict(zip(body.parameters, inst.operands, strict=True))
    for step in body.post_order():
        if step.opcode == "parameter":
            continue
        if not step.shape.is_array or step.shape.dims:
            return None
        if step.opcode == "constant":
            values[step] = hlo.broadcast(step.clone(), dims)
        elif step.is_elementwise:
            operands = (values[x] for x in step.operands)
            values[step] = step.clone(operands, hlo.Shape.array(step.dtype, dims))
        else:
            return None
    return values[body.root]


def _packed_bits(inst: Instruction) -> Instruction | None:
    """Types of under a byte take a whole one in memory, so their bits must really be moved."""
    x = Term(inst.operands[0])
    narrow, wide = sorted((x.dtype.bits, inst.dtype.bits))
    if narrow >= 8 or narrow == wide:
        return None
    word = DType[f"U{wide}"]
    if x.dtype.bits == wide:
        parts = [x.view(word) >> shift for shift in range(0, wide, narrow)]
        return Term.stack(parts).to(DType[f"U{narrow}"]).view(inst.dtype).inst
    parts = x.view(DType[f"U{narrow}"]).to(word).unstacked()
    shifted = (part << number * narrow for number, part in enumerate(parts))
    return functools.reduce(operator.or_, shifted).view(inst.dtype).inst


class _BatchNorm:
    """Works in at least f32, on the operand and on vectors with an element for each feature."""

    def __init__(self, inst: Instruction) -> None:
        self._inst, self._axis = inst, inst.attr("feature_index")
        self._dtype, self._dims = inst.operands[0].dtype, inst.operands[0].shape.dims
        wide = self._dtype if self._dtype.bits >= 32 else DType.F32
        self.operands = [Term(x).to(wide) for x in inst.operands]
        self._others = [d for d in range(len(self._dims)) if d != self._axis]

    def spread(self, vector: Term) -> Term:
        return Term(hlo.broadcast(vector.inst, self._dims, [self._axis]))

    def sum(self, x: Term) -> Term:
        return Term(hlo.reduce(x.inst, x.like(0).inst, self._others, "add"))

    def mean(self, x: Term) -> Term:
        return self.sum(x) / math.prod(self._dims[d] for d in self._others)

    def inverse_deviation(self, variance: Term) -> Term:
        return (variance + float(self._inst.attr("epsilon"))).apply("rsqrt")

    def normalized(self, x: Term, scale: Term, offset: Term, mean: Term, variance: Term) -> Term:
        factor = scale * self.inverse_deviation(variance)
        return (x - self.spread(mean)) * self.spread(factor) + self.spread(offset)

    def result(self, *terms: Term) -> Instruction:
        pairs = zip(terms, self._inst.shape.leaves(), strict=True)
        parts = [term.to(shape.dtype).inst for term, (_, shape) in pairs]
        return hlo.tuple(*parts) if self._inst.shape.is_tuple else parts[0]


def _batch_norm_inference(inst: Instruction) -> Instruction:
    norm = _BatchNorm(inst)
    return norm.result(norm.normalized(*norm.operands))


def _batch_norm_training(inst: Instruction) -> Instruction:
    norm = _BatchNorm(inst)
    x, scale, offset = norm.operands
    centered = x - norm.spread(mean := norm.mean(x))
    variance = norm.mean(centered * centered)
    return norm.result(norm.normalized(x, scale, offset, mean, variance), mean, variance)


def _batch_norm_gradient(inst: Instruction) -> Instruction:
    norm = _BatchNorm(inst)
    x, scale, mean, variance, gradient = norm.operands
    inverse = norm.inverse_deviation(variance)
    unit = (x - norm.spread(mean)) * norm.spread(inverse)
    along = gradient * unit
    explained = norm.spread(norm.mean(gradient)) + unit * norm.spread(norm.mean(along))
    of_operand = (gradient - explained) * norm.spread(scale * inverse)
    return norm.result(of_operand, norm.sum(along), norm.sum(gradient))


def _dimension_size(inst: Instruction) -> Instruction | None:
    shape, (axis,) = inst.operands[0].shape, inst.attr("dimensions")
    return None if shape.dynamic_dims else hlo.constant(shape.dims[axis], inst.dtype)


def _random(inst: Instruction) -> Instruction:
    return hlo.expand_rng(inst, list(inst.operands))


EXPANSIONS: dict[str, Callable[[Instruction], Instruction | None]] = {
    "batch-norm-grad": _batch_norm_gradient,
    "batch-norm-inference": _batch_norm_inference,
    "batch-norm-training": _batch_norm_training,
    "bitcast-convert": _packed_bits,
    "copy-done": lambda inst: hlo.get_tuple_element(inst.operands[0], 0),
    "copy-start": _copy_start,
    "custom-call": _custom_call,
    "domain": lambda inst: inst.operands[0],
    "get-dimension-size": _dimension_size,
    "map": _map,
    "rng": _random,
    "rng-bit-generator": _random,
}
