"""Make arrays smaller, by giving all dimensions of one size another."""

from __future__ import annotations

import functools
from typing import Any

import attrs

from hloom import hlo
from hloom_plugins.tools.diagnosis.cases import Case
from hloom_plugins.tools.reduce.search import Proposal

# These say what their result's sizes are. All others have theirs inferred again.
_SIZED = "broadcast", "reshape", "bitcast", "custom-call", "rng"


def shrink_dimensions(case: Case) -> list[Proposal]:
    leaves = (leaf for inst in case.module.post_order() for _, leaf in inst.shape.leaves())
    sizes = sorted({size for leaf in leaves for size in leaf.dims}, reverse=True)
    return [
        functools.partial(_resized, case, old, new)
        for old in sizes
        for new in dict.fromkeys((2, 3, 8, old // 8, old // 2))
        if 2 <= new < old
    ]


def _resized(case: Case, old: int, new: int) -> Case:
    def size(n: int) -> int:
        return new if n == old else n

    def shape_of(shape: hlo.Shape) -> hlo.Shape:
        if shape.is_tuple:
            return hlo.Shape.tuple_of(map(shape_of, shape.elements))
        return attrs.evolve(shape, dims=tuple(map(size, shape.dims)))

    def cropped(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(cropped, value))
        if value is hlo.ELIDED or not value.ndim:
            return value
        return value[tuple(slice(size(n)) for n in value.shape)].copy()

    module = case.module.clone()
    for inst in module.post_order():
        if inst.opcode == "constant":
            inst.set_attrs(literal=cropped(inst.attr("literal")))
        elif inst.opcode == "slice":
            spans = zip(inst.attr("slice"), inst.operands[0].shape.dims, strict=True)
            inst.set_attrs(slice=[(min(a, n), min(b, n), step) for (a, b, step), n in spans])
        for name in inst.attrs.keys() & {"slice_sizes", "dynamic_slice_sizes"}:
            inst.set_attrs(**{name: tuple(map(size, inst.attr(name)))})
        inst.shape = shape_of(inst.shape)
        if inst.operands and inst.opcode not in _SIZED:
            inst.shape = _inferred(inst)
    return case.with_entry(module.entry, [cropped(x) for x in case.arguments])


def _inferred(inst: hlo.Instruction) -> hlo.Shape:
    inferred = hlo.OPS[inst.opcode].infer(inst) if inst.opcode in hlo.OPS else inst.shape
    return attrs.evolve(inst.shape, dims=inferred.dims) if inferred.is_array else inferred
