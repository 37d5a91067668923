"""A computation, which takes instructions in, names them, and lets them go."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hloom.errors import InvalidHloError
from hloom.hlo import ops
from hloom.hlo.fuel import burn, one_rewrite
from hloom.hlo.graph.traversal import post_order
from hloom.hlo.names import Names
from hloom.hlo.shapes import Signature

if TYPE_CHECKING:
    from hloom.hlo.graph.instruction import Instruction

_clock = itertools.count(1)


class Computation:
    """A graph of instructions with one root."""

    # Worked out on demand, and forgotten at each edit.
    _order: list[Instruction] | None
    _numbered: tuple[Instruction, ...] | None
    _callees: tuple[Computation, ...] | None
    _effects: bool | None

    def __init__(self, name: str, root: Instruction, others: Iterable[Instruction] = ()) -> None:
        """Adopt `others` in order, then `root`. Parameters that `root` ignores go in `others`."""
        self.name = name
        self.attrs: dict[str, str] = {}
        """Text that follows the closing brace, such as `execution_thread`."""
        self._instructions: dict[Instruction, None] = {}
        self._parameters: dict[Instruction, None] = {}
        self._names: Names[Instruction] = Names()
        self._root = root
        self._adopt(*others, root)

    @property
    def root(self) -> Instruction:
        return self._root

    @root.setter
    def root(self, root: Instruction) -> None:
        if root is not self._root:
            burn(self, "setting the root")
            self._root = self.add(root)
            self._touch()

    @property
    def instructions(self) -> KeysView[Instruction]:
        """A live view, in no useful order."""
        return self._instructions.keys()

    @property
    def parameters(self) -> Sequence[Instruction]:
        if self._numbered is None:
            self._numbered = tuple(sorted(self._parameters, key=lambda inst: inst.attr("number")))
        return self._numbered

    @property
    def ends(self) -> list[Instruction]:
        """The root, then all that has side effects. What these do not depend on is dead."""
        effects = (x for x in self._instructions if x is not self._root and x.has_side_effects)
        return [self._root, *effects]

    @property
    def signature(self) -> Signature:
        return Signature(tuple(p.shape for p in self.parameters), self._root.shape)

    @property
    def callees(self) -> Sequence[Computation]:
        """The computations that this one calls directly."""
        if self._callees is None:
            called = (c for inst in self._instructions for c in inst.called_computations)
            self._callees = tuple(dict.fromkeys(called))
        return self._callees

    @property
    def has_side_effects(self) -> bool:
        return any(c._has_own_side_effects() for c in post_order([self], lambda c: c.callees))

    def post_order(self) -> Iterator[Instruction]:
        """Yield operands before their users. Safe to edit under: what is removed is passed over."""
        if self._order is None:
            self._order = post_order(self._instructions, lambda x: x.predecessors)
        return (inst for inst in self._order if inst._computation is self)

    def add(self, inst: Instruction) -> Instruction:
        """Adopt an instruction and its detached operands. Edits do this by themselves."""
        if inst._computation is not self:
            self._adopt(inst)
        return inst

    def remove(self, inst: Instruction) -> None:
        """Remove an unused instruction, and the operands that this leaves dead."""
        if inst._computation is not self:
            raise InvalidHloError(f"cannot remove {inst.name}: it is not in {self.name}")
        if inst._users or inst is self._root:
            raise InvalidHloError(f"cannot remove {inst.name}: it is still in use")
        with one_rewrite(inst, "remove"):
            self._discard(inst)

    def _discard(self, inst: Instruction) -> None:
        doomed = [inst]
        while doomed:
            inst = doomed.pop()
            del self._instructions[inst]
            del self._names[inst._name]
            self._parameters.pop(inst, None)
            for successor, predecessor in itertools.product(inst._before, inst._after):
                successor.run_after(predecessor)
            inst.drop_control_dependencies()
            inst._computation = None
            for operand in dict.fromkeys(inst._operands):
                del operand._users[inst]
                if operand.is_dead:
                    doomed.append(operand)
        self._touch()

    def clone(self, callees: Mapping[Computation, Computation] | None = None) -> Computation:
        """Return a copy. It calls the same computations, but for those that `callees` maps."""
        twins: dict[Instruction, Instruction] = {}
        clone_all(self.post_order(), twins)
        for twin in twins.values():
            if callees and twin.called_computations:
                twin._attrs = {k: _redirected(v, callees) for k, v in twin._attrs.items()}
        copy = Computation(self.name, twins[self._root], twins.values())
        copy.attrs = dict(self.attrs)
        return copy

    def __getitem__(self, name: str) -> Instruction:
        return self._names[name]

    def __len__(self) -> int:
        return len(self._instructions)

    def _adopt(self, *roots: Instruction) -> list[Instruction]:
        def detached(instructions: Iterable[Instruction]) -> list[Instruction]:
            found = []
            for inst in instructions:
                if inst._computation is None:
                    found.append(inst)
                elif inst._computation is not self:
                    raise InvalidHloError(
                        f"{inst.name} belongs to {inst._computation.name}, not to {self.name}"
                    )
            return found

        arrivals = post_order(detached(roots), lambda inst: detached(inst.predecessors))
        for inst in arrivals:
            inst._computation = self
            inst._name = self._names.claim(inst._name, inst)
            inst._register_uses()
            self._instructions[inst] = None
            if inst._opcode == "parameter":
                self._parameters[inst] = None
        if arrivals:
            self._touch()
        return arrivals

    def _has_own_side_effects(self) -> bool:
        if self._effects is None:
            self._effects = any(map(ops.has_own_side_effects, self._instructions))
        return self._effects

    def _touch(self) -> None:
        self.revision = next(_clock)
        self._order = self._numbered = self._callees = self._effects = None

    def __str__(self) -> str:
        from hloom.hlo.printer import computation_text

        return computation_text(self)

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


def clone_all(order: Iterable[Instruction], twins: dict[Instruction, Instruction]) -> None:
    """Clone instructions, given operands first, into `twins`, which maps their inputs already."""
    cloned = set()
    for inst in order:
        twin = twins[inst] = inst.clone(twins[x] for x in inst._operands)
        cloned.add(inst)
        for predecessor in inst._after:
            if predecessor in cloned:
                twin.run_after(twins[predecessor])


def _redirected(value: Any, callees: Mapping[Computation, Computation]) -> Any:
    if isinstance(value, Computation):
        return callees.get(value, value)
    if isinstance(value, tuple) and value and isinstance(value[0], Computation):
        return tuple(callees.get(c, c) for c in value)
    return value
