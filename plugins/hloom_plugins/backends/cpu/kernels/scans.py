"""Cumulative sums and their kin, in linear time."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from hloom.codegen import elementwise, indexing
from hloom.codegen.index import ZERO, Index, unflatten
from hloom.codegen.loops import pieces, vectors
from hloom.codegen.memory import Buffer, register_type
from hloom.codegen.reducers import Reducer, Values
from hloom_plugins.backends.cpu.kernels.rows import Columns, Row, Rows, own_share
from hloom_plugins.backends.cpu.site import Frame, Site

_BLOCK = 8192  # Long rows are cut up, which lets threads share them and keeps sums accurate.
_STRIP = 1024  # How many neighbouring rows advance together, so that reads are long runs.


def generate(site: Site) -> bool:
    root = site.body.root
    found = indexing.cumulation(root)
    if found is None or root.operands != tuple(site.body.parameters):
        return False
    rows = Rows(root.operands[0].shape, found.axis)
    if rows.inner > 1:
        _scan_strips(site, rows, found.backwards)
    elif rows.length > 8 * _BLOCK:
        _scan_blocks(site, rows, found.backwards)
    else:
        tasks = min(site.machine.tasks(root.shape.size / 2), rows.count)
        with site.launch(tasks) as frame:
            scanner = _Scanner(frame, rows, found.backwards)
            for number in own_share(frame, tasks, rows.count):
                scanner.scan(Row(number, ZERO), ZERO, rows.length, scanner.initial)
    pairs = zip(root.shape.leaves(), root.operands, strict=False)
    site.overwrites.update((i, i) for i, ((_, shape), x) in enumerate(pairs) if shape == x.shape)
    return True


def _scan_strips(site: Site, rows: Rows, backwards: bool) -> None:
    """Scan along an outer dimension: each lane follows a row of its own."""
    wanted = site.machine.tasks(site.body.root.shape.size / 2)
    cuts = -(-min(wanted, site.machine.threads) // rows.outer)
    width = min(-(-rows.inner // (cuts * site.lanes)) * site.lanes, _STRIP, rows.inner)
    strips = -(-rows.inner // width)
    tasks = min(wanted, rows.outer * strips)
    with site.launch(tasks) as frame:
        k, scanner = frame.k, _Scanner(frame, rows, backwards)
        totals = Columns([Buffer.on_stack(k, x.dtype, width) for x in scanner.initial])
        for number in own_share(frame, tasks, rows.outer * strips):
            outer, strip = divmod(number, strips)
            for count in pieces(k, strip, width, rows.inner):
                first = strip * width if count == width else Index(rows.inner - count)
                for i in vectors(k, count, site.lanes):
                    totals[i] = scanner.initial
                with k.loop(rows.length) as step:
                    for i in vectors(k, count, site.lanes):
                        row = Row(outer, first + i)
                        totals[i] = total = scanner.combine(totals[i], scanner.read(row, step))
                        scanner.write(row, step, total)


def _scan_blocks(site: Site, rows: Rows, backwards: bool) -> None:
    """Total each block, scan the totals, and then scan each block from where it starts."""
    blocks = -(-rows.length // _BLOCK)
    regions = [
        site.reserve("scratch", register_type(shape.dtype), rows.count * blocks)
        for _, shape in site.body.root.shape.leaves()
    ]
    tasks = min(site.machine.tasks(site.body.root.shape.size / 2), rows.count * blocks)

    def own_blocks(frame: Frame) -> Iterator[tuple[Index, Row, Index, int]]:
        for number in own_share(frame, tasks, rows.count * blocks):
            row, block = unflatten(number, [rows.count, blocks])
            for count in pieces(frame.k, block, _BLOCK, rows.length):
                yield number, Row(row, ZERO), block * _BLOCK, count

    with site.launch(tasks) as frame:
        scanner, totals = _Scanner(frame, rows, backwards), Columns([frame[r] for r in regions])
        for number, row, first, count in own_blocks(frame):
            totals[number] = scanner.total(row, first, count)
    with site.launch(1) as frame, frame.k.loop(rows.count) as number:
        scanner, totals = _Scanner(frame, rows, backwards), Columns([frame[r] for r in regions])
        carried = [frame.k.variable(x) for x in scanner.initial]
        with frame.k.loop(number * blocks, (number + 1) * blocks) as block:
            before, own = [x.value for x in carried], totals[block]
            totals[block] = before
            for variable, value in zip(carried, scanner.combine(before, own), strict=True):
                variable.value = value
    with site.launch(tasks) as frame:
        scanner, totals = _Scanner(frame, rows, backwards), Columns([frame[r] for r in regions])
        for number, row, first, count in own_blocks(frame):
            scanner.scan(row, first, count, totals[number])


class _Scanner:
    """Counts steps in the direction of the scan, whichever way that runs in memory."""

    def __init__(self, frame: Frame, rows: Rows, backwards: bool) -> None:
        self._frame, self._rows, self._backwards = frame, rows, backwards
        root = frame.site.body.root
        self._reducer = Reducer(frame.k, root.attr("to_apply"))
        self._dtypes = [shape.dtype for _, shape in root.shape.leaves()]
        self.initial = [frame.inputs[x][0] for x in root.operands[len(self._dtypes) :]]
        self._identity = self._reducer.identity(self.initial)

    def read(self, row: Row, step: Index) -> Values:
        return self._rows.read(self._frame, row, self._place(step))

    def write(self, row: Row, step: Index, totals: Values) -> None:
        values = list(map(elementwise.rounded, totals, self._dtypes))
        self._rows.write(self._frame, row, self._place(step), values)

    def combine(self, earlier: Values, later: Values) -> Values:
        return self._reducer(later, earlier) if self._backwards else self._reducer(earlier, later)

    def scan(self, row: Row, first: Index, count: int, start: Values) -> None:
        self._sweep(row, first, count, start, lambda step, totals: self.write(row, step, totals))

    def total(self, row: Row, first: Index, count: int) -> Values:
        return self._sweep(row, first, count, self._identity, lambda step, totals: None)

    def _sweep(
        self,
        row: Row,
        first: Index,
        count: int,
        start: Values,
        visit: Callable[[Index, Values], None],
    ) -> Values:
        k, width = self._frame.k, min(self._frame.site.lanes, count)
        carried = [k.variable(x.splat(width)) for x in start]
        for step in vectors(k, count, width):
            used = step.lanes
            local = self._across_lanes(self.read(row, first + step), used)
            before = [x.value for x in carried]
            visit(first + step, self.combine([x.shuffle(range(used)) for x in before], local))
            # Only this one operation waits for the vector before.
            after = self.combine(before, [x.shuffle([used - 1] * width) for x in local])
            for variable, value in zip(carried, after, strict=True):
                variable.value = value
        return [x.value.lane(0) for x in carried]

    def _across_lanes(self, values: Values, width: int) -> Values:
        for distance in (1 << bit for bit in range((width - 1).bit_length())):
            order = range(width - distance, 2 * width - distance)
            pairs = zip(self._identity, values, strict=True)
            earlier = [fill.splat(width).shuffle(order, x) for fill, x in pairs]
            values = [x.splat(width) for x in self.combine(earlier, values)]
        return values

    def _place(self, step: Index) -> Index:
        return self._rows.length - 1 - step if self._backwards else step
