"""Slices, with constant or computed starts, and writes to them."""

from __future__ import annotations

from typing import NamedTuple

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    converted,
    padded,
    require,
    reshaped,
    spread,
)
from hloom_plugins.frontends.tensorflow.ops.offsets import difference, elements
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


class _Axis(NamedTuple):
    """The elements taken along one dimension, counted upwards."""

    start: int | Instruction
    size: int
    stride: int = 1
    is_reversed: bool = False

    @property
    def extent(self) -> int:
        return hlo.dilated(self.size, self.stride)


class Selection(NamedTuple):
    """Part of an array."""

    axes: list[_Axis]
    dims: list[int]
    """The part's shape, with new axes and without shrunk ones."""

    def read(self, x: Instruction) -> Instruction:
        starts = [axis.start for axis in self.axes]
        if any(isinstance(start, Instruction) for start in starts):
            x = hlo.dynamic_slice(x, self._starts(), [axis.extent for axis in self.axes])
            starts = [0] * len(starts)
        pairs = zip(starts, self.axes, strict=True)
        x = hlo.slice(
            x, [(i, i + axis.extent, axis.stride) for i, axis in pairs if isinstance(i, int)]
        )
        return reshaped(self._turned(x), self.dims)

    def written(self, x: Instruction, part: Instruction) -> Instruction:
        part = self._turned(reshaped(spread(part, self.dims), (axis.size for axis in self.axes)))
        if holes := {d: (0, 0, a.stride - 1) for d, a in enumerate(self.axes) if a.stride > 1}:
            is_new = padded(hlo.full(part.shape.with_dtype(DType.PRED), True), holes)
            old = hlo.dynamic_slice(x, self._starts(), is_new.shape.dims)
            part = hlo.select(is_new, padded(part, holes), old)
        return hlo.dynamic_update_slice(x, part, self._starts())

    def _starts(self) -> list[Instruction]:
        starts = (axis.start for axis in self.axes)
        return [
            hlo.constant(i, DType.S64) if isinstance(i, int) else converted(i, DType.S64)
            for i in starts
        ]

    def _turned(self, x: Instruction) -> Instruction:
        axes = [d for d, axis in enumerate(self.axes) if axis.is_reversed]
        return hlo.reverse(x, axes) if axes else x


def strided_selection(op: Context, dims: Ints, *bounds: Instruction) -> Selection:
    """Decode the masks, which spell out Python's `x[1, ..., None, ::-1]`."""
    begin, end, strides = elements(op, bounds[0]), elements(op, bounds[1]), op.ints(bounds[2])

    def has(mask: str, i: int) -> bool:
        return bool(op.attr(f"{mask}_mask", 0) >> i & 1)

    named = sum(not (has("ellipsis", i) or has("new_axis", i)) for i in range(len(strides)))
    require(named <= len(dims), f"{named} indices are too many for the shape {list(dims)}")
    selection = Selection([], [])

    def take_whole(count: int) -> None:
        sizes = dims[len(selection.axes) :][:count]
        selection.axes.extend(_Axis(0, size) for size in sizes)
        selection.dims.extend(sizes)

    for i, stride in enumerate(strides):
        if has("ellipsis", i):
            take_whole(len(dims) - named)
        elif has("new_axis", i):
            selection.dims.append(1)
        elif has("shrink_axis", i):
            selection.axes.append(_index(op, begin[i], dims[len(selection.axes)]))
        else:
            first, last = (None if has(m, i) else x[i] for m, x in (("begin", begin), ("end", end)))
            selection.axes.append(_range(op, first, last, stride, dims[len(selection.axes)]))
            selection.dims.append(selection.axes[-1].size)
    take_whole(len(dims))
    return selection


def _wrapped(index: Instruction, size: int) -> Term:
    return (Term(index) < 0).select(Term(index) + size, Term(index))


def _index(op: Context, index: Instruction, size: int) -> _Axis:
    if not op.is_constant(index):
        return _Axis(_wrapped(index, size).inst, 1)
    require(-size <= op.int(index) < size, f"index {op.int(index)} is outside a size of {size}")
    return _Axis(op.int(index) % size, 1)


def _range(
    op: Context, begin: Instruction | None, end: Instruction | None, stride: int, size: int
) -> _Axis:
    require(stride, "a stride is 0")
    if begin and end and not op.is_constant(begin):
        count = len(range(0, difference(op, end, begin), stride))
        start = _wrapped(begin, size) + min(stride, 0) * (count - 1)
        return _Axis(start.inst, count, abs(stride), stride < 0)
    first, last = (None if x is None else op.int(x) for x in (begin, end))
    chosen = range(size)[first:last:stride]
    return _Axis(min(chosen[0], chosen[-1]) if chosen else 0, len(chosen), abs(stride), stride < 0)


@BUILT_IN.lowers("StridedSlice")
def strided_slice(op: Context, x: Instruction, *bounds: Instruction) -> Instruction:
    selection = strided_selection(op, x.shape.dims, *bounds)
    is_one_element = x.shape.rank == 1 and not selection.dims
    if is_one_element and x.opcode == "concatenate" and x.shape.size == len(x.operands):
        start = selection.axes[0].start  # One of a shape's sizes may be known without the others.
        return elements(op, x)[start] if isinstance(start, int) else selection.read(x)
    return selection.read(x)


@BUILT_IN.lowers("TensorStridedSliceUpdate")
def strided_update(op: Context, x: Instruction, *inputs: Instruction) -> Instruction:
    return strided_selection(op, x.shape.dims, *inputs[:3]).written(x, inputs[3])


@BUILT_IN.lowers("StridedSliceGrad")
def strided_slice_gradient(op: Context, shape: Instruction, *inputs: Instruction) -> Instruction:
    return strided_update(op, hlo.full(Shape.array(inputs[3].dtype, op.ints(shape)), 0), *inputs)


@BUILT_IN.lowers("Slice")
def slice_(op: Context, x: Instruction, begin: Instruction, sizes: Instruction) -> Instruction:
    axes = []
    for start, size, whole in zip(elements(op, begin), op.ints(sizes), x.shape.dims, strict=True):
        if size == -1:
            axes.append(_Axis(op.int(start), whole - op.int(start)))
        else:
            axes.append(_Axis(op.int(start) if op.is_constant(start) else start, size))
    return Selection(axes, [axis.size for axis in axes]).read(x)
