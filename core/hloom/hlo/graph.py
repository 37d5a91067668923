"""Computations and instructions, and the edits that keep them consistent.

A new instruction is *detached*: it belongs to no computation and is nobody's user, so building
one and dropping it leaves no trace. It joins a computation, along with its detached operands,
when an edit puts it to use. Every edit advances the computation's `revision`, which is how
pipelines notice changes, and first burns fuel, which is how `hloom bisect` stops a pass midway.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from hloom.errors import InvalidHloError
from hloom.framework.logging import vlog
from hloom.hlo import ops
from hloom.hlo.dtypes import DType
from hloom.hlo.fuel import burn, one_rewrite
from hloom.hlo.metadata import Metadata
from hloom.hlo.names import Names
from hloom.hlo.shapes import Shape, Signature

Node = TypeVar("Node")

_clock = itertools.count(1)
_INHERITED = ("frontend_attributes", "sharding")


def post_order(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """List all that `roots` reach, inputs first, without recursion."""
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(inputs(root)))]
        while stack:
            node, pending = stack[-1]
            for other in pending:
                if other not in finished:
                    finished[other] = False
                    stack.append((other, iter(inputs(other))))
                    break
                if not finished[other]:
                    raise InvalidHloError(f"{getattr(other, 'name', other)} depends on itself")
            else:
                finished[node] = True
                order.append(node)
                stack.pop()
    return order


class Instruction:
    """One operation. Build one with `hlo.make` or a helper such as `hlo.add`."""

    __slots__ = (
        "_after", "_attrs", "_before", "_computation", "_name", "_opcode", "_operand_tuple",
        "_operands", "_shape", "_users", "metadata", "verified_as",
    )  # fmt: skip

    def __init__(
        self,
        opcode: str,
        shape: Shape,
        operands: Iterable[Instruction] = (),
        attrs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        self._opcode = opcode
        self._shape = shape
        # A list, and each use's positions, so that replacing one operand of thousands is quick.
        self._operands = list(operands)
        self._operand_tuple: tuple[Instruction, ...] | None = None
        self._users: dict[Instruction, list[int]] = {}
        self._attrs = dict(attrs or ())
        self._after: dict[Instruction, None] = {}
        self._before: dict[Instruction, None] = {}
        self._computation: Computation | None = None
        self._name = name or opcode
        self.metadata = metadata
        self.verified_as: object = None
        """What the verifier last found valid here, so that it need not look again."""

    @property
    def name(self) -> str:
        """Unique within the computation, which changes the suffix of a name that is taken."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if self._computation is not None:
            del self._computation._names[self._name]
            name = self._computation._names.claim(name, self)
        self._name = name

    @property
    def opcode(self) -> str:
        return self._opcode

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        if shape is not self._shape and shape != self._shape:
            self._begin_edit("setting the shape")
        self._shape = shape

    @property
    def dtype(self) -> DType:
        return self._shape.dtype

    @property
    def operands(self) -> tuple[Instruction, ...]:
        if self._operand_tuple is None:
            self._operand_tuple = tuple(self._operands)
        return self._operand_tuple

    @property
    def predecessors(self) -> tuple[Instruction, ...]:
        """All that must run first: the operands, then the control predecessors."""
        return (*self._operands, *self._after)

    @property
    def users(self) -> KeysView[Instruction]:
        """Each instruction that reads this one, once. A live view: copy it to edit in a loop."""
        return self._users.keys()

    @property
    def control_predecessors(self) -> tuple[Instruction, ...]:
        return tuple(self._after)

    @property
    def control_successors(self) -> tuple[Instruction, ...]:
        return tuple(self._before)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that are set, under their names in HLO text."""
        return MappingProxyType(self._attrs)

    def attr(self, name: str) -> Any:
        """One attribute, or the op table's default where it is not set."""
        return self._attrs[name] if name in self._attrs else ops.default(self._opcode, name)

    @property
    def computation(self) -> Computation:
        if self._computation is None:
            raise InvalidHloError(f"{self.name} is not part of a computation")
        return self._computation

    @property
    def is_attached(self) -> bool:
        return self._computation is not None

    @property
    def is_root(self) -> bool:
        return self._computation is not None and self._computation.root is self

    @property
    def is_elementwise(self) -> bool:
        """Whether each result element depends only on the operands' elements at the same index."""
        return ops.is_elementwise(self)

    @property
    def called_computations(self) -> list[Computation]:
        called = []
        for value in self._attrs.values():
            if isinstance(value, Computation):
                called.append(value)
            elif isinstance(value, tuple) and value and isinstance(value[0], Computation):
                called.extend(value)
        return called

    @property
    def has_side_effects(self) -> bool:
        """True as well for an op that hloom does not know, which passes must leave alone."""
        return ops.has_own_side_effects(self) or any(
            callee.has_side_effects for callee in self.called_computations
        )

    @property
    def is_dead(self) -> bool:
        """Whether removing this instruction would change nothing that can be observed."""
        return not (
            self._users or self.is_root or self._opcode == "parameter" or self.has_side_effects
        )

    def set_attrs(self, **changes: Any) -> None:
        """Set attributes, and remove those given as None."""
        for name, value in changes.items():
            old = self._attrs.get(name)
            value = None if value is None else ops.normalized(name, value)
            if old is not value and (name == "literal" or old != value):
                self._begin_edit("set_attrs")
            if value is None:
                self._attrs.pop(name, None)
            else:
                self._attrs[name] = value

    def set_operands(self, operands: Iterable[Instruction]) -> None:
        """Read other operands. The former ones stay in the computation."""
        operands = list(operands)
        if operands == self._operands:
            return
        self._begin_edit("set_operands")
        if self._computation is not None:
            for operand in operands:
                self._computation.add(operand)
            for operand in self._operands:
                operand._users.pop(self, None)
        self._operands, self._operand_tuple = operands, None
        if self._computation is not None:
            self._register_uses()

    def set_operand(self, position: int, operand: Instruction) -> None:
        old, position = self._operands[position], position % len(self._operands)
        if operand is old:
            return
        self._begin_edit("set_operand")
        if self._computation is not None:
            self._computation.add(operand)._users.setdefault(self, []).append(position)
            old._users[self].remove(position)
            if not old._users[self]:
                del old._users[self]
        self._operands[position], self._operand_tuple = operand, None

    def run_after(self, other: Instruction) -> None:
        """Add a control dependency. If one of the two is detached, it joins the other."""
        if other is self or other in self._after:
            return
        if (computation := self._computation or other._computation) is not None:
            burn(self, "run_after")
            computation.add(other)
            computation.add(self)
            computation._touch()
        self._after[other] = other._before[self] = None

    def drop_control_dependencies(self) -> None:
        """Remove the control dependencies on both sides of this instruction."""
        if self._after or self._before:
            self._begin_edit("drop_control_dependencies")
            for predecessor in self._after:
                del predecessor._before[self]
            for successor in self._before:
                del successor._after[self]
            self._after, self._before = {}, {}

    def clone(
        self,
        operands: Iterable[Instruction] | None = None,
        shape: Shape | None = None,
        **changes: Any,
    ) -> Instruction:
        """Return a detached copy, perhaps with other operands, shape or attributes."""
        twin = Instruction(
            self._opcode,
            shape or self._shape,
            self._operands if operands is None else operands,
            self._attrs,
            name=self.name,
            metadata=self.metadata,
        )
        twin.set_attrs(**changes)
        return twin

    def replace_with(self, new: Instruction, *, check_shape: bool = True) -> Instruction:
        """Hand every use to `new`, then remove this instruction and the operands that frees.

        A detached `new` may be built on top of this instruction, which then stays. So does a
        parameter, unless `new` has its number. Instructions that join the computation here inherit
        the metadata unless they have their own, and take over the control dependencies. A `bitcast`
        goes on reading the old layout, from a copy if need be.
        """
        if new is self:
            return new
        if check_shape and not self._shape.is_compatible(new._shape):
            raise InvalidHloError(
                f"cannot replace {self.name}, of shape {self._shape}, "
                f"with {new.name}, of shape {new._shape}"
            )
        with one_rewrite(self, "replace_with"):
            bitcasts = [x for x in self._users if x._opcode == "bitcast" and x is not new]
            self._hand_over(new)
            if bitcasts and check_shape and new._shape != self._shape:
                # They read bytes, so in another layout they would find other values.
                copy = Instruction("copy", self._shape, [new], metadata=self.metadata)
                for bitcast in bitcasts:
                    bitcast.set_operand(0, copy)
        return new

    def _hand_over(self, new: Instruction) -> None:
        computation, users = self.computation, [x for x in self._users if x is not new]
        arrivals = computation._adopt(new)
        if arrivals:
            inherited = (k for k in _INHERITED if k in self._attrs and k not in new._attrs)
            new._attrs |= {name: self._attrs[name] for name in inherited}
        if self.metadata:
            for inst in arrivals or [new]:
                if inst._opcode != "parameter" and not (inst.metadata and inst.metadata.op_name):
                    inst.metadata = self.metadata
        vlog(10, "Replacing instruction {} with {}", self, new)

        for user in users:
            positions = self._users.pop(user)
            for position in positions:
                user._operands[position] = new
            user._operand_tuple = None
            new._users.setdefault(user, []).extend(positions)
            computation._touch()
        if self.is_root:
            computation.root = new
        if self._users or (self._opcode == "parameter" and not self._is_same_parameter(new)):
            return
        for inst, predecessor in itertools.product(arrivals, self._after):
            inst.run_after(predecessor)
        for successor in self.control_successors if arrivals else ():
            successor.run_after(new)
        computation._discard(self)
        if arrivals and new._opcode == self._opcode:
            new.name = self._name

    def _is_same_parameter(self, other: Instruction) -> bool:
        return other._opcode == "parameter" and other._attrs["number"] == self._attrs["number"]

    def _register_uses(self) -> None:
        for position, operand in enumerate(self._operands):
            operand._users.setdefault(self, []).append(position)

    def _begin_edit(self, action: str) -> None:
        if self._computation is not None:
            burn(self, action)
            self._computation._touch()

    def __str__(self) -> str:
        from hloom.hlo.printer import instruction_text

        return instruction_text(self)

    def __repr__(self) -> str:
        return f"<{self.name} = {self._shape} {self._opcode}>"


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
