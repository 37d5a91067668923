"""The access analysis for GPUs, on which a team of threads keeps each row in its registers."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.codegen.accesses import Accesses, Counter

_FEWEST_ROWS = 128  # About one for each multiprocessor.
_TEAM_ELEMENTS = 16 << 10  # One team gets through so many in the time that a launch takes.


class TeamAccesses(Accesses):
    """Loops of equal length over a row give each thread the same elements, so nothing is staged."""

    def __init__(self, *roots: hlo.Instruction) -> None:
        self._counters: dict[tuple[int, int], Counter] = {}
        super().__init__(*roots)

    def nested(self, extents: Sequence[int], outer_trips: int) -> tuple[Counter, ...]:
        fresh = super().nested(extents, outer_trips)
        return tuple(self._counters.setdefault((c.extent, c.trips), c) for c in fresh)

    def stage_dims(self, inst: hlo.Instruction) -> None:
        return None

    def is_parallel(self, rows: int, work: int) -> bool:
        is_whole = rows >= self.shape.size and not self.inner  # Alone, it would have no more rows.
        return (
            is_whole or rows >= _FEWEST_ROWS or max(work, self.shape.size) <= rows * _TEAM_ELEMENTS
        )
