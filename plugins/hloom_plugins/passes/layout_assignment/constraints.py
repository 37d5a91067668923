"""Turn a module into a graph of layout slots.

Each array has a slot, and so has each layout that an instruction demands of an operand. What must
be alike without any copy between, such as a tuple and its parts, shares its slots.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from hloom import hlo
from hloom_plugins.convolution.formats import Layout
from hloom_plugins.passes.layout_assignment import rules
from hloom_plugins.passes.layout_assignment.convolutions import CallLayouts
from hloom_plugins.passes.layout_assignment.correspondence import Correspondence, identity
from hloom_plugins.passes.layout_assignment.propagation import Graph, Link, Slot

Slots: TypeAlias = "Slot | tuple[Slots, ...]"
"""Nested like the value's shape."""
Port = tuple[hlo.Computation, int]
"""A computation with the number of a parameter, or with `RESULT`."""

RESULT = -1
_TRIPS = 16
"""A guess at how often a loop's body runs."""


class Demand(NamedTuple):
    user: hlo.Instruction
    position: int
    slots: Slots


class Constraints:
    def __init__(
        self,
        module: hlo.Module,
        computations: list[hlo.Computation],
        convolutions: Mapping[hlo.Instruction, CallLayouts],
    ) -> None:
        self.graph = Graph()
        self.values: dict[hlo.Instruction, Slots] = {}
        self.demands: list[Demand] = []
        self._convolutions = convolutions
        self._joined: dict[Port, Port] = {}
        self._ports: dict[Port, Slots] = {}
        self._frequency = 1

        frequencies = self._follow_control_flow(computations)
        if module.entry_layout:
            self._fix_signature(module.entry, module.entry_layout)
        for computation in computations:
            self._frequency = frequencies[computation]
            for inst in computation.post_order():
                self.values[inst] = slots = self._visit(inst)
                if inst.shape.layout_details:  # Tiles are chosen for one order of dimensions.
                    _fix(slots, inst.shape)
            self._connect_all(computation.root, self.port(computation, RESULT))

    def port(self, computation: hlo.Computation, number: int) -> Slots:
        port = self._find((computation, number))
        if port not in self._ports:
            inst = computation.root if number == RESULT else computation.parameters[number]
            self._ports[port] = self._open(inst.shape)
        return self._ports[port]

    def _follow_control_flow(
        self, callees_first: list[hlo.Computation]
    ) -> dict[hlo.Computation, int]:
        """Join the ports that must agree, and guess how often each computation runs."""
        frequencies = dict.fromkeys(callees_first, 1)
        for computation in reversed(callees_first):
            for inst, callee in rules.flow_calls(computation):
                frequency = frequencies[computation]
                if inst.opcode == "while":
                    frequency *= _TRIPS
                    self._join((callee, 0), (inst.attr("body"), RESULT))
                elif inst.opcode == "conditional":
                    self._join((callee, RESULT), (inst.attr("branch_computations")[0], RESULT))
                frequencies[callee] = max(frequencies[callee], frequency)
        return frequencies

    def _join(self, a: Port, b: Port) -> None:
        a, b = self._find(a), self._find(b)
        if a != b:
            self._joined[a] = b

    def _find(self, port: Port) -> Port:
        while port in self._joined:
            parent = self._joined[port]
            self._joined[port] = port = self._joined.get(parent, parent)
        return port

    def _fix_signature(self, computation: hlo.Computation, signature: hlo.Signature) -> None:
        for number, shape in (*enumerate(signature.parameters), (RESULT, signature.result)):
            _fix(self.port(computation, number), shape)

    def _visit(self, inst: hlo.Instruction) -> Slots:
        """Record what an instruction wants of its operands, and return its own slots."""
        opcode, operands = inst.opcode, inst.operands
        if rules.shares_layout(inst):
            return self._sharing(inst)
        if opcode in rules.CARRY_LAYOUT:
            return self._carrying(inst)
        if opcode in rules.ANY_LAYOUT:
            return self._open(inst.shape, is_flexible=can_be_remade(inst))
        if opcode in rules.HAND_ON:
            return self.values[operands[0]]
        match opcode:
            case "parameter":
                return self.port(inst.computation, inst.attr("number"))
            case "tuple":
                return tuple(self.values[x] for x in operands)
            case "get-tuple-element":
                whole = self.values[operands[0]]
                assert isinstance(whole, tuple)
                return whole[int(inst.attr("index"))]
            case "while":
                self._demand(inst, 0, self.port(inst.attr("body"), 0))
                return self.port(inst.attr("body"), 0)
            case "conditional":
                for position, branch in enumerate(inst.called_computations, start=1):
                    self._demand(inst, position, self.port(branch, 0))
                return self.port(branch, RESULT)
            case "call" | "fusion":
                (callee,) = inst.called_computations
                if opcode == "fusion":
                    self._fix_signature(callee, callee.signature)
                for position in range(len(operands)):
                    self._demand(inst, position, self.port(callee, position))
                return self.port(callee, RESULT)
        if inst in self._convolutions:
            return self._convolution(inst, self._convolutions[inst])
        if rules.keeps_layouts(inst):
            return self._exactly(inst, [x.shape for x in operands], inst.shape)
        if (shapes := rules.constrained_operands(inst)) is not None:
            return self._exactly(inst, shapes, inst.shape)
        defaults = [x.shape.with_default_layout() for x in operands]
        return self._exactly(inst, defaults, inst.shape.with_default_layout())

    def _sharing(self, inst: hlo.Instruction) -> Slots:
        shape = inst.shape
        parts = shape.elements or (shape,)
        slot = self.graph.slot(parts[0].rank)
        for position, x in enumerate(inst.operands):
            if x.shape.rank == slot.rank > 1:
                self._demand(inst, position, slot)
        if not shape.elements:
            return slot
        return tuple(slot if part.rank == slot.rank else self._open(part) for part in parts)

    def _carrying(self, inst: hlo.Instruction) -> Slots:
        x = inst.operands[0]
        source, slots = self.values[x], self._open(inst.shape)
        if inst.opcode == "copy":
            self._connect_all(x, slots, needs_copy=False)
            return slots
        assert isinstance(source, Slot)
        if inst.opcode == "broadcast" and isinstance(slots, Slot):
            has_order = sum(size != 1 for size in x.shape.dims) > 1 and not source.is_flexible
            slots.is_flexible = not has_order and can_be_remade(inst)
        if inst.opcode == "reduce":
            for other in inst.operands[1 : len(inst.operands) // 2]:
                self._connect_all(other, source, needs_copy=False)
        for slot, shape in _arrays(slots, inst.shape):
            if inst.opcode == "reshape" or min(source.rank, slot.rank) > 1:
                weight = min(x.shape.size, shape.size) * shape.dtype.itemsize * self._frequency
                self.graph.connect(Link(source, slot, Correspondence.of(inst), weight, False))
        return slots

    def _convolution(self, inst: hlo.Instruction, layouts: CallLayouts) -> Slots:
        for position, layout in layouts.operands.items():
            self._demand(inst, position, self._preferred(layout))
        return self._preferred(layouts.result), *map(self._open, inst.shape.elements[1:])

    def _preferred(self, layout: Layout) -> Slot:
        return Slot(len(layout), layout, is_preferred=True)

    def _exactly(
        self, inst: hlo.Instruction, operands: Iterable[hlo.Shape], result: hlo.Shape
    ) -> Slots:
        for position, shape in enumerate(operands):
            self._demand(inst, position, _fix(self._open(shape), shape))
        return _fix(self._open(result), result)

    def _open(self, shape: hlo.Shape, is_flexible: bool = False) -> Slots:
        if shape.is_tuple:
            return tuple(map(self._open, shape.elements))
        slot = self.graph.slot(shape.rank)
        slot.is_flexible = is_flexible
        return slot

    def _demand(self, user: hlo.Instruction, position: int, slots: Slots) -> None:
        self.demands.append(Demand(user, position, slots))
        self._connect_all(user.operands[position], slots)

    def _connect_all(self, value: hlo.Instruction, wanted: Slots, needs_copy: bool = True) -> None:
        given = _arrays(self.values[value], value.shape)
        for (source, shape), (target, _) in zip(given, _arrays(wanted, value.shape), strict=True):
            if source.rank > 1:
                weight = shape.size * shape.dtype.itemsize * self._frequency
                self.graph.connect(Link(source, target, identity(shape.dims), weight, needs_copy))


def can_be_remade(inst: hlo.Instruction) -> bool:
    """Whether making the value again in another layout is better than copying it."""
    return (
        inst.opcode in ("constant", "iota", "broadcast")
        and not (inst.shape.is_tuple or inst.shape.layout_details)
        and not (inst.control_predecessors or inst.control_successors)
    )


def _arrays(slots: Slots, shape: hlo.Shape) -> Iterator[tuple[Slot, hlo.Shape]]:
    if isinstance(slots, Slot):
        yield slots, shape
    else:
        for part, part_shape in zip(slots, shape.elements, strict=True):
            yield from _arrays(part, part_shape)


def _fix(slots: Slots, shape: hlo.Shape) -> Slots:
    """Give the layouts of `shape` to those slots that are still open."""
    for slot, part in _arrays(slots, shape):
        if slot.layout is None:
            slot.layout, slot.is_flexible = part.layout, False
    return slots
