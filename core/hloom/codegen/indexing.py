"""Where each op reads its operands in order to compute one element of its result.

Some ops need more than the result's position: a reduction has counters, and a dynamic slice has
starts. These are the op's *inner* indices. Analysis passes unknowns for them, and code generation
passes real loop counters or loaded values, so both see the same reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.codegen.index import ZERO, Index, Position, flatten, offset, unflatten

REDUCTIONS = frozenset({"reduce", "reduce-window", "dot", "convolution"})
"""Ops whose inner indices are loop counters."""
REARRANGEMENTS = frozenset({"reshape", "transpose", "bitcast", "copy", "reverse"})
"""Ops that move each element to exactly one place."""
VIEWS = REARRANGEMENTS | {"broadcast", "slice"}
"""Ops whose every element is one element of their operand, at a place known when compiling."""

_TINY_PRODUCT, _TINY_BATCH, _SHALLOW_PRODUCT = 1024, 128, 3


class Bound(NamedTuple):
    """The condition `0 <= index < limit`."""

    value: Index
    limit: int

    @property
    def always_holds(self) -> bool:
        return self.value.low >= 0 and self.value.high < self.limit

    @property
    def never_holds(self) -> bool:
        return self.value.high < 0 or self.value.low >= self.limit or self.limit == 0


class Read(NamedTuple):
    """One element of an operand, which exists only where all of `bounds` hold."""

    operand: hlo.Instruction
    position: Position
    bounds: tuple[Bound, ...] = ()


Reader = Callable[[hlo.Instruction, Position, Position], list[Read]]
_READERS: dict[str, Reader] = {}


def has_element_function(inst: hlo.Instruction) -> bool:
    """Whether any one element of the result can be computed without the others."""
    if inst.dtype.is_complex or (inst.operands and inst.operands[0].dtype.is_complex):
        return False
    if inst.opcode in ("bitcast", "bitcast-convert"):
        return inst.dtype.bits == inst.operands[0].dtype.bits
    return is_pointwise(inst) or (inst.opcode in _READERS and not cumulation(inst))


class Cumulation(NamedTuple):
    axis: int
    backwards: bool


def cumulation(inst: hlo.Instruction) -> Cumulation | None:
    """Recognize a reduce-window that is a running total, and too long to compute tap by tap."""
    if inst.opcode != "reduce-window":
        return None
    spanned = [(d, w) for d, w in enumerate(inst.attr("window")) if w != hlo.WindowDim()]
    if len(spanned) != 1:
        return None
    (axis, window), length = spanned[0], inst.operands[0].shape.dims[spanned[0][0]]
    ways = hlo.WindowDim(length, low=length - 1), hlo.WindowDim(length, high=length - 1)
    return Cumulation(axis, window == ways[1]) if length > 2 and window in ways else None


def is_pointwise(inst: hlo.Instruction) -> bool:
    """Whether the op is elementwise, if scalar operands are taken as broadcast."""
    return inst.is_elementwise or (inst.opcode in ("select", "clamp") and inst.shape.is_array)


def is_product(inst: hlo.Instruction) -> bool:
    """Whether this is a dot or convolution that reuses enough data to deserve register tiles."""
    if inst.opcode == "convolution":
        return True
    if inst.opcode != "dot":
        return False
    depth = math.prod(inner_extents(inst))
    work = inst.shape.size * depth
    batches = math.prod(inst.shape.dims[: len(inst.attr("lhs_batch_dims"))])
    if work <= max(_TINY_PRODUCT, batches * _TINY_BATCH) or depth <= _SHALLOW_PRODUCT:
        return False
    # A matrix that is used once is best summed along its rows, if that is how it lies.
    return not any(
        x.shape.size == work and minor_dim(x.shape) in inst.attr(f"{side}_contracting_dims")
        for side, x in zip(("lhs", "rhs"), inst.operands, strict=True)
    )


def result_dims(inst: hlo.Instruction) -> tuple[int, ...]:
    """The dimensions of the result; for a variadic op, those that its parts share."""
    return next(inst.shape.leaves())[1].dims


def inner_extents(inst: hlo.Instruction) -> tuple[int, ...]:
    """How many values each of the op's inner indices takes."""
    dims = inst.operands[0].shape.dims if inst.operands else ()
    match inst.opcode:
        case "reduce":
            return tuple(dims[d] for d in _reduced_dims(inst))
        case "dot":
            return tuple(dims[d] for d in inst.attr("lhs_contracting_dims"))
        case "reduce-window":
            return tuple(w.size for w in inst.attr("window"))
        case "convolution":
            features = inst.operands[1].shape.dims[inst.attr("dim_labels").kernel_input]
            return (*(w.size for w in inst.attr("window")), features)
        case "dynamic-slice" | "dynamic-update-slice":
            part = inst if inst.opcode == "dynamic-slice" else inst.operands[1]
            return tuple(n - size + 1 for n, size in zip(dims, part.shape.dims, strict=True))
        case "gather":
            sizes = inst.attr("slice_sizes")
            return tuple(dims[d] - sizes[d] + 1 for d in inst.attr("start_index_map"))
    return ()


def reads(inst: hlo.Instruction, position: Position, inner: Position = ()) -> list[Read]:
    """What the op reads for the element at `position`, leaving out `start_reads`."""
    if inst.opcode in _READERS:
        return _READERS[inst.opcode](inst, position, inner)
    return [Read(x, position if x.shape.dims else ()) for x in inst.operands]


def start_reads(inst: hlo.Instruction, position: Position) -> list[Read]:
    """The elements that hold a dynamic op's inner indices, before these are clamped."""
    match inst.opcode:
        case "dynamic-slice":
            return [Read(x, ()) for x in inst.operands[1:]]
        case "dynamic-update-slice":
            return [Read(x, ()) for x in inst.operands[2:]]
        case "gather":
            batch = without(position, inst.attr("offset_dims"))
            return index_vector(inst, batch, len(inst.attr("start_index_map")))
    return []


def index_vector(inst: hlo.Instruction, batch: Position, length: int) -> list[Read]:
    """The start indices that a gather or scatter holds for one batch position."""
    indices, axis = inst.operands[len(inst.operands) // 2], inst.attr("index_vector_dim")
    if axis == indices.shape.rank:
        return [Read(indices, batch)]
    return [Read(indices, (*batch[:axis], Index(i), *batch[axis:])) for i in range(length)]


def batched(inst: hlo.Instruction, batch: Position, ours: str, theirs: str) -> dict[int, Index]:
    """A gather's or scatter's indices along the batching dimensions that two attributes pair."""
    axis = inst.attr("index_vector_dim")
    pairs = zip(inst.attr(ours), inst.attr(theirs), strict=True)
    return {dim: batch[other - (other > axis)] for dim, other in pairs}


def moved_position(inst: hlo.Instruction, source: Position) -> Position:
    """Where an elementwise op or a rearrangement puts its operand's element at `source`."""
    if inst.opcode == "transpose":
        return tuple(source[d] for d in inst.attr("dimensions"))
    if inst.opcode == "reverse":
        return reads(inst, source)[0].position
    if inst.opcode == "reshape":
        return _reshaped(source, inst.operands[0].shape.dims, inst.shape.dims)
    if inst.opcode == "bitcast":
        return _bitcast_position(source, inst.operands[0].shape, inst.shape)
    return source


def memory_offset(shape: hlo.Shape, position: Position) -> Index:
    return offset(position, shape.strides)


def position_at(shape: hlo.Shape, offset: Index) -> Position:
    """The inverse of `memory_offset`."""
    order = shape.layout[::-1]
    indices = unflatten(offset, [shape.dims[d] for d in order])
    return place(shape.rank, dict(zip(order, indices, strict=True)))


def place(rank: int, placed: Mapping[int, Index], rest: Sequence[Index] = ()) -> Position:
    """A position with the given dimensions set, and the others taken from `rest` in order."""
    others = iter(rest)
    return tuple(placed[d] if d in placed else next(others) for d in range(rank))


def without(position: Position, dims: Sequence[int]) -> Position:
    return tuple(index for d, index in enumerate(position) if d not in dims)


def window_read(
    x: hlo.Instruction, window: Mapping[int, hlo.WindowDim], origin: Position, taps: Position
) -> Read:
    """The element of `x` under one tap of a window, for each dimension that `window` names."""
    position, holes = list(origin), []
    for (d, w), tap in zip(window.items(), taps, strict=True):
        spread = origin[d] * w.stride + tap * w.dilation - w.low
        position[d], hole = divmod(spread, w.base_dilation)
        holes.append(Bound(hole, 1))
    return _checked(x, position, list(window), holes)


def _reader(*opcodes: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        _READERS.update(dict.fromkeys(opcodes, reader))
        return reader

    return register


def _checked(
    x: hlo.Instruction, position: Sequence[Index], dims: Sequence[int], more: Sequence[Bound] = ()
) -> Read:
    bounds = [*(Bound(position[d], x.shape.dims[d]) for d in dims), *more]
    return Read(x, tuple(position), tuple(b for b in bounds if not b.always_holds))


def minor_dim(shape: hlo.Shape) -> int | None:
    """The dimension along which neighbours in memory lie, if any has several elements."""
    return next((d for d in shape.layout if shape.dims[d] > 1), None)


def _reduced_dims(inst: hlo.Instruction) -> list[int]:
    return [d for d in reversed(inst.operands[0].shape.layout) if d in inst.attr("dimensions")]


def _reshaped(position: Position, source: Sequence[int], target: Sequence[int]) -> Position:
    """Convert each run of dimensions on its own, so that one's range cannot blur another's."""
    result = [ZERO] * len(target)
    for run, other_run in hlo.reshape_runs(source, target):
        flat = flatten([position[d] for d in run], [source[d] for d in run])
        for d, index in zip(
            other_run, unflatten(flat, [target[d] for d in other_run]), strict=True
        ):
            result[d] = index
    return tuple(result)


def _bitcast_position(position: Position, source: hlo.Shape, target: hlo.Shape) -> Position:
    ours, theirs = source.layout[::-1], target.layout[::-1]
    moved = _reshaped(
        tuple(position[d] for d in ours),
        [source.dims[d] for d in ours],
        [target.dims[d] for d in theirs],
    )
    return place(target.rank, dict(zip(theirs, moved, strict=True)))


@_reader("iota", "constant", "copy")
def _same_position(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    return [Read(x, position) for x in inst.operands]


@_reader("broadcast")
def _broadcast(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    (x,) = inst.operands
    pairs = zip(inst.attr("dimensions"), x.shape.dims, strict=True)
    return [Read(x, tuple(position[d] if size != 1 else ZERO for d, size in pairs))]


@_reader("transpose")
def _transpose(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    placed = dict(zip(inst.attr("dimensions"), position, strict=True))
    return [Read(inst.operands[0], place(len(position), placed))]


@_reader("reshape")
def _reshape(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    (x,) = inst.operands
    return [Read(x, _reshaped(position, inst.shape.dims, x.shape.dims))]


@_reader("bitcast")
def _bitcast(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    (x,) = inst.operands
    return [Read(x, _bitcast_position(position, inst.shape, x.shape))]


@_reader("slice")
def _slice(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    pairs = zip(position, inst.attr("slice"), strict=True)
    return [Read(inst.operands[0], tuple(i * span.stride + span.start for i, span in pairs))]


@_reader("reverse")
def _reverse(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    flipped = {d: inst.shape.dims[d] - 1 - position[d] for d in inst.attr("dimensions")}
    return [Read(inst.operands[0], tuple(flipped.get(d, i) for d, i in enumerate(position)))]


@_reader("pad")
def _pad(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    window = {
        d: hlo.WindowDim(low=p.low, base_dilation=p.interior + 1)
        for d, p in enumerate(inst.attr("padding"))
        if any(p)
    }
    x, fill = inst.operands
    return [window_read(x, window, position, (ZERO,) * len(window)), Read(fill, ())]


@_reader("concatenate")
def _concatenate(inst: hlo.Instruction, position: Position, _: Position) -> list[Read]:
    (axis,) = inst.attr("dimensions")
    parts, index = [], position[axis]
    for x in inst.operands:
        parts.append(_checked(x, (*position[:axis], index, *position[axis + 1 :]), [axis]))
        index -= x.shape.dims[axis]
    return parts


@_reader("dynamic-slice")
def _dynamic_slice(inst: hlo.Instruction, position: Position, starts: Position) -> list[Read]:
    return [Read(inst.operands[0], tuple(i + s for i, s in zip(position, starts, strict=True)))]


@_reader("dynamic-update-slice")
def _dynamic_update(inst: hlo.Instruction, position: Position, starts: Position) -> list[Read]:
    inside = [i - start for i, start in zip(position, starts, strict=True)]
    return [
        _checked(inst.operands[1], inside, range(len(inside))),
        Read(inst.operands[0], position),
    ]


@_reader("gather")
def _gather(inst: hlo.Instruction, position: Position, starts: Position) -> list[Read]:
    x, offset_dims = inst.operands[0], inst.attr("offset_dims")
    batch = without(position, offset_dims)
    placed = dict.fromkeys(inst.attr("collapsed_slice_dims"), ZERO)
    placed |= batched(inst, batch, "operand_batching_dims", "start_indices_batching_dims")
    source = list(place(x.shape.rank, placed, [position[d] for d in offset_dims]))
    for d, start in zip(inst.attr("start_index_map"), starts, strict=True):
        source[d] += start
    return [Read(x, tuple(source))]


@_reader("reduce")
def _reduce(inst: hlo.Instruction, position: Position, counters: Position) -> list[Read]:
    count = len(inst.operands) // 2
    placed = dict(zip(_reduced_dims(inst), counters, strict=True))
    source = place(inst.operands[0].shape.rank, placed, position)
    return [Read(x, source if i < count else ()) for i, x in enumerate(inst.operands)]


@_reader("reduce-window")
def _reduce_window(inst: hlo.Instruction, position: Position, taps: Position) -> list[Read]:
    count, window = len(inst.operands) // 2, dict(enumerate(inst.attr("window")))
    return [
        window_read(x, window, position, taps) if i < count else Read(x, ())
        for i, x in enumerate(inst.operands)
    ]


@_reader("dot")
def _dot(inst: hlo.Instruction, position: Position, counters: Position) -> list[Read]:
    sides, used = [], len(inst.attr("lhs_batch_dims"))
    for side, x in zip(("lhs", "rhs"), inst.operands, strict=True):
        placed = dict(zip(inst.attr(f"{side}_batch_dims"), position, strict=False))
        placed |= dict(zip(inst.attr(f"{side}_contracting_dims"), counters, strict=True))
        sides.append(Read(x, place(x.shape.rank, placed, position[used:])))
        used += x.shape.rank - len(placed)
    return sides


@_reader("convolution")
def _convolution(inst: hlo.Instruction, position: Position, counters: Position) -> list[Read]:
    (x, kernel), window, dims = inst.operands, inst.attr("window"), inst.attr("dim_labels")
    taps, feature = counters[:-1], counters[-1]
    batch, output = position[dims.output_batch], position[dims.output_feature]
    outputs = inst.shape.dims[dims.output_feature]

    def group_start(groups: int, group_size: int) -> Index:
        return output // (outputs // groups) * group_size if groups > 1 else ZERO

    batch += group_start(inst.attr("batch_group_count"), inst.shape.dims[dims.output_batch])
    first = group_start(inst.attr("feature_group_count"), kernel.shape.dims[dims.kernel_input])
    origin = {dims.input_batch: batch, dims.input_feature: first + feature}
    origin |= {d: position[o] for d, o in zip(dims.input_spatial, dims.output_spatial, strict=True)}
    weight = {dims.kernel_input: feature, dims.kernel_output: output}
    for d, w, tap in zip(dims.kernel_spatial, window, taps, strict=True):
        weight[d] = w.size - 1 - tap if w.reversed else tap
    spatial = dict(zip(dims.input_spatial, window, strict=True))
    return [
        window_read(x, spatial, place(x.shape.rank, origin), taps),
        Read(kernel, place(kernel.shape.rank, weight)),
    ]
