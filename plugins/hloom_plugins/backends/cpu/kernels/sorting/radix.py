"""Long rows with keys: a stable radix sort, from the least significant digit up."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from hloom.codegen.index import ZERO, Index
from hloom.codegen.loops import share, vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Values
from hloom.hlo import DType
from hloom_plugins.backends.cpu.kernels.rows import Columns, Row, each_block, own_share
from hloom_plugins.backends.cpu.kernels.sorting.orders import ByKeys, Field
from hloom_plugins.backends.cpu.kernels.sorting.task import Sorting, columns
from hloom_plugins.backends.cpu.site import Frame, Space

_SHORTEST_PART = 8192


class _Work(NamedTuple):
    """One part of one row, and the row's memory."""

    frame: Frame
    row: Row
    part: Index
    items: list[Columns]
    counts: Buffer


def estimate(sorting: Sorting) -> float:
    if not isinstance(sorting.order, ByKeys):
        return math.inf
    rows, move = sorting.rows, 3 + 2 * len(sorting.order.columns)
    passes = sum(rows.length * move + (1 << digit.bits) for digit in _digits(sorting))
    return rows.count * (passes + 2 * (rows.length + sorting.kept))


def generate(sorting: Sorting) -> None:
    """Threads take whole rows if there are enough. If not, each step is a launch of its own."""
    site, rows, digits = sorting.site, sorting.rows, _digits(sorting)
    parts = max(min(site.machine.threads // rows.count, rows.length // _SHORTEST_PART), 1)
    space: Space = "panel" if parts == 1 else "scratch"
    held, buckets = 1 if parts == 1 else rows.count, 1 << max(digit.bits for digit in digits)
    regions = [sorting.reserve(space, held * rows.length) for _ in range(2)]
    counts = site.reserve(space, DType.U32, held * parts * buckets)

    def work(frame: Frame, number: Index, part: Index) -> _Work:
        slot = number if parts > 1 else ZERO
        items = [columns(frame, each).shifted(slot * rows.length) for each in regions]
        own_counts = frame[counts].shifted(slot * parts * buckets)
        return _Work(frame, rows.numbered(number), part, items, own_counts)

    steps = _Steps(sorting, parts, buckets).all(digits)
    if parts == 1:
        with site.launch(tasks := sorting.tasks(estimate(sorting))) as frame:
            for number in own_share(frame, tasks, rows.count):
                for step, _ in steps:
                    step(work(frame, number, ZERO))
        return
    for step, is_shared in steps:
        count = parts if is_shared else 1
        with site.launch(rows.count * count) as frame:
            step(work(frame, *divmod(frame.task, count)))


class _Steps:
    def __init__(self, sorting: Sorting, parts: int, buckets: int) -> None:
        self._sorting, self._parts, self._buckets = sorting, parts, buckets
        self._length, self._lanes = sorting.rows.length, sorting.site.lanes

    def all(self, digits: list[Field]) -> list[tuple[Callable[[_Work], None], bool]]:
        """Each step, with whether the parts share it."""
        steps: list[tuple[Callable[[_Work], None], bool]] = [(self._fill, True)]
        for number, digit in enumerate(digits):
            steps += [
                (functools.partial(self._count, digit, number % 2), True),
                (functools.partial(self._accumulate, digit), False),
                (functools.partial(self._move, digit, number % 2), True),
            ]
        return [*steps, (functools.partial(self._deliver, len(digits) % 2), True)]

    def _fill(self, work: _Work) -> None:
        def visit(place: Index) -> None:
            work.items[0][place] = self._sorting.item(work.frame, work.row, place)

        each_block(work.frame.k, work.part, self._parts, self._length, self._lanes, visit)

    def _count(self, digit: Field, side: int, work: _Work) -> None:
        k = work.frame.k
        for i in vectors(k, 1 << digit.bits, self._lanes):
            work.counts[work.part * self._buckets + i] = k.constant(0, DType.U32)
        with k.loop(*share(work.part, self._parts, self._length)) as place:
            work.counts[self._counter(work, digit, work.items[side][place])] += 1

    def _accumulate(self, digit: Field, work: _Work) -> None:
        """Turn each count into the place where that part's items with that digit begin."""
        k = work.frame.k
        total = k.variable(k.constant(0, DType.U32))
        with k.loop(1 << digit.bits) as bucket, k.loop(self._parts) as part:
            counter = part * self._buckets + bucket
            count, work.counts[counter] = work.counts[counter], total.value
            total.value += count

    def _move(self, digit: Field, side: int, work: _Work) -> None:
        k = work.frame.k
        with k.loop(*share(work.part, self._parts, self._length)) as place:
            item = work.items[side][place]
            counter = self._counter(work, digit, item)
            target = work.counts[counter]
            work.counts[counter] = target + 1
            work.items[1 - side][k.bind(target, 0, self._length - 1)] = item

    def _deliver(self, side: int, work: _Work) -> None:
        with work.frame.k.loop(*share(work.part, self._parts, self._sorting.kept)) as place:
            self._sorting.deliver(work.frame, work.row, place, work.items[side][place])

    def _counter(self, work: _Work, digit: Field, item: Values) -> Index:
        mask = (1 << digit.bits) - 1
        bucket = work.frame.k.bind(item[digit.column] >> digit.low & mask, 0, mask)
        return work.part * self._buckets + bucket


def _digits(sorting: Sorting) -> list[Field]:
    assert isinstance(sorting.order, ByKeys)
    widest = 11 if sorting.rows.length >= 4096 else 8
    digits = []
    for column, low, bits in reversed(sorting.order.fields):
        count = -(-bits // widest)
        edges = [low + bits * i // count for i in range(count + 1)]
        digits += [Field(column, edges[i], edges[i + 1] - edges[i]) for i in range(count)]
    return digits
