"""Compute at compile time the values that lowerings ask for, such as shapes, axes and paddings."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import hloom
from hloom import hlo
from hloom.hlo import Instruction

_NEVER_FOLDED = "parameter", "while", "conditional", "custom-call", "rng"
_MOST_STEPS = 100_000
"""For one result of a call. A few dozen functions that each call the next twice would never end."""


class _Recipe(NamedTuple):
    """How a function computes one of its results."""

    result: Instruction
    parameters: list[Instruction]
    """Those that the result depends on."""
    steps: int
    is_foldable: bool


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
        self._recipes: dict[Instruction, _Recipe] = outer._recipes if outer else {}

    def obstacle(self, x: Instruction) -> Instruction | None:
        """Something that `x` depends on and that is not known, or None if `x` is known."""
        for inst in self._pending(x, self._obstacles):
            if self._outer and inst in self._links:
                found = self._outer.obstacle(self._links[inst])
            elif self._is_foldable(inst):
                found = next(filter(None, map(self._obstacles.get, self._operands(inst))), None)
            else:
                found = inst
            self._obstacles[inst] = found
        return self._obstacles[x]

    def value(self, x: Instruction) -> Any:
        """The array of an instruction that has no obstacle."""
        return self._computed(x, self._values)

    def _computed(self, x: Instruction, values: dict[Instruction, Any]) -> Any:
        for inst in self._pending(x, values):
            operands = [values[operand] for operand in self._operands(inst)]
            if self._outer and inst in self._links:
                values[inst] = self.borrowed[inst] = self._outer.value(self._links[inst])
            elif recipe := self._recipe(inst):
                arguments = dict(zip(recipe.parameters, operands, strict=True))
                values[inst] = self._computed(recipe.result, arguments)
            elif inst.opcode == "constant":
                values[inst] = hlo.literal_of(inst)
            else:
                values[inst] = hloom.evaluate(inst, *operands)
        return values[x]

    def _pending(self, x: Instruction, done: Container[Instruction] = ()) -> list[Instruction]:
        if x in done:
            return []
        return hlo.post_order([x], lambda inst: (y for y in self._operands(inst) if y not in done))

    def _operands(self, inst: Instruction) -> Sequence[Instruction]:
        """The result of a call depends only on some of the arguments, and a shape on none."""
        if recipe := self._recipe(inst):
            return [inst.operands[0].operands[x.attr("number")] for x in recipe.parameters]
        return () if inst in self._links else inst.operands

    def _is_foldable(self, inst: Instruction) -> bool:
        recipe = self._recipe(inst)
        return recipe.is_foldable if recipe else inst.opcode not in _NEVER_FOLDED

    def _recipe(self, inst: Instruction) -> _Recipe | None:
        if inst.opcode != "get-tuple-element" or (call := inst.operands[0]).opcode != "call":
            return None
        result = call.attr("to_apply").root.operands[inst.attr("index")]
        if result not in self._recipes:
            needed = self._pending(result)
            parameters = [x for x in needed if x.opcode == "parameter"]
            steps = len(needed) + sum(
                each.steps for each in filter(None, map(self._recipe, needed))
            )
            is_foldable = all(x.opcode == "parameter" or self._is_foldable(x) for x in needed)
            is_foldable &= steps <= _MOST_STEPS
            self._recipes[result] = _Recipe(result, parameters, steps, is_foldable)
        return self._recipes[result]
