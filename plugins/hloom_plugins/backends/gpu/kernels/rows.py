"""Arrays seen as rows along one dimension, for the kernels that scan and sort them."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import Index, unflatten
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Values


class Rows:
    """Several arrays of equal dimensions. Rows are numbered in the first one's memory order."""

    def __init__(self, buffers: Sequence[Buffer], shapes: Sequence[hlo.Shape], axis: int) -> None:
        self._arrays, self._axis = list(zip(buffers, shapes, strict=True)), axis
        self._others = {d: shapes[0].dims[d] for d in shapes[0].layout[::-1] if d != axis}

    def like(self, buffers: Sequence[Buffer], shapes: Sequence[hlo.Shape]) -> Rows:
        """Other arrays, with their rows numbered in the same way."""
        twin = Rows(buffers, shapes, self._axis)
        twin._others = self._others
        return twin

    def __getitem__(self, at: tuple[Index, Index]) -> Values:
        return [buffer[self._offset(shape, *at)] for buffer, shape in self._arrays]

    def __setitem__(self, at: tuple[Index, Index], values: Values) -> None:
        for (buffer, shape), value in zip(self._arrays, values, strict=True):
            buffer[self._offset(shape, *at)] = value

    def _offset(self, shape: hlo.Shape, row: Index, place: Index) -> Index:
        placed = dict(zip(self._others, unflatten(row, [*self._others.values()]), strict=True))
        return indexing.memory_offset(
            shape, indexing.place(shape.rank, placed | {self._axis: place})
        )
