"""Threads that work on one row together: they stride over it, and combine what they find."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hloom.codegen import indexing
from hloom.codegen.accesses import Accesses
from hloom.codegen.elements import Elements, Request, Sweep
from hloom.codegen.index import Index, Lane, Position, lanes, unflatten
from hloom.codegen.reducers import Reducer, Values
from hloom.codegen.values import Value
from hloom.hlo import DType
from hloom_plugins.backends.gpu.site import Frame
from hloom_plugins.backends.gpu.threads import WARP, DeviceBuffer

SHORTEST_SHARED = 16
"""A shorter reduction is left to one thread."""
_MOST_UNROLLED = 8


class Formation(NamedTuple):
    """How a block is divided into teams. All the numbers but `rows` are powers of two."""

    rows: int
    size: int
    """The threads in a team."""
    stride: int
    """How far apart they are. The teams in between take neighbouring rows."""
    threads: int
    row_lanes: int = 1
    """How many rows a team takes at once, in a vector's lanes."""
    step_lanes: int = 1
    """The widest vector along a row."""

    @property
    def blocks(self) -> int:
        return -(-self.rows // (self.threads // self.size * self.row_lanes))


def widest(extent: int, most: int) -> int:
    """The most lanes that divide an extent evenly. `most` is a power of two."""
    return math.gcd(extent, most)


class Team:
    """No thread ever sits out, since barriers need all. One without work repeats the last piece."""

    def __init__(self, frame: Frame, formation: Formation) -> None:
        self.frame, self.formation = frame, formation
        k, (rows, size, stride, _, row_lanes, _) = frame.k, formation
        group, self.member, place = unflatten(frame.number, [0, size, stride])
        last = rows // row_lanes - 1
        number = k.bind(k.value(k.least(group * stride + place, last)), 0, last)
        self.row = number * row_lanes + lanes(row_lanes)
        self._mailboxes: dict[tuple[int, DType, int], DeviceBuffer] = {}

    def steps(self, extents: Sequence[int]) -> Iterator[tuple[Position, Value | None]]:
        """Yield this thread's share of a row, and whether each piece is its own.

        Short rows are unrolled, so that every pass over one finds its values in registers.
        """
        k, size = self.frame.k, self.formation.size
        width = widest(next((n for n in reversed(extents) if n > 1), 1), self.formation.step_lanes)
        vectors = math.prod(extents) // width

        def piece(step: Index) -> tuple[Position, Value | None]:
            number = step * size + self.member
            is_own = k.value(number) < vectors if number.high >= vectors else None
            return unflatten(k.least(number, vectors - 1) * width + lanes(width), extents), is_own

        whole, rest = divmod(vectors, size)
        if whole > _MOST_UNROLLED:
            with k.loop(whole) as step:
                yield piece(step)
        for number in range(whole if whole > _MOST_UNROLLED else 0, whole + bool(rest)):
            yield piece(Index(number))

    def merge(self, reducer: Reducer, totals: Values) -> Values:
        """Combine the members' totals. Each member ends up with the very same bits."""
        frame, size, stride = self.frame, self.formation.size, self.formation.stride
        k, thread = frame.k, frame.k.value(frame.thread)
        for bit in range(stride.bit_length() - 1, min(stride * size, WARP).bit_length() - 1):
            totals = reducer(totals, [frame.shuffle(x, thread ^ 1 << bit) for x in totals])
        if stride * size <= WARP:
            return [frame.shuffle(x, thread & ~(stride * (size - 1))) for x in totals]

        span, width = max(stride, WARP), max(x.lanes for x in totals)
        parts = stride * size // span
        mailboxes = self.mailboxes(totals, frame.count // span * stride * width)

        def slot(part: Index) -> Index:
            return (part * stride + frame.thread % stride) * width + lanes(width)

        with k.when(k.value(frame.thread % span) < stride if span > stride else None):
            for mailbox, x in zip(mailboxes, totals, strict=True):
                mailbox[slot(frame.thread // span)] = x
        frame.barrier()
        first = frame.thread // (span * parts) * parts
        totals = [mailbox[slot(first)] for mailbox in mailboxes]
        for part in range(1, parts):
            totals = reducer(totals, [mailbox[slot(first + part)] for mailbox in mailboxes])
        return totals

    def mailboxes(self, values: Values, size: int) -> list[DeviceBuffer]:
        """Shared memory for each of the values, once every thread is done with its last use."""
        keys = [(number, x.dtype, size) for number, x in enumerate(values)]
        if any(key in self._mailboxes for key in keys):
            self.frame.barrier()
        for key in keys:
            if key not in self._mailboxes:
                self._mailboxes[key] = self.frame.shared(*key[1:])
        return [self._mailboxes[key] for key in keys]


class TeamElements(Elements):
    """Shares out each long reduction whose position all of the team agrees on."""

    def __init__(self, team: Team, accesses: Accesses) -> None:
        super().__init__(team.frame.k, accesses, team.frame.inputs, team.frame.outputs, 1)
        self._team = team

    def sweep(self, request: Request) -> Sweep:
        team, (inst, position, guard) = self._team, request
        k, extents = team.frame.k, indexing.inner_extents(inst)
        variables = {v for index in position for v in index.variables if not isinstance(v, Lane)}
        width = max((index.lanes for index in position), default=1)
        is_common = (
            variables <= team.row.variables and guard is None and k.scope is team.frame.scope
        )
        is_long = math.prod(extents) >= SHORTEST_SHARED
        if not (is_common and is_long) or width > team.formation.row_lanes:
            return super().sweep(request)
        last = next(n for n in reversed(extents) if n > 1)
        width = max(width, widest(last, team.formation.step_lanes))
        return Sweep(width, team.steps(extents), team.merge)
