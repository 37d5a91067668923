"""Short rows: Batcher's merge-exchange network, with a row in each lane."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hloom.codegen.index import lanes
from hloom.codegen.memory import Buffer
from hloom.hlo import DType
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting, columns

_LONGEST = 512  # Any more would not stay in the first-level cache.


class _Stage(NamedTuple):
    """Compares i with i + distance, for the first `pairs` places i where i & bit == wanted."""

    bit: int
    wanted: int
    distance: int
    pairs: int


def estimate(sorting: Sorting) -> float:
    rows = sorting.rows
    if rows.length > _LONGEST:
        return math.inf
    exchanges = sum(stage.pairs for stage in _stages(rows.length))
    moves = rows.count * (rows.length + sorting.kept)
    return sorting.groups * exchanges * (sorting.order.cycles + 2) + 2 * moves


def generate(sorting: Sorting) -> None:
    site, length = sorting.site, sorting.rows.length
    regions, stages = sorting.reserve("panel", length * max(sorting.widths)), list(_stages(length))
    table = site.code.data(b"".join(struct.pack("4I", *stage) for stage in stages))
    for frame, row, width in sorting.in_lanes(estimate(sorting)):
        k, items = frame.k, columns(frame, regions)
        numbers = Buffer(k.address_of(table), DType.U32, readonly=True)
        with k.loop(length) as place:
            items[place * width + lanes(width)] = sorting.item(frame, row, place)
        with k.loop(len(stages)) as stage:
            bit, wanted, distance, pairs = (numbers[stage * 4 + i].to(DType.S64) for i in range(4))
            with k.loop(k.bind(pairs, 0, length)) as step:
                first = k.value(step) + (k.value(step) & -bit) + wanted
                low = k.bind(first, 0, length) * width + lanes(width)
                high = low + k.bind(distance, 0, length) * width
                items[low], items[high] = sorting.order.in_order(items[low], items[high])
        with k.loop(sorting.kept) as place:
            sorting.deliver(frame, row, place, items[place * width + lanes(width)])


def _stages(length: int) -> Iterator[_Stage]:
    levels = (length - 1).bit_length()
    for level in reversed(range(levels)):
        bit = 1 << level
        merges = [(bit, (1 << above) - bit) for above in range(levels - 1, level, -1)]
        for wanted, distance in [(0, bit), *merges]:
            periods, rest = divmod(length - distance, 2 * bit)
            yield _Stage(bit, wanted, distance, periods * bit + min(max(rest - wanted, 0), bit))
