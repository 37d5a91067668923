"""One sort or top-k, as every method sees it."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.codegen.index import Index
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
