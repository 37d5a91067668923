"""Shrink the state of the loops that a failure needs."""

from __future__ import annotations

import functools

from hloom import hlo
from hloom_plugins.passes.while_simplifier.state import replace_loop
from hloom_plugins.tools.diagnosis.cases import Case
from hloom_plugins.tools.reduce.rewrites import edited
from hloom_plugins.tools.reduce.search import Proposal


def drop_state(case: Case) -> list[Proposal]:
    return [
        edited(case, place, functools.partial(_drop, index))
        for place, inst in enumerate(case.module.post_order())
        if inst.opcode == "while"
        for index in reversed(range(len(inst.shape.elements)))
    ]


def _drop(index: int, loop: hlo.Instruction) -> None:
    """The loop reads ones in the element's place, and its users the element's first value."""
    kept = [i for i in range(len(loop.shape.elements)) if i != index]
    shape = hlo.Shape.tuple_of(loop.shape.elements[i] for i in kept)

    def narrowed(state: hlo.Instruction) -> hlo.Instruction:
        return hlo.tuple(*(_element(state, i) for i in kept))

    def widened(state: hlo.Instruction, missing: hlo.Instruction) -> hlo.Instruction:
        parts = [_element(state, i) for i in range(len(kept))]
        return hlo.tuple(*parts[:index], missing, *parts[index:])

    callees = {}
    for role in "condition", "body":
        callee = callees[role] = loop.attr(role).clone()
        (old,) = callee.parameters
        if role == "body":
            former, callee.root = callee.root, narrowed(callee.root)
            if former.is_dead:
                callee.remove(former)
        ones = hlo.full(loop.shape.elements[index], 1)
        replace_loop(old, widened(hlo.parameter(0, shape, old.name), ones))
        callee.remove(old)
    (start,) = loop.operands
    replace_loop(
        loop, widened(loop.clone([narrowed(start)], shape, **callees), _element(start, index))
    )


def _element(value: hlo.Instruction, index: int) -> hlo.Instruction:
    return value.operands[index] if value.opcode == "tuple" else hlo.get_tuple_element(value, index)
