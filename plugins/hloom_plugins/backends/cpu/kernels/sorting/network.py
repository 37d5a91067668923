"""Short rows: Batcher's merge-exchange network, with a row in each lane."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hloom.codegen.index import lanes
from hloom.codegen.loops import Nest
from hloom.codegen.memory import Buffer
from hloom.hlo import DType
from hloom_plugins.backends.cpu.kernels.rows import Row
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting, columns

_LONGEST = 2048


class _Stage(NamedTuple):
    """Compares i with i + distance, for the first `count` places i where i & bit == wanted."""

    bit: int
    wanted: int
    distance: int
    count: int


def estimate(sorting: Sorting) -> float:
    rows = sorting.rows
    if rows.length > _LONGEST:
        return math.inf
    exchanges = sum(stage.count for stage in _stages(rows.length))
    groups = math.prod(-(-extent // width) for extent, width in zip(*_tiling(sorting), strict=True))
    return groups * exchanges * sorting.order.cycles + 2 * rows.count * (rows.length + sorting.kept)


def generate(sorting: Sorting) -> None:
    site, length, (extents, widths) = sorting.site, sorting.rows.length, _tiling(sorting)
    nest = Nest.over(extents, widths)
    nest.share(site.machine.tasks(estimate(sorting)), len(extents))
    regions, stages = sorting.reserve("panel", length * max(widths)), list(_stages(length))
    table = site.code.data(b"".join(struct.pack("4I", *stage) for stage in stages))
    with site.launch(nest.tasks) as frame:
        k, items = frame.k, columns(frame, regions)
        numbers = Buffer(k.address_of(table), DType.U32, readonly=True)
        for position in nest.positions(k, frame.task):
            row, width = Row(*position), max(index.lanes for index in position)
            with k.loop(length) as place:
                items[place * width + lanes(width)] = sorting.item(frame, row, place)
            with k.loop(len(stages)) as stage:
                bit, wanted, distance, count = (
                    numbers[stage * 4 + field].to(DType.S64) for field in range(4)
                )
                with k.loop(k.bind(count, 0, length)) as step:
                    first = k.value(step) + (k.value(step) & -bit) + wanted
                    low = k.bind(first, 0, length) * width + lanes(width)
                    high = low + k.bind(distance, 0, length) * width
                    items[low], items[high] = sorting.order.in_order(items[low], items[high])
            with k.loop(sorting.kept) as place:
                sorting.deliver(frame, row, place, items[place * width + lanes(width)])


def _tiling(sorting: Sorting) -> tuple[list[int], list[int]]:
    """The extents of the loops over the rows, and how many of each a vector covers."""
    rows, machine = sorting.rows, sorting.site.machine
    width = min(map(machine.lanes, sorting.order.columns))
    is_inner = rows.inner >= min(width, rows.outer)
    return [rows.outer, rows.inner], [1, width] if is_inner else [width, 1]


def _stages(length: int) -> Iterator[_Stage]:
    levels = (length - 1).bit_length()
    for level in reversed(range(levels)):
        bit = 1 << level
        merges = [(bit, (1 << above) - bit) for above in range(levels - 1, level, -1)]
        for wanted, distance in [(0, bit), *merges]:
            pairs, rest = divmod(length - distance, 2 * bit)
            yield _Stage(bit, wanted, distance, pairs * bit + min(max(rest - wanted, 0), bit))
