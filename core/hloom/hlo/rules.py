"""Rewrite rules, and the worklist that applies them until none fires."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from hloom.errors import HloomError, suggestion
from hloom.framework.logging import vlog
from hloom.hlo.fuel import one_rewrite
from hloom.hlo.graph import Computation, Instruction, post_order
from hloom.hlo.graph.instruction import require_instruction
from hloom.hlo.match import Opcodes, Pattern, is_read_as_bytes
from hloom.hlo.module import Module

Rewrite = Callable[..., Instruction | None]
AnyRewrite = TypeVar("AnyRewrite", bound=Rewrite)

_REWRITES_PER_INSTRUCTION = 50
"""Rules that fire more often than this, on average, are taken to be undoing each other."""


class _Rule(NamedTuple):
    pattern: Pattern
    rewrite: Rewrite
    arguments: tuple[str, ...]


class Rules:
    """An ordered set of rewrite rules. `Rules(a, b)` starts with the rules of `a` and `b`.

    Rules never replace an instruction that is unused, has side effects or is unknown to hloom, nor
    one that has, or whose operands have, control dependencies or dynamic dimensions.
    """

    def __init__(self, *families: Rules) -> None:
        self._rules: list[_Rule] = [rule for family in families for rule in family._rules]
        self._index: dict[tuple[str, Opcodes], list[_Rule]] = {}
        """The rules worth trying, by the opcodes of an instruction and of its operands."""

    @property
    def names(self) -> list[str]:
        return [rule.rewrite.__name__ for rule in self._rules]

    def add(self, pattern: Pattern) -> Callable[[AnyRewrite], AnyRewrite]:
        """Decorate a function that returns the replacement for a match, or None to decline.

        It takes by name any of the captures, `root` (the matched instruction) and `flags`.
        It builds new instructions and edits none.
        """

        def register(rewrite: AnyRewrite) -> AnyRewrite:
            arguments = tuple(inspect.signature(rewrite).parameters)
            known = pattern.names | {"root", "flags"}
            for name in arguments:
                if name not in known:
                    raise HloomError(
                        f"rule {rewrite.__name__} takes '{name}', which its pattern does not "
                        f"always capture{suggestion(name, known)}"
                    )
            self._rules.append(_Rule(pattern, rewrite, arguments))
            self._index.clear()
            return rewrite

        return register

    def without(self, names: Iterable[str]) -> Rules:
        """Return these rules but for the named ones."""
        unwanted, rest = set(names), Rules()
        rest._rules = [rule for rule in self._rules if rule.rewrite.__name__ not in unwanted]
        return rest

    def apply(
        self, target: Module | Computation, flags: object = None, *, layout_sensitive: bool = False
    ) -> None:
        """Rewrite until no rule fires. With `layout_sensitive`, every value keeps its layout."""
        for rule in self._rules if flags is None else ():
            if "flags" in rule.arguments:
                raise HloomError(f"rule {rule.rewrite.__name__} takes flags, so pass them to apply")
        computations = target.computations if isinstance(target, Module) else [target]
        allowance = _REWRITES_PER_INSTRUCTION * sum(map(len, computations))
        for computation in computations:
            self._settle(computation, flags, layout_sensitive, allowance)

    def _settle(
        self, computation: Computation, flags: object, layout_sensitive: bool, allowance: int
    ) -> None:
        worklist = _Worklist(computation)
        for inst in worklist:
            for rewrite, new in self._proposals(inst, flags):
                if not (_may_change(inst) and _fit_layout(new, inst, layout_sensitive)):
                    continue
                name = rewrite.__name__
                vlog(5, "Rule {} rewrites {}", name, inst)
                with one_rewrite(inst, f"rule {name}", rewrite):
                    worklist.replace(inst, new)
                allowance -= 1
                if allowance < 0:
                    raise HloomError(
                        f"the rules do not settle in {computation.name}: "
                        f"{name} is still rewriting {inst.name}"
                    )
                break

    def _proposals(self, inst: Instruction, flags: object) -> Iterator[tuple[Rewrite, Instruction]]:
        for pattern, rewrite, arguments in self._rules_for(inst):
            for captures in pattern.bind(inst, {}):
                given = {"root": inst, "flags": flags, **captures}
                new = rewrite(**{name: given[name] for name in arguments})
                if new is not None and new is not inst:
                    require_instruction(new, f"the result of rule {rewrite.__name__}")
                    yield rewrite, new

    def _rules_for(self, inst: Instruction) -> list[_Rule]:
        operands = inst.operands
        key = inst.opcode, tuple([x.opcode for x in operands]) if len(operands) <= 3 else None
        if (rules := self._index.get(key)) is None:
            rules = self._index[key] = [rule for rule in self._rules if rule.pattern.admits(*key)]
        return rules


class _Worklist:
    """Yields live instructions, operands first, and again when their surroundings change."""

    def __init__(self, computation: Computation) -> None:
        self._stack = list(computation.post_order())[::-1]
        self._waiting = set(self._stack)

    def __iter__(self) -> Iterator[Instruction]:
        while self._stack:
            inst = self._stack.pop()
            self._waiting.remove(inst)
            if inst.users or inst.is_root:
                yield inst

    def replace(self, old: Instruction, new: Instruction) -> None:
        users = list(old.users)
        fresh = [] if new.is_attached else post_order([new], _detached_operands)
        old.replace_with(new)
        # An operand that is down to one user may now match a pattern that asks for that.
        sole_users = [user for x in old.operands if len(x.users) == 1 for user in x.users]
        for inst in (*users, *sole_users, *reversed(fresh)):
            if inst not in self._waiting:
                self._waiting.add(inst)
                self._stack.append(inst)


def _detached_operands(inst: Instruction) -> list[Instruction]:
    return [x for x in inst.operands if not x.is_attached]


def _may_change(inst: Instruction) -> bool:
    return not inst.has_side_effects and not any(
        x.control_predecessors or x.control_successors or x.shape.dynamic_dims
        for x in (inst, *inst.operands)
    )


def _fit_layout(new: Instruction, old: Instruction, layout_sensitive: bool) -> bool:
    """Give `new` the layout of `old` where that matters, and say whether it could be done."""
    if new.shape == old.shape or not (layout_sensitive or is_read_as_bytes(old)):
        return True
    if not new.shape.is_compatible(old.shape):
        return True  # Replacing will report it, with both shapes.
    if new.is_attached or new.opcode == "bitcast":
        return False
    new.shape = old.shape
    return True
