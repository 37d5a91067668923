"""Slices move towards their source, and indexing with constants becomes static."""

import math
from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Padding, Shape, Span, match
from hloom_plugins.passes.algsimp.dimensions import Dims, is_increasing
from hloom_plugins.passes.algsimp.reshaping import reshaped

rules = hloom.Rules()
x, inner, outer, indices, update, padding = match.variables("x inner outer indices update padding")
Spans = Sequence[Span]

_MOST_PIECES_SEARCHED = 256
"""Keeps a wide concatenation that is sliced apart again from taking quadratic time."""


def _positions(span: Span) -> range:
    return range(span.start, span.limit, span.stride)


def _span(positions: range) -> Span:
    return Span(positions[0], positions[-1] + 1, positions.step if len(positions) > 1 else 1)


def _slice_of(operand: match.Pattern) -> match.Pattern:
    return match.slice(operand, slice=outer).where(lambda inst: inst.shape.size > 0)


def _slice_unless_nested(x: Instruction, spans: Spans) -> Instruction | None:
    """Many slices that each went down a long chain of concatenations would take quadratic time."""
    part = hlo.slice(x, spans)
    source = x.operands[0] if x.opcode in ("slice", "broadcast") else x
    is_nested = source.opcode in ("concatenate", "pad") and part.shape.dims != x.shape.dims
    return None if is_nested else part


@rules.add(_slice_of(match.slice(x, slice=inner)))
def merge_slices(x: Instruction, inner: Spans, outer: Spans) -> Instruction:
    pairs = zip(inner, outer, strict=True)
    return hlo.slice(x, [_span(_positions(a)[b.start : b.limit : b.stride]) for a, b in pairs])


@rules.add(_slice_of(match.broadcast(x, dimensions=inner)))
def slice_of_broadcast(root: Instruction, x: Instruction, inner: Dims, outer: Spans) -> Instruction:
    part = hlo.slice(x, [outer[d] for d in inner]) if inner else x
    return hlo.broadcast(part, root.shape.dims, dimensions=inner)


@rules.add(_slice_of(match.iota(iota_dimension=inner).named(x)))
def slice_of_iota(
    root: Instruction, x: Instruction, inner: int, outer: Spans
) -> Instruction | None:
    if outer[inner].start != 0 or outer[inner].stride != 1:
        return None
    return x.clone(shape=Shape.array(root.dtype, root.shape.dims))


@rules.add(_slice_of(match.concatenate(dimensions=inner).named(x)))
def slice_of_one_piece(x: Instruction, inner: Dims, outer: Spans) -> Instruction | None:
    (axis,) = inner
    wanted = _positions(outer[axis])
    for piece in x.operands[:_MOST_PIECES_SEARCHED]:
        size = piece.shape.dims[axis]
        if wanted[-1] < size:
            return _slice_unless_nested(piece, [*outer[:axis], _span(wanted), *outer[axis + 1 :]])
        if wanted[0] < size:
            break
        wanted = range(wanted.start - size, wanted.stop - size, wanted.step)
    return None


@rules.add(_slice_of(match.pad(x, match.anything, padding=padding)))
def slice_inside_padding(
    x: Instruction, padding: Sequence[Padding], outer: Spans
) -> Instruction | None:
    spans = []
    for size, pad, span in zip(x.shape.dims, padding, outer, strict=True):
        wanted = range(span.start - pad.low, span.limit - pad.low, span.stride)
        if pad.interior or wanted[0] < 0 or wanted[-1] >= size:
            return None
        spans.append(_span(wanted))
    return _slice_unless_nested(x, spans)


@rules.add(match.pad(x, match.anything, padding=padding))
def pad_that_only_crops(x: Instruction, padding: Sequence[Padding]) -> Instruction | None:
    if any(max(pad) > 0 for pad in padding):
        return None
    pairs = zip(x.shape.dims, padding, strict=True)
    return hlo.slice(x, [Span(-pad.low, size + pad.high) for size, pad in pairs])


@rules.add(match.op("dynamic-slice"))
def constant_dynamic_slice(root: Instruction) -> Instruction | None:
    x, *starts = root.operands
    if len(starts) != x.shape.rank:
        return None
    spans = []
    for start, size, whole in zip(starts, root.shape.dims, x.shape.dims, strict=True):
        wanted = 0 if size == whole else match.splat_value(start)
        if wanted is None:
            return None
        first = min(max(int(wanted), 0), whole - size)
        spans.append(Span(first, first + size))
    return hlo.slice(x, spans)


@rules.add(match.op("scatter", x, indices, update))
def scatter_of_one_window(
    root: Instruction, x: Instruction, indices: Instruction, update: Instruction
) -> Instruction | None:
    combiner, indexed = root.attr("to_apply"), root.attr("scatter_dims_to_operand_dims")
    window_dims, inserted = root.attr("update_window_dims"), root.attr("inserted_window_dims")
    if combiner.root is not combiner.parameters[1] or root.attr("input_batching_dims"):
        return None
    if not indexed or indices.shape.size != len(indexed) or not is_increasing(window_dims):
        return None
    if (values := _constant_integers(indices)) is None:
        return None
    sizes = (update.shape.dims[d] for d in window_dims)
    window = tuple(1 if d in inserted else next(sizes) for d in range(x.shape.rank))
    given = dict(zip(indexed, values, strict=True))
    starts = [given.get(d, 0) for d in range(x.shape.rank)]
    # Out of bounds, a scatter drops the window, where an update would move it.
    if not all(0 <= start <= x.shape.dims[d] - window[d] for d, start in enumerate(starts)):
        return None
    offsets = [hlo.constant(start, indices.dtype) for start in starts]
    return hlo.dynamic_update_slice(x, reshaped(update, window), offsets)


@rules.add(match.op("scatter", x, indices, update))
def scatter_of_one_in_each_row(
    root: Instruction, x: Instruction, indices: Instruction, update: Instruction
) -> Instruction | None:
    """As in the gradient of a cross-entropy. A select fuses, so the filled array never exists."""
    rows, combiner = root.attr("input_batching_dims"), root.attr("to_apply")
    is_filled = x.opcode == "broadcast" and x.operands[0].shape.size == 1
    is_one_each = (
        indices.shape.size == update.shape.size == math.prod(x.shape.dims[d] for d in rows)
    )
    is_in_order = is_increasing(rows) and is_increasing(root.attr("scatter_indices_batching_dims"))
    if not (is_filled and is_one_each and is_in_order and 0 < len(rows) == x.shape.rank - 1):
        return None
    (column,) = set(range(x.shape.rank)).difference(rows)
    is_add = combiner.root.opcode == "add" and {*combiner.root.operands} == {*combiner.parameters}
    is_counted = indices.dtype.is_signed and x.shape.dims[column] < 1 << indices.dtype.bits - 1
    if not (is_add and is_counted) or tuple(root.attr("scatter_dims_to_operand_dims")) != (column,):
        return None

    def along_rows(value: Instruction) -> Instruction:
        return hlo.broadcast(
            reshaped(value, tuple(x.shape.dims[d] for d in rows)), x.shape.dims, rows
        )

    columns = hlo.iota(Shape.array(indices.dtype, x.shape.dims), column)
    is_hit = hlo.compare(columns, along_rows(indices), "EQ")
    return hlo.select(is_hit, hlo.add(x, along_rows(update)), x)


def _constant_integers(inst: Instruction) -> list[int] | None:
    if (value := match.splat_value(inst)) is not None:
        return [int(value)] * inst.shape.size
    if inst.opcode == "constant" and inst.attr("literal") is not hlo.ELIDED:
        return [int(value) for value in inst.attr("literal").flat]
    return None
