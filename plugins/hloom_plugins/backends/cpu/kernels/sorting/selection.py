"""A few of many: a heap of the best so far, which most vectors of a row cannot get into."""

from __future__ import annotations

import math

from hloom.codegen.index import Index, lanes
from hloom.codegen.kernel import INDEX, Kernel
from hloom.codegen.loops import vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Values
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.kernels.rows import Columns, own_share
from hloom_plugins.backends.cpu.kernels.sorting.orders import ByKeys, Order, chosen
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting, columns


def estimate(sorting: Sorting) -> float:
    rows, kept = sorting.rows, sorting.kept
    if kept == rows.length:
        return math.inf
    changes = kept * (2 + math.log(rows.length / kept))  # If the row is in random order.
    return rows.count * (rows.length / 3 + changes * (60 + 12 * math.log2(kept)))


def generate(sorting: Sorting) -> None:
    site, rows, order, kept = sorting.site, sorting.rows, sorting.order, sorting.kept
    assert isinstance(order, ByKeys)
    regions = sorting.reserve("panel", kept)
    with site.launch(tasks := sorting.tasks(estimate(sorting))) as frame:
        k, heap = frame.k, columns(frame, regions)
        arrivals = Columns([Buffer.on_stack(k, dtype, 2 * site.lanes) for dtype in order.columns])
        for number in own_share(frame, tasks, rows.count):
            row = rows.numbered(number)
            with k.loop(kept) as done:
                place = kept - 1 - done
                _sink(k, order, heap, sorting.item(frame, row, place), k.value(place), Index(kept))
            for block in vectors(k, rows.length - kept, 2 * site.lanes):
                with k.when(order.outranks(rows.read(frame, row, block + kept), heap[0]).any()):
                    arrivals[lanes(block.lanes)] = sorting.item(frame, row, block + kept)
                    with k.loop(block.lanes) as lane:
                        item = arrivals[lane]
                        with k.when(order.precedes(item, heap[0])):
                            _sink(k, order, heap, item, k.constant(0), Index(kept))
            with k.loop(kept) as done:
                last = kept - 1 - done
                sorting.deliver(frame, row, last, heap[0])
                _sink(k, order, heap, heap[last], k.constant(0), last)


def _sink(k: Kernel, order: Order, heap: Columns, item: Values, start: Value, size: Index) -> None:
    """Put an item at `start`, or as far below as keeps the worst of all on top."""

    def at(place: Value) -> Index:
        return k.bind(place, 0, 1 << 32)

    hole, last = k.variable(start), k.value(size - 1)
    with k.repeat() as continue_if:
        parent = hole.value
        left = 2 * parent + 1
        continue_if(left <= last)
        a, b = heap[at(left)], heap[at(k.minimum(left + 1, last))]
        takes_right = order.precedes(a, b)
        child = chosen(takes_right, b, a)
        continue_if(order.precedes(item, child))
        heap[at(parent)] = child
        hole.value = left + takes_right.to(INDEX)
    heap[at(hole.value)] = item
