"""Write the chosen layouts into the module, and add the copies that they call for."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom_plugins.passes.layout_assignment.constraints import (
    RESULT,
    Constraints,
    Slots,
    can_be_remade,
)


def rewrite(computations: list[hlo.Computation], solved: Constraints) -> None:
    for inst, slots in solved.values.items():
        inst.shape = _laid_out(inst.shape, slots)
    converter = _Converter()
    for user, position, slots in solved.demands:
        user.set_operand(position, converter.convert(user.operands[position], slots))
    for computation in computations:
        computation.root = converter.convert(computation.root, solved.port(computation, RESULT))
    converter.remove_leftovers()


def _laid_out(shape: hlo.Shape, slots: Slots) -> hlo.Shape:
    if isinstance(slots, tuple):
        parts = tuple(map(_laid_out, shape.elements, slots))
        return shape if parts == shape.elements else hlo.Shape.tuple_of(parts)
    assert slots.layout is not None
    return shape if shape.layout == slots.layout else shape.with_layout(slots.layout)


class _Converter:
    """Gives values in other layouts, making each only once."""

    def __init__(self) -> None:
        self._made: dict[tuple[hlo.Instruction, hlo.Shape], hlo.Instruction] = {}

    def convert(self, value: hlo.Instruction, slots: Slots) -> hlo.Instruction:
        shape = _laid_out(value.shape, slots)
        if shape is value.shape:
            return value
        if (value, shape) not in self._made:
            new = self._made[value, shape] = self._make(value, shape, slots)
            new.metadata = value.metadata
            hloom.vlog(2, "Giving {} the layout of {}", value, shape)
        return self._made[value, shape]

    def _make(self, value: hlo.Instruction, shape: hlo.Shape, slots: Slots) -> hlo.Instruction:
        if isinstance(slots, tuple):
            parts = (_element(value, index) for index in range(len(slots)))
            return hlo.tuple(*map(self.convert, parts, slots))
        if can_be_remade(value):
            return value.clone(shape=shape)
        return hlo.make("copy", value, shape=shape)

    def remove_leftovers(self) -> None:
        """Remove the tuples and broadcasts whose every user has moved on to a twin."""
        for value, _ in self._made:
            if value.is_attached and value.is_dead:
                value.computation.remove(value)


def _element(value: hlo.Instruction, index: int) -> hlo.Instruction:
    return value.operands[index] if value.opcode == "tuple" else hlo.get_tuple_element(value, index)
