"""Compute at compile time the values that lowerings ask for, such as shapes, axes and paddings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import hloom
from hloom import hlo
from hloom.hlo import Instruction

_NEVER_FOLDED = "parameter", "while", "conditional", "custom-call", "rng"


class Constants:
    """The known values of one computation.

    A parameter is known if it is linked to a known value of the caller. `borrowed` records those
    that were really used, since the computation is then right only for their values.
    """

    def __init__(
        self, outer: Constants | None = None, links: Mapping[Instruction, Instruction] | None = None
    ) -> None:
        self._outer, self._links = outer, links or {}
        self.borrowed: dict[Instruction, Any] = {}
        self._obstacles: dict[Instruction, Instruction | None] = {}
        self._values: dict[Instruction, Any] = {}
        self._callees: dict[Instruction, Constants] = {}

    def obstacle(self, x: Instruction) -> Instruction | None:
        """Something that `x` depends on and that is not known, or None if `x` is known."""
        for inst in self._pending(x, self._obstacles):
            if elsewhere := self._source(inst):
                found = elsewhere[0].obstacle(elsewhere[1])
            elif inst.opcode in _NEVER_FOLDED:
                found = inst
            else:
                found = next(filter(None, map(self._obstacles.get, inst.operands)), None)
            self._obstacles[inst] = found
        return self._obstacles[x]

    def value(self, x: Instruction) -> Any:
        """The array of an instruction that has no obstacle."""
        for inst in self._pending(x, self._values):
            if elsewhere := self._source(inst):
                value = elsewhere[0].value(elsewhere[1])
                if inst in self._links:
                    self.borrowed[inst] = value
            elif inst.opcode == "constant":
                value = hlo.literal_of(inst)
            else:
                value = hloom.evaluate(inst, *(self._values[x] for x in inst.operands))
            self._values[inst] = value
        return self._values[x]

    def _pending(self, x: Instruction, done: Mapping[Instruction, object]) -> list[Instruction]:
        def operands(inst: Instruction) -> list[Instruction]:
            return [] if self._source(inst) else [x for x in inst.operands if x not in done]

        return [] if x in done else hlo.post_order([x], operands)

    def _source(self, inst: Instruction) -> tuple[Constants, Instruction] | None:
        """Where an argument or the result of a call comes from."""
        if self._outer and inst in self._links:
            return self._outer, self._links[inst]
        if inst.opcode != "get-tuple-element" or (call := inst.operands[0]).opcode != "call":
            return None
        callee = call.attr("to_apply")
        if call not in self._callees:
            links = dict(zip(callee.parameters, call.operands, strict=True))
            self._callees[call] = Constants(self, links)
        return self._callees[call], callee.root.operands[inst.attr("index")]
