"""An instruction, and the edits that keep its operands and users in step."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, KeysView, Mapping
from types import MappingProxyType
from typing import Any

from hloom.errors import InvalidHloError
from hloom.framework.logging import vlog
from hloom.hlo import ops
from hloom.hlo.dtypes import DType
from hloom.hlo.fuel import burn, one_rewrite
from hloom.hlo.graph.computation import Computation
from hloom.hlo.metadata import Metadata
from hloom.hlo.shapes import Shape

_INHERITED = ("frontend_attributes", "sharding")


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
        require_instruction(new, f"the replacement for {self.name}")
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


def require_instruction(value: object, role: str) -> None:
    if not isinstance(value, Instruction):
        is_term = hasattr(value, "inst")
        hint = "take its .inst" if is_term else "for a number, use hlo.full_like(x, number)"
        raise InvalidHloError(f"{role} must be an instruction, not {type(value).__name__}; {hint}")
