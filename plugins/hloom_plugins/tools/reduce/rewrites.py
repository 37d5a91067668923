"""Ways to shrink a module that reach into called computations, and may change values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import attrs

import hloom
from hloom import hlo
from hloom_plugins.tools.diagnosis.cases import Case, is_fixed
from hloom_plugins.tools.reduce.search import Proposal

Edit = Callable[[hlo.Instruction], object]

_TIDYING = "tuple-simplifier", "while-simplifier", "dce"


def open_calls(case: Case) -> list[Proposal]:
    """Put a body in the place of its call, fusion, branch or loop, or make it the entry."""
    proposals: list[Proposal] = []
    for inst in case.module.entry.post_order():
        for callee, operands in _bodies(inst):
            proposals.append(functools.partial(_as_entry, case, callee, operands))
    for place, inst in enumerate(case.module.post_order()):
        for number, _ in enumerate(_bodies(inst)):
            proposals.append(edited(case, place, functools.partial(_open, number)))
    return proposals


def bypass_instructions(case: Case) -> list[Proposal]:
    """Put an operand in an instruction's place, or in a called computation a constant."""
    proposals: list[Proposal] = []
    for place, inst in enumerate(case.module.post_order()):
        alike = {x: i for i, x in enumerate(inst.operands) if x.shape.is_compatible(inst.shape)}
        edits: list[Edit] = [functools.partial(_bypass, i) for i in alike.values()]
        if inst.computation is not case.module.entry and inst.operands and inst.shape.is_array:
            edits += [] if is_fixed(inst) else [lambda x: x.replace_with(hlo.full_like(x, 1))]
        proposals += (edited(case, place, edit) for edit in edits)
    return proposals[::-1]  # Users first, which takes whole chains at once.


def tidy(session: hloom.Session, case: Case) -> list[Proposal]:
    """Let the simplest passes drop dead loop state and the like, and strip what is no HLO op."""

    def after(name: str) -> Case:
        module, definition = case.module.clone(), session.plugins.passes[name]
        flags = {"flags": session.flags} if "flags" in definition.requests else {}
        definition.function(module, **flags)
        return attrs.evolve(case, module=module)

    def without_metadata() -> Case:
        module = case.module.clone()
        module.debug_tables = ""
        for inst in module.post_order():
            inst.metadata = None
        return attrs.evolve(case, module=module)

    def without_header() -> Case:
        module = hlo.Module(case.module.name, case.module.entry)
        module.debug_tables = case.module.debug_tables
        return attrs.evolve(case, module=module)

    passes = [functools.partial(after, name) for name in _TIDYING]
    return [without_metadata, without_header, *passes]


def _bodies(inst: hlo.Instruction) -> Iterator[tuple[hlo.Computation, list[hlo.Instruction]]]:
    if inst.opcode in ("call", "fusion"):
        yield inst.called_computations[0], list(inst.operands)
    elif inst.opcode == "while":
        yield inst.attr("body"), list(inst.operands)
    elif inst.opcode == "conditional":
        yield from zip(inst.called_computations, ([x] for x in inst.operands[1:]), strict=True)


def _as_entry(case: Case, callee: hlo.Computation, operands: list[hlo.Instruction]) -> Case:
    return case.with_entry(callee.clone(), case.values_of(operands))


def _open(number: int, inst: hlo.Instruction) -> None:
    callee, operands = list(_bodies(inst))[number]
    hlo.inline(inst.replace_with(hlo.call(callee, *operands)))


def _bypass(position: int, inst: hlo.Instruction) -> None:
    inst.replace_with(inst.operands[position])


def edited(case: Case, place: int, edit: Edit) -> Proposal:
    """A clone lists its instructions in the same order, so `place` finds the twin."""

    def propose() -> Case:
        module = case.module.clone()
        edit(list(module.post_order())[place])
        return attrs.evolve(case, module=module)

    return propose
