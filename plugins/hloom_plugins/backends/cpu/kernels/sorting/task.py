"""One sort or top-k, as every method sees it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import hloom
from hloom import hlo
from hloom.codegen.index import Index
from hloom.codegen.loops import Nest
from hloom.codegen.reducers import Values
from hloom_plugins.backends.cpu.kernels.rows import Columns, Row, Rows
from hloom_plugins.backends.cpu.kernels.sorting import orders
from hloom_plugins.backends.cpu.site import Frame, Region, Site, Space

_LONGEST = 2**31 - 1


class Sorting:
    def __init__(self, site: Site) -> None:
        root = site.body.root
        self.site, self._is_top_k = site, root.opcode == "topk"
        shape = root.operands[0].shape
        self.rows = Rows(shape, shape.rank - 1 if self._is_top_k else root.attr("dimensions")[0])
        if self.rows.length > _LONGEST:
            raise hloom.UnsupportedError(f"a row to sort may have at most {_LONGEST} elements")
        self.kept: int = root.attr("k") if self._is_top_k else self.rows.length
        """How many of each row's first elements the result holds."""
        self.order = (
            orders.of_top_k(root) if self._is_top_k else orders.of_comparator(root.attr("to_apply"))
        )
        width = min(map(site.machine.lanes, self.order.columns))
        self._extents = self.rows.outer, self.rows.inner
        self.widths = (1, width) if self.rows.inner >= min(width, self.rows.outer) else (width, 1)
        """For methods with a row in each lane: how many outer and inner places a vector covers."""
        self.groups = math.prod(-(-n // w) for n, w in zip(self._extents, self.widths, strict=True))

    def in_lanes(self, cycles: float) -> Iterator[tuple[Frame, Row, int]]:
        """Emit a launch that loops over vectors of rows, and yield each with its width."""
        nest = Nest.over(self._extents, self.widths)
        nest.share(self.site.machine.tasks(cycles), len(self._extents))
        with self.site.launch(nest.tasks) as frame:
            for position in nest.positions(frame.k, frame.task):
                yield frame, Row(*position), max(index.lanes for index in position)

    def tasks(self, cycles: float) -> int:
        """How many tasks share the rows, if all of them take so long."""
        return min(self.site.machine.tasks(cycles), self.rows.count)

    def reserve(self, space: Space, count: int) -> list[Region]:
        return [self.site.reserve(space, dtype, count) for dtype in self.order.columns]

    def item(self, frame: Frame, row: Row, place: Index) -> Values:
        elements = self.rows.read(frame, row, place)
        k, (shared, own) = frame.k, place.split_lanes() or (place, (0,))
        index = k.value(shared).to(hlo.DType.U32) + k.vector(own, hlo.DType.U32)
        return self.order.item(elements, index.splat(elements[0].lanes))

    def deliver(self, frame: Frame, row: Row, place: Index, item: Values) -> None:
        """Put the elements that an item stands for at a place in the results."""
        index = self.order.index(item)
        elements = self.rows.read(frame, row, frame.k.bind(index, 0, self.rows.length - 1))
        extra = [index.view(hlo.DType.S32)] if self._is_top_k else []
        self.rows.write(frame, row, place, [*elements, *extra])


def columns(frame: Frame, regions: list[Region]) -> Columns:
    return Columns([frame[region] for region in regions])
