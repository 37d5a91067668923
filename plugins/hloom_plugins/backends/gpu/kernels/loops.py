"""The general kernel: each element of the results is computed where it is needed.

Its threads are laid out in one of four ways: one for each vector of results; a team for each row
or each column, if there are long reductions; or a block for each tile, if an operand is transposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hloom import hlo
from hloom.codegen import bodies, indexing
from hloom.codegen.accesses import Accesses, Counter
from hloom.codegen.elements import Elements
from hloom.codegen.index import ZERO, Index, Position, Var, lanes, unflatten
from hloom.codegen.loops import Level, Nest
from hloom.codegen.teams import TeamAccesses
from hloom_plugins.backends.gpu.kernels.teams import (
    SHORTEST_SHARED,
    Formation,
    Team,
    TeamElements,
    widest,
)
from hloom_plugins.backends.gpu.site import BLOCK, Frame, Site, power_of_two
from hloom_plugins.backends.gpu.threads import ALIGNMENT, WARP

_BUSY_THREADS = 1 << 17  # Enough to keep a large GPU busy.
_FEW_ROWS = 128  # Fewer than there are multiprocessors.
_LARGEST_BLOCK = 512  # In a larger one, each thread would have too few registers.
_LARGEST_WIDE_BODY = 400  # Beyond so many elements for a lane, vectors would spill registers.
_TILE, _SHORTEST_TILED, _MOST_TILES = WARP, 8, 4

Visit = Callable[[Frame, Elements, Position], None]


def generate(site: Site) -> bool:
    if not bodies.is_composable(site.body):
        return False
    nests = [Loops(site, accesses) for accesses in bodies.nests(site.body, TeamAccesses)]
    for loops in nests:
        roots = loops.accesses.roots
        if len(nests) == 1 and loops.is_one_to_one:
            site.overwrites.update(bodies.overwrites(site.body, loops.accesses, roots[0]))

        def store(
            _: Frame, elements: Elements, at: Position, roots: Sequence[hlo.Instruction] = roots
        ) -> None:
            for root in reversed(roots):
                elements.at(root, at)

        loops.emit(store)
    return True


class Loops:
    """One nest, and the way in which threads divide it."""

    def __init__(self, site: Site, accesses: Accesses, stores: Sequence[Index] = ()) -> None:
        self.site, self.accesses = site, accesses
        self._loads = list(accesses.loads())
        results = [
            indexing.memory_offset(shape, position)
            for x in site.results
            for _, shape in x.shape.leaves()
            for position in accesses.positions.get(x, ())
        ]
        simple = [*self._loads, *results, *stores, *accesses.landmarks()]
        self._levels = Nest.merging(accesses.counters, simple).levels
        self._lanes = self._widest_vector()
        self._depth, self._formation = self._plan_teams()
        self._tiled_level, self._tiled = (None, []) if accesses.inner else self._plan_tiles()

    @property
    def is_one_to_one(self) -> bool:
        """Whether only one thread ever visits a position. A reduction may visit its whole row."""
        return not (self.accesses.inner or self._tiled)

    def emit(self, visit: Visit) -> None:
        """Emit a kernel that visits every position of the roots, some perhaps more than once."""
        if self._formation:
            self._emit_teams(self._formation, visit)
        elif self._tiled_level:
            self._emit_tiles(self._tiled_level, visit)
        else:
            size, extents = self.accesses.shape.size, _extents(self._levels)
            width = widest(extents[-1], self._lanes) if size >= _BUSY_THREADS else 1
            with self.site.each(size // width) as (frame, number):
                position = self._position(unflatten(number * width + lanes(width), extents))
                visit(frame, frame.elements(self.accesses), position)

    def _widest_vector(self) -> int:
        leaves = [leaf for x in self.accesses.positions for _, leaf in x.shape.leaves()]
        is_variadic = any(len(x.shape.elements) > 2 for x in self.accesses.inner)
        if is_variadic or sum(map(len, self.accesses.positions.values())) > _LARGEST_WIDE_BODY:
            return 1
        return ALIGNMENT // max(4, *(leaf.dtype.itemsize for leaf in leaves if leaf.rank), 0)

    def _counters(self, indices: Sequence[Index]) -> dict[Var, Index]:
        """The value of each counter, given that of each level."""
        values: dict[Var, Index] = dict.fromkeys(self.accesses.counters, ZERO)
        for level, index in zip(self._levels, indices, strict=True):
            extents = [counter.extent for counter in level.counters]
            values |= zip(level.counters, unflatten(index, extents), strict=True)
        return values

    def _position(self, indices: Sequence[Index]) -> Position:
        values = self._counters(indices)
        return tuple(index.substitute(values) for index in self.accesses.position)

    # Rows and columns

    def _plan_teams(self) -> tuple[int, Formation | None]:
        """A row is what the outermost long reductions have in common: so many levels."""
        found: dict[int, list[Sequence[Counter]]] = {}
        for inst, counters in self.accesses.inner.items():
            is_long = math.prod(c.extent for c in counters) >= SHORTEST_SHARED
            for position in self.accesses.positions[inst] if is_long else ():
                used = frozenset().union(*(index.variables for index in position))
                if used <= set(self.accesses.counters) and inst not in self.accesses.guarded:
                    depths = (d for d, x in enumerate(self._levels, 1) if used & set(x.counters))
                    found.setdefault(max(depths, default=0), []).append(counters)
        if not found:
            return 0, None
        depth = min(found)
        outer, rest = _extents(self._levels[:depth]), _extents(self._levels[depth:])
        extents = max(
            (_extents([Level([c]) for c in each]) for each in found[depth]), key=math.prod
        )
        inner = [c for counters in found[depth] for c in counters]
        heavy = [index for index in self._loads if not index.variables.isdisjoint(inner)]
        along = sum(any(abs(index.stride(c) or 0) == 1 for c in inner) for index in heavy)
        across = depth and sum(self._levels[depth - 1].stride(index) == 1 for index in heavy)
        if not rest and across and across >= along:
            formation = _columns(outer, math.prod(extents), self._lanes)
        else:
            formation = _rows(math.prod(outer), max(extents, rest, key=math.prod), self._lanes)
        return depth, formation if formation.size > 1 else None

    def _emit_teams(self, formation: Formation, visit: Visit) -> None:
        outer, rest = _extents(self._levels[: self._depth]), _extents(self._levels[self._depth :])
        with self.site.launch(formation.blocks, formation.threads) as frame:
            team = Team(frame, formation)
            elements, row = TeamElements(team, self.accesses), unflatten(team.row, outer)
            for within, _ in team.steps(rest):
                visit(frame, elements, self._position(row + within))

    # Transposition

    def _plan_tiles(self) -> tuple[Level | None, list[hlo.Instruction]]:
        """Find operands that lie along an outer level in memory, unlike the results."""
        accesses, counters = self.accesses, set(self.accesses.counters)
        if not self._levels or (last := self._levels[-1]).extent < _SHORTEST_TILED:
            return None, []
        crossing = {}
        for x in self.site.body.parameters:
            if len(accesses.positions.get(x, ())) == 1 and x not in accesses.guarded:
                (position,) = accesses.positions[x]
                offset = indexing.memory_offset(x.shape, position)
                is_static = all(index.variables <= counters for index in position)
                if is_static and abs(last.stride(offset) or 0) >= _SHORTEST_TILED:
                    crossing[x] = offset
        for level in self._levels[:-1]:
            tiled = [x for x, offset in crossing.items() if level.stride(offset) == 1]
            if tiled and level.extent >= _SHORTEST_TILED:
                return level, tiled[:_MOST_TILES]
        return None, []

    def _emit_tiles(self, level: Level, visit: Visit) -> None:
        """Read a tile along its operand's rows, and write it along the results'."""
        tiled = [self._levels.index(level), len(self._levels) - 1]
        extents = _extents(self._levels)
        counts = [-(-n // _TILE) if d in tiled else n for d, n in enumerate(extents)]
        with self.site.launch(math.prod(counts), BLOCK) as frame:
            k, corner = frame.k, unflatten(frame.block, counts)
            warp, lane = divmod(frame.thread, _TILE)
            lines = [warp + first for first in range(0, _TILE, BLOCK // _TILE)]

            def indices(*within: Index) -> list[Index]:
                found = list(corner)
                for d, step in zip(tiled, within, strict=True):
                    found[d] = k.least(corner[d] * _TILE + step, extents[d] - 1)
                return found

            # A spare column puts each element of a tile's column in another memory bank.
            tiles = {x: frame.shared(x.dtype, _TILE * (_TILE + 1)) for x in self._tiled}
            for x, tile in tiles.items():
                (position,) = self.accesses.positions[x]
                for line in lines:
                    values = self._counters(indices(lane, line))
                    source = tuple(index.substitute(values) for index in position)
                    tile[line * (_TILE + 1) + lane] = frame.element(x, source)
            frame.barrier()
            for line in lines:
                elements = frame.elements(self.accesses)
                elements.given |= {x: tile[lane * (_TILE + 1) + line] for x, tile in tiles.items()}
                visit(frame, elements, self._position(indices(line, lane)))


def _extents(levels: Sequence[Level]) -> list[int]:
    return [level.extent for level in levels if level.extent != 1]


def _rows(rows: int, extents: Sequence[int], most_lanes: int) -> Formation:
    """A team's threads are neighbours, and read along the row."""
    vectors = math.prod(extents) // widest(extents[-1], most_lanes)
    size = min(power_of_two(vectors), _LARGEST_BLOCK if rows < _FEW_ROWS else BLOCK)
    # Several loads for each thread hide latency, and the smaller team is sooner done merging.
    while size > 4 and vectors <= 2 * size and rows * size > _BUSY_THREADS // 2:
        size //= 2
    return Formation(rows, size, 1, max(size, 128), step_lanes=most_lanes)


def _columns(extents: Sequence[int], length: int, most_lanes: int) -> Formation:
    """Neighbouring threads take neighbouring columns, so a team's threads lie apart."""
    columns = math.prod(extents)
    width = widest(extents[-1], most_lanes) if columns * length >= 4 * _BUSY_THREADS else 1
    stride = min(power_of_two(columns // width), WARP // width if columns >= 4096 else 8)
    wanted = power_of_two(_BUSY_THREADS * width // columns)
    size = min(wanted, power_of_two(length // 4), _LARGEST_BLOCK // stride)
    return Formation(columns, size, stride, max(size * stride, 128), row_lanes=width)
