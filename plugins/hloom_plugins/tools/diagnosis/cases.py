"""A module with its arguments, and parts of it that compute the very same values."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import attrs

import hloom
from hloom import hlo


@attrs.frozen(eq=False)
class Case:
    module: hlo.Module
    arguments: Sequence[Any]
    values_matter: bool = True
    """If not, as for an error while compiling, the module need not even be fit to evaluate."""

    @functools.cached_property
    def values(self) -> dict[hlo.Instruction, Any]:
        """The value of each of the entry's instructions."""
        values = dict(zip(self.module.entry.parameters, self.arguments, strict=True))
        for inst in self.module.entry.post_order():
            if inst not in values:
                values[inst] = hloom.evaluate(inst, *(values[x] for x in inst.operands))
        return values

    def values_of(self, instructions: Iterable[hlo.Instruction]) -> list[Any]:
        return [self.values[x] for x in instructions] if self.values_matter else []

    def with_entry(self, entry: hlo.Computation, arguments: Sequence[Any]) -> Case:
        """Donations and the entry's layout stay for as long as its signature does."""
        old = self.module
        module = hlo.Module(old.name, entry, debug_tables=old.debug_tables)
        if entry.signature == old.entry.signature:
            module.entry_layout, module.attrs = old.entry_layout, dict(old.attrs)
        return attrs.evolve(self, module=module, arguments=arguments)

    def part(self, kept: Collection[hlo.Instruction], results: Sequence[hlo.Instruction]) -> Case:
        """Compute `results` from `kept`. All else that they read becomes an argument."""
        twins: dict[hlo.Instruction, hlo.Instruction] = {}
        inputs: list[hlo.Instruction] = []
        inside = {x for x in kept if x.opcode != "parameter"}
        for inst in hlo.post_order(results, lambda x: x.operands if x in inside else ()):
            if inst in inside:
                twins[inst] = inst.clone(twins[x] for x in inst.operands)
            else:
                twins[inst] = hlo.parameter(len(inputs), inst.shape, inst.name)
                inputs.append(inst)
        for inst in twins.keys() & inside:
            for predecessor in inside.intersection(inst.control_predecessors) & twins.keys():
                twins[inst].run_after(twins[predecessor])
        root = twins[results[0]] if len(results) == 1 else hlo.tuple(*(twins[x] for x in results))
        entry = hlo.Computation(self.module.entry.name, root, twins.values())
        return self.with_entry(entry, self.values_of(inputs))


def is_fixed(inst: hlo.Instruction) -> bool:
    """Whether it is a constant, or a view of one, which passes and kernels treat specially."""
    while inst.opcode in ("broadcast", "bitcast"):
        inst = inst.operands[0]
    return inst.opcode in ("constant", "iota")
