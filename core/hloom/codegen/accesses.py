"""How often, and at which positions, one loop nest would compute each instruction in it.

Fusing is composing element functions, and the builder hoists each to the outermost loop that
knows its position. A row's maximum is thus computed once a row, and a value that several of the
row's loops need is *staged*: computed once into a small buffer. The fusion pass asks this
analysis what a producer would cost, and back ends ask it how to order and vectorize their loops.
"""

from __future__ import annotations

import collections
import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import Index, Position, Var, flatten

_STAGE_BYTES = 32 << 10  # Within the first-level cache.
_ALL_STAGES_BYTES = 128 << 10  # They live on the stack.
_VECTOR = 8  # Elements.
_FEWEST_ROWS = 8  # With fewer, sharing rows among threads leaves some idle.
_SERIAL_ELEMENTS = 16 << 10  # Less work than this is not shared among threads anyway.


class Counter(Var):
    """An unknown index that changes `trips` times in all."""

    def __init__(self, extent: int, trips: int) -> None:
        super().__init__(0, extent - 1)
        self.extent, self.trips = extent, trips


class Reach(enum.IntEnum):
    """Which of an instruction's elements the nest visits."""

    SOME = 0
    ALL = 1
    EACH_ONCE = 2


class Stage(NamedTuple):
    """A buffer for the part of a value in which only the `free` dimensions vary."""

    free: tuple[int, ...]
    counters: tuple[Counter, ...]


def trips(position: Iterable[Index]) -> int:
    """How many times a value at this position is computed, after hoisting."""
    counters = (var for index in position for var in index.variables)
    return max((var.trips for var in counters if isinstance(var, Counter)), default=1)


class Accesses:
    """Starts from roots of equal dimensions. `add` the other instructions, users first."""

    def __init__(self, *roots: hlo.Instruction) -> None:
        self.roots: tuple[hlo.Instruction, ...] = ()
        self.shape = next(roots[0].shape.leaves())[1]
        self.order = self.shape.layout[::-1]
        """The roots' dimensions, outermost loop first."""
        self.counters = self.nested([self.shape.dims[d] for d in self.order], 1)
        self.position = indexing.place(self.shape.rank, _indices(self.order, self.counters))
        self.members: dict[hlo.Instruction, None] = {}
        self.positions: dict[hlo.Instruction, dict[Position, None]] = collections.defaultdict(dict)
        self.reach: dict[hlo.Instruction, Reach] = collections.defaultdict(lambda: Reach.SOME)
        self.carrier: dict[hlo.Instruction, hlo.Instruction] = {}
        """For what is reached `EACH_ONCE`, the user through which that is so."""
        self.guarded: set[hlo.Instruction] = set()
        self.bounds: list[tuple[hlo.Instruction, indexing.Bound]] = []
        self.inner: dict[hlo.Instruction, tuple[Counter, ...]] = {}
        self.stages: dict[hlo.Instruction, Stage] = {}
        self.lane_by_lane: set[hlo.Instruction] = set()
        """The reductions that a back end wants vectorized along their rows even under a vector."""
        self._staged_bytes = 0
        self._stage_reads: list[Index] = []
        for root in roots:
            self.add_root(root)

    def add_root(self, root: hlo.Instruction) -> None:
        self.roots += (root,)
        self.positions[root][self.position] = None
        self.reach[root] = Reach.EACH_ONCE

    @classmethod
    def of(cls, roots: Sequence[hlo.Instruction]) -> Accesses:
        """Analyse all that the roots depend on within their computation."""
        accesses = cls(*roots)
        for inst in reversed(list(roots[0].computation.post_order())):
            if inst in accesses.positions and inst.opcode != "parameter":
                accesses.add(inst)
        return accesses

    def add(self, inst: hlo.Instruction) -> None:
        self.members[inst] = None
        if (free := self.stage_dims(inst)) is not None:
            self._stage(inst, free)
        if not inst.shape.size:
            return
        extents = indexing.inner_extents(inst)
        outer = max(map(trips, self.positions[inst]))
        if inst.opcode in indexing.REDUCTIONS:
            inner = self.inner[inst] = self.nested(extents, outer)
        else:
            inner = ()
        for position in self.positions[inst]:
            starts = indexing.start_reads(inst, position)
            counters = inner or list(map(_start, starts, extents))
            for read in (*starts, *indexing.reads(inst, position, tuple(map(Index.of, counters)))):
                if not any(bound.never_holds for bound in read.bounds):
                    self._record(inst, read)

    def nested(self, extents: Sequence[int], outer_trips: int) -> tuple[Counter, ...]:
        """The counters of nested loops that start so many times."""
        return tuple(
            Counter(extent, outer_trips * math.prod(extents[: d + 1]))
            for d, extent in enumerate(extents)
        )

    def evaluations(self, inst: hlo.Instruction) -> int:
        """How many of its elements the nest computes or loads, counting repeats."""
        return sum(map(trips, self.positions.get(inst, ())))

    def stage_dims(self, inst: hlo.Instruction) -> tuple[int, ...] | None:
        """The free dimensions of a stage that would spare `inst` from being computed twice."""
        shape = inst.shape
        if inst.opcode in indexing.VIEWS or not (inst.operands and shape.is_array and shape.rank):
            return None
        if inst in self.guarded or self.evaluations(inst) < 1.5 * shape.size:
            return None
        first, *others = self.positions[inst]
        agreed = {
            d: trips([index])
            for d, index in enumerate(first)
            if index.variables <= set(self.counters) and all(p[d] == index for p in others)
        }
        minor = indexing.minor_dim(shape) or 0
        for rows in sorted({1, *agreed.values()}, reverse=True):
            free = tuple(d for d in shape.layout[::-1] if agreed.get(d, math.inf) > rows)
            if minor not in free and shape.dims[minor] >= _VECTOR:
                continue  # Vectors would have to run across memory, one column at a time.
            row = math.prod(shape.dims[d] for d in free)
            room = min(_STAGE_BYTES, _ALL_STAGES_BYTES - self._staged_bytes)
            if rows * row <= shape.size and 1 < row <= room // max(shape.dtype.itemsize, 4):
                is_whole = rows == 1 and shape.size != self.shape.size
                return free if self.is_parallel(rows, shape.size) and not is_whole else None
        return None

    def is_parallel(self, rows: int, work: int) -> bool:
        """Whether threads stay busy if the nest can be split into no more than `rows` parts."""
        return rows >= _FEWEST_ROWS or max(work, self.shape.size) <= _SERIAL_ELEMENTS

    def work(self) -> int:
        """The number of element operations, roughly."""
        return sum(
            self.evaluations(inst) * math.prod(c.extent for c in self.inner.get(inst, ()))
            for inst in self.positions
            if inst.opcode not in indexing.VIEWS or inst in self.roots
        )

    def loads(self) -> Iterator[Index]:
        """The offset of each read of memory."""
        for inst, positions in self.positions.items():
            if inst not in self.members or inst.opcode == "constant":
                yield from (indexing.memory_offset(inst.shape, p) for p in positions)

    def landmarks(self) -> Iterator[Index]:
        """The indices other than load offsets that should stay simple when loops are merged."""
        yield from (bound.value for _, bound in self.bounds)
        yield from self._stage_reads
        for inst in self.members:
            for position in self.positions[inst]:
                if inst.opcode == "iota":
                    yield position[inst.attr("iota_dimension")]
                elif inst in self.inner or inst in self.stages or inst in self.roots:
                    yield flatten(position, indexing.result_dims(inst))

    def row_counters(self) -> list[frozenset[Var]]:
        """For each stage, the counters that say which part of the value it holds."""
        return [
            frozenset().union(*(i.variables for i in indexing.without(position, stage.free)))
            for inst, stage in self.stages.items()
            for position in self.positions[inst]
        ]

    def _stage(self, inst: hlo.Instruction, free: tuple[int, ...]) -> None:
        kept = indexing.without(next(iter(self.positions[inst])), free)
        counters = self.nested([inst.shape.dims[d] for d in free], trips(kept))
        self.stages[inst] = Stage(free, counters)
        extents = [counter.extent for counter in counters]
        self._stage_reads += [flatten([p[d] for d in free], extents) for p in self.positions[inst]]
        self._staged_bytes += math.prod(c.extent for c in counters) * max(inst.dtype.itemsize, 4)
        position = indexing.place(inst.shape.rank, _indices(free, counters), kept)
        self.positions[inst] = {position: None}
        self.reach[inst] = min(self.reach[inst], Reach.ALL)

    def _record(self, user: hlo.Instruction, read: indexing.Read) -> None:
        x = read.operand
        self.positions[x][read.position] = None
        self.bounds += [(user, bound) for bound in read.bounds]
        if read.bounds or user in self.guarded:
            self.guarded.add(x)
        if user.opcode in indexing.REARRANGEMENTS or (
            indexing.is_pointwise(user) and x.shape.size == user.shape.size
        ):
            reach = self.reach[user]
        elif (
            indexing.is_pointwise(user)
            or user.opcode == "broadcast"
            or (user.opcode == "reduce" and user.operands[0].shape.size)
        ):
            reach = min(self.reach[user], Reach.ALL)
        else:
            reach = Reach.SOME
        if reach > self.reach[x]:
            self.reach[x], self.carrier[x] = reach, user


def _start(read: indexing.Read, extent: int) -> Counter | int:
    if read.operand.opcode == "constant" and read.operand.shape.size == 1:
        return min(max(int(hlo.literal_of(read.operand).item()), 0), extent - 1)
    return Counter(extent, trips(read.position))


def _indices(dims: Sequence[int], counters: Sequence[Counter]) -> dict[int, Index]:
    return {d: Index.of(counter) for d, counter in zip(dims, counters, strict=True)}
