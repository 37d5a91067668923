"""Which arrays of a computation XLA will put in one buffer, whether or not that is safe."""

from __future__ import annotations

import re
from typing import NamedTuple

from hloom import hlo

_INDEX = r"\{([\d, ]*)\}"
_ALIAS = re.compile(rf"{_INDEX}: *\((\d+), *{_INDEX}")
_PASSING_ON = ("bitcast", "opt-barrier", "add-dependency", "domain")


class Value(NamedTuple):
    """One array in the result of an instruction."""

    inst: hlo.Instruction
    path: hlo.ShapeIndex


class Operand(NamedTuple):
    """One array in an operand of an instruction."""

    position: int
    path: hlo.ShapeIndex


Pairs = dict[hlo.ShapeIndex, Operand]


class Buffers:
    def __init__(self, computation: hlo.Computation) -> None:
        self.holds: dict[hlo.Instruction, dict[hlo.ShapeIndex, Value]] = {}
        """Where each array of a result was computed. Tuples and bitcasts compute none."""
        self.readers: dict[Value, list[hlo.Instruction]] = {}
        """An instruction is listed as often as it reads the value."""
        self.overwrites: dict[Value, Operand] = {}
        """For a value that is computed in place, the operand whose buffer it takes."""
        self.first: dict[Value, Value] = {}
        """The first value in each value's buffer."""
        for inst in computation.post_order():
            self.holds[inst] = self._visit(inst)
        self.results = self.holds[computation.root]

    def value_of(self, inst: hlo.Instruction, operand: Operand) -> Value:
        return self.holds[inst.operands[operand.position]][operand.path]

    def results_in_parameters(self) -> dict[hlo.ShapeIndex, Value]:
        """For each parameter's buffer that holds a result, one such result and the parameter."""
        paths = {self.first[value]: path for path, value in self.results.items()}
        return {path: first for first, path in paths.items() if first.inst.opcode == "parameter"}

    def _visit(self, inst: hlo.Instruction) -> dict[hlo.ShapeIndex, Value]:
        given = [self.holds[x] for x in inst.operands]
        paths = [path for path, leaf in inst.shape.leaves() if leaf.is_array]
        if inst.opcode == "tuple":
            return {path: given[path[0]][path[1:]] for path in paths}
        if inst.opcode == "get-tuple-element":
            return {path: given[0][(inst.attr("index"), *path)] for path in paths}
        if inst.opcode in _PASSING_ON or (inst.opcode == "copy" and inst.shape.is_tuple):
            return given[0]
        for operand in given:
            for value in operand.values():
                self.readers[value].append(inst)
        held, (in_place, passed_on) = {}, _reuse(inst)
        for path in paths:
            if path in passed_on:
                held[path] = self.value_of(inst, passed_on[path])
                continue
            value = held[path] = Value(inst, path)
            self.readers[value], self.first[value] = [], value
            if path in in_place:
                self.overwrites[value] = in_place[path]
                self.first[value] = self.first[self.value_of(inst, in_place[path])]
        return held


def aliases(text: object) -> Pairs:
    """Read an `input_output_alias` or an `output_to_operand_aliasing`."""

    def path(numbers: str) -> hlo.ShapeIndex:
        return tuple(map(int, numbers.replace(",", " ").split()))

    found = _ALIAS.findall(str(text or ""))
    return {path(result): Operand(int(number), path(part)) for result, number, part in found}


def _reuse(inst: hlo.Instruction) -> tuple[Pairs, Pairs]:
    """The results that overwrite an operand, and those that are one, unchanged."""
    if inst.opcode in ("dynamic-update-slice", "scatter"):
        return {path: Operand(n, ()) for n, (path, _) in enumerate(inst.shape.leaves())}, {}
    in_place = aliases(inst.attrs.get("output_to_operand_aliasing"))
    passed_on: Pairs = {}
    if inst.opcode == "while":
        body: hlo.Computation = inst.attr("body")
        for path, value in Buffers(body).results.items():
            is_unchanged = value == (body.parameters[0], path)
            (passed_on if is_unchanged else in_place)[path] = Operand(0, path)
    elif inst.opcode in ("call", "fusion"):
        inside = Buffers(*inst.called_computations)
        for path, first in inside.results_in_parameters().items():
            operand = Operand(first.inst.attr("number"), first.path)
            if first != inside.results[path]:
                in_place[path] = operand
            elif inst.opcode == "call":  # A fusion writes all of its results.
                passed_on[path] = operand
    return in_place, passed_on
