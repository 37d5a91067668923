"""Very few of a short row: each element sinks through the best so far, with a row in each lane."""

from __future__ import annotations

import math

from hloom.codegen.index import Index
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting

_MOST_KEPT = 12  # They live in registers.


def estimate(sorting: Sorting) -> float:
    rows, kept = sorting.rows, sorting.kept
    if kept == rows.length or kept > _MOST_KEPT:
        return math.inf
    return rows.length * (sorting.groups * kept * sorting.order.cycles * 0.7 + rows.count)


def generate(sorting: Sorting) -> None:
    order = sorting.order
    for frame, row, width in sorting.in_lanes(estimate(sorting)):
        k = frame.k
        # Only top-k keeps part of a row, and none of its items is as late as all ones.
        best = [
            [k.variable(k.constant(-1, dtype, width)) for dtype in order.columns]
            for _ in range(sorting.kept)
        ]
        with k.loop(sorting.rows.length) as place:
            item = sorting.item(frame, row, place)
            for held in best:
                stays, item = order.in_order([x.value for x in held], item)
                for variable, value in zip(held, stays, strict=True):
                    variable.value = value
        for rank, held in enumerate(best):
            sorting.deliver(frame, row, Index(rank), [x.value for x in held])
