"""Long rows with any comparator: a bottom-up merge sort without unpredictable branches."""

from __future__ import annotations

import math

from hloom.codegen.kernel import INDEX, Kernel
from hloom.codegen.loops import vectors
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.kernels.rows import Columns, own_share
from hloom_plugins.backends.cpu.kernels.sorting.orders import ByComparator, chosen
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting, columns


def estimate(sorting: Sorting) -> float:
    if not isinstance(sorting.order, ByComparator):
        return math.inf
    rows = sorting.rows
    return rows.count * rows.length * rows.length.bit_length() * (8 + sorting.order.cycles / 2)


def generate(sorting: Sorting) -> None:
    site, rows, order = sorting.site, sorting.rows, sorting.order
    assert isinstance(order, ByComparator)
    length, levels = rows.length, (rows.length - 1).bit_length()
    regions = sorting.reserve("panel", 2 * length)
    with site.launch(tasks := sorting.tasks(estimate(sorting))) as frame:
        k, items = frame.k, columns(frame, regions)
        for number in own_share(frame, tasks, rows.count):
            row = rows.numbered(number)
            for place in vectors(k, length, site.lanes):
                items[place] = sorting.item(frame, row, place)
            with k.loop(levels) as level:
                source, target = (items.shifted((level + i) % 2 * length) for i in range(2))
                run, start = k.constant(1) << k.value(level), k.variable(k.constant(0))
                with k.repeat() as continue_if:
                    first = start.value
                    continue_if(first < length)
                    middle, start.value = (k.minimum(first + n * run, length) for n in (1, 2))
                    _merge(k, order, source, target, (first, middle, start.value))
            with k.loop(length) as place:
                sorting.deliver(frame, row, place, items[place + levels % 2 * length])


def _merge(
    k: Kernel,
    order: ByComparator,
    source: Columns,
    target: Columns,
    edges: tuple[Value, Value, Value],
) -> None:
    first, middle, end = edges
    left, right = k.variable(first), k.variable(middle)
    with k.loop(*(k.bind(x, 0, 1 << 32) for x in (first, end))) as place:
        i, j = left.value, right.value
        # A run that has ended is still read, within bounds, but never chosen.
        a, b = (source[k.bind(x, 0, 1 << 32)] for x in (i, k.minimum(j, end - 1)))
        takes_right = (j < end) & ((i >= middle) | order.overtakes(b, a))
        target[place] = chosen(takes_right, b, a)
        left.value, right.value = i + (~takes_right).to(INDEX), j + takes_right.to(INDEX)
