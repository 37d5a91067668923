"""What a scheduled program is made of: buffers, and the steps that read and write them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import attrs

from hloom import hlo


@attrs.define(eq=False)
class Buffer:
    """A block of memory."""

    size: int
    kind: Literal["parameter", "constant", "result", "temporary"] = "temporary"
    number: int = 0
    """Its place among the arrays of its kind. Temporaries have none."""
    offset: int = 0
    """Where a temporary lies in the arena."""
    values: list[tuple[hlo.Instruction, hlo.ShapeIndex]] = attrs.Factory(list)
    """The values that it holds, in turn or under several names."""
    contents: Any = attrs.field(default=None, repr=False)
    """A constant's array, with its dimensions in memory order."""


@attrs.frozen
class Needs:
    """What a back end's kernel asks of the buffer plan."""

    kernel: Any
    """Whatever the back end will need in order to run it."""
    scratch: int = 0
    """Bytes that it may use while it runs."""
    updates: tuple[int, ...] = ()
    """For each result, the operand whose value the result must hold when the kernel starts."""
    overwrites: frozenset[tuple[int, int]] = frozenset()
    """Pairs (operand, result) that may share a buffer."""
    prepared: int = 0
    """Bytes that it derives ahead of time from one fixed operand, such as packed weights."""
    prepared_from: int = 0


@attrs.define(eq=False)
class Run:
    """Run an instruction's kernel."""

    inst: hlo.Instruction
    operands: list[Buffer]
    results: list[Buffer]
    scratch: Buffer
    needs: Needs
    prepared: Buffer | None = None
    """A constant if it is derived from one. The back end then fills it when it loads."""

    def buffers(self) -> list[Buffer]:
        prepared = [self.prepared] if self.prepared else []
        return [*self.operands, *self.results, self.scratch, *prepared]


@attrs.define(eq=False)
class Prepare:
    """Fill the `prepared` buffer of a run in a loop, from an operand that the loop keeps."""

    run: Run
    source: Buffer
    target: Buffer

    def buffers(self) -> list[Buffer]:
        return [self.source, self.target]


@attrs.define(eq=False)
class Copy:
    source: Buffer
    target: Buffer
    may_swap: bool = False
    """At the end of a loop's body: whether the two may trade addresses until the loop ends."""

    def buffers(self) -> list[Buffer]:
        return [self.source, self.target]


@attrs.define(eq=False)
class Loop:
    """Run `condition`, and then `body` if `predicate` holds, until it does not."""

    condition: list[Step]
    predicate: Buffer
    body: list[Step]
    inst: hlo.Instruction

    @property
    def swaps(self) -> list[Copy]:
        return [step for step in self.body if isinstance(step, Copy) and step.may_swap]

    def buffers(self) -> list[Buffer]:
        return [self.predicate, *(b for step in self.condition + self.body for b in step.buffers())]


@attrs.define(eq=False)
class Branch:
    """Run the branch that `selector` names: the last if out of range, and the first for true."""

    selector: Buffer
    dtype: hlo.DType
    branches: list[list[Step]]

    def buffers(self) -> list[Buffer]:
        inside = (b for branch in self.branches for step in branch for b in step.buffers())
        return [self.selector, *inside]


Step = Run | Prepare | Copy | Loop | Branch


def blocks(step: Step) -> list[list[Step]]:
    """The lists of steps that a step holds."""
    if isinstance(step, Loop):
        return [step.condition, step.body]
    return step.branches if isinstance(step, Branch) else []


def walk(steps: list[Step]) -> Iterator[Step]:
    """Yield each step, followed by those inside it."""
    for step in steps:
        yield step
        for block in blocks(step):
            yield from walk(block)
