"""Arrays seen as rows along one dimension, for the kernels that scan and sort them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import Index, lanes, unflatten
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import share
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Values
from hloom_plugins.backends.cpu.site import Frame


class Row(NamedTuple):
    """A place among the dimensions that lie outside the axis in memory, and those inside it."""

    outer: Index
    inner: Index


class Rows:
    def __init__(self, shape: hlo.Shape, axis: int) -> None:
        order = shape.layout[::-1]
        self._axis, self._rank = axis, shape.rank
        self._outside = {d: shape.dims[d] for d in order[: order.index(axis)]}
        self._inside = {d: shape.dims[d] for d in order[order.index(axis) + 1 :]}
        self.outer, self.inner = (math.prod(x.values()) for x in (self._outside, self._inside))
        self.count, self.length = self.outer * self.inner, shape.dims[axis]

    def numbered(self, number: Index) -> Row:
        return Row(*divmod(number, self.inner))

    def read(self, frame: Frame, row: Row, place: Index) -> Values:
        """One element of each operand that is no scalar."""
        arrays = [x for x in frame.site.body.parameters if x.shape.rank]
        return [frame.inputs[x][self._offset(x.shape, row, place)] for x in arrays]

    def write(self, frame: Frame, row: Row, place: Index, values: Values) -> None:
        root = frame.site.body.root
        results = zip(frame.outputs[root], root.shape.leaves(), values, strict=True)
        for buffer, (_, shape), value in results:
            buffer[self._offset(shape, row, place)] = value

    def _offset(self, shape: hlo.Shape, row: Row, place: Index) -> Index:
        placed = {self._axis: place}
        for dims, index in ((self._outside, row.outer), (self._inside, row.inner)):
            placed |= zip(dims, unflatten(index, list(dims.values())), strict=True)
        return indexing.memory_offset(shape, indexing.place(self._rank, placed))


class Columns:
    """Several buffers that are indexed together."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self._buffers = buffers

    def __getitem__(self, place: Index | int) -> Values:
        return [buffer[place] for buffer in self._buffers]

    def __setitem__(self, place: Index | int, values: Values) -> None:
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer[place] = value

    def shifted(self, place: Index | int) -> Columns:
        return Columns([buffer.shifted(place) for buffer in self._buffers])


def own_share(frame: Frame, tasks: int, total: int) -> Iterator[Index]:
    """Loop over this task's part of `range(total)`."""
    with frame.k.loop(*share(frame.task, tasks, total)) as number:
        yield number


def each_block(
    k: Kernel, part: Index, parts: int, length: int, width: int, visit: Callable[[Index], None]
) -> None:
    """Visit one part of `range(length)` in vectors. The last part ends with a shorter one."""
    whole, rest = divmod(length, width)
    if whole:
        with k.loop(*share(part, parts, whole)) as step:
            visit(step * width + lanes(width))
    if rest:
        with k.when(k.value(part).equals(parts - 1) if parts > 1 else None):
            visit(lanes(rest) + whole * width)
