"""Count a loop's trips while compiling, and spell out the loops that have few."""

from __future__ import annotations

import operator

import hloom
from hloom import hlo
from hloom.hlo import Instruction, match
from hloom_plugins.passes.while_simplifier.state import replace_loop, state_index

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}
_UNFUSIBLE = frozenset({"conditional", "convolution", "custom-call", "dot", "sort", "while"})
"""Rounds with these do not merge into one kernel, so unrolling would only slow compiling."""


def trip_count(loop: Instruction) -> int | None:
    """How often the body runs, if an integer steps between constants without wrapping around."""
    (initial,), condition, body = loop.operands, loop.attr("condition"), loop.attr("body")
    test = condition.root
    if condition.has_side_effects:
        return None
    if (verdict := match.splat_value(test)) is not None:
        return None if verdict else 0
    if test.opcode != "compare" or initial.opcode != "tuple":
        return None
    (counter, bound), direction = test.operands, test.attr("direction")
    if state_index(counter) is None:
        counter, bound, direction = bound, counter, _MIRRORED[direction]
    if (index := state_index(counter)) is None:
        return None
    start, stop = _integer(initial.operands[index]), _integer(bound)
    if start is None or stop is None:
        return None
    holds = getattr(operator, direction.lower())
    if not holds(start, stop):
        return 0
    step = _step(body.root.operands[index], index) if body.root.opcode == "tuple" else None
    if not step:
        return None
    nearly = max((stop - start) // step, 1)
    trips = next((n for n in (nearly, nearly + 1) if not holds(start + n * step, stop)), None)
    lowest = -(1 << counter.dtype.bits - 1) if counter.dtype.is_signed else 0
    if trips is None or not 0 <= start + trips * step - lowest < 1 << counter.dtype.bits:
        return None
    return trips


def _integer(inst: Instruction) -> int | None:
    value = match.splat_value(inst) if inst.dtype.is_integer else None
    return None if value is None else int(value)


def _step(following: Instruction, index: int) -> int | None:
    if following.opcode not in ("add", "subtract"):
        return None
    counter, step = following.operands
    if following.opcode == "add" and state_index(counter) != index:
        counter, step = step, counter
    if state_index(counter) != index or (amount := _integer(step)) is None:
        return None
    return amount if following.opcode == "add" else -amount


def is_worth_unrolling(loop: Instruction, trips: int, flags: hloom.Flags) -> bool:
    body: hlo.Computation = loop.attr("body")
    if not trips:
        return True
    if trips > flags.unroll_trip_limit or body.has_side_effects:
        return False
    fuses = not any(inst.opcode in _UNFUSIBLE for inst in body.instructions)
    return trips == 1 or (fuses and trips * len(body) <= flags.unroll_size_limit)


def unroll(loop: Instruction, trips: int) -> None:
    body: hlo.Computation = loop.attr("body")
    order = hlo.post_order([body.root], lambda inst: inst.operands)
    (state,) = loop.operands
    for _ in range(trips):
        twins: dict[Instruction, Instruction] = {}
        for inst in order:
            if inst.opcode == "parameter":
                twins[inst] = state
            elif state.opcode == "tuple" and (index := state_index(inst)) is not None:
                twins[inst] = state.operands[index]
            else:
                twins[inst] = inst.clone(twins[x] for x in inst.operands)
        state = twins[body.root]
    replace_loop(loop, state)
