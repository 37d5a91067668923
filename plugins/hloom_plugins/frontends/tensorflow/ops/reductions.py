"""Reductions, running totals, and searches along an axis."""

from __future__ import annotations

import math
from typing import Any

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term, WindowDim
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    as_coordinates,
    axis_of,
    computation,
    converted,
    counting,
    identity_of,
    padded,
    reduced,
    reshaped,
    taken,
    terms,
    widened,
)
from hloom_plugins.frontends.tensorflow.ops.elementwise import conjugate
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_OPCODES = {
    "All": "and",
    "Any": "or",
    "Max": "maximum",
    "Min": "minimum",
    "Prod": "multiply",
    "Sum": "add",
}


@BUILT_IN.lowers(" ".join([*_OPCODES, "Mean", "EuclideanNorm"]))
def reduce(op: Context, x: Instruction, axes: Instruction) -> Instruction:
    dims = x.shape.dims
    chosen = sorted({axis_of(axis, len(dims)) for axis in op.ints(axes)})
    wide = Term(widened(x))
    if op.type == "Mean":
        wide = wide.to(DType.S64) if x.dtype.is_integer and x.dtype.bits < 64 else wide
        result = reduced(wide, chosen) / math.prod(dims[axis] for axis in chosen)
    elif op.type == "EuclideanNorm":
        result = reduced(wide * conjugate(wide), chosen).apply("sqrt")
    else:
        result = reduced(wide, chosen, _OPCODES[op.type])
    kept = [1 if axis in chosen else size for axis, size in enumerate(dims)]
    return reshaped(result.to(x.dtype).inst, kept if op.attr("keep_dims", False) else result.dims)


def first_best(
    opcode: str, x: Instruction, places: Instruction, extreme: str, **attributes: Any
) -> list[Instruction]:
    """Reduce to the "maximum" or "minimum" and its first place. A NaN is never the best."""
    worst = identity_of(extreme, x.dtype)

    def better(a: Term, i: Term, b: Term, j: Term) -> list[Term]:
        is_first = (a > b if extreme == "maximum" else a < b) | (a.equals(b) & (i < j))
        return [is_first.select(a, b), is_first.select(i, j)]

    values = Term(x).differs(Term(x)).select(Term(worst), Term(x)).inst if x.dtype.is_float else x
    combine = computation(f"first_{extreme}", [x.dtype, places.dtype] * 2, better)
    starts = worst, identity_of("minimum", places.dtype)
    best = hlo.make(opcode, values, places, *starts, to_apply=combine, **attributes)
    return [hlo.get_tuple_element(best, i) for i in range(2)]


@BUILT_IN.lowers("ArgMax ArgMin")
def arg_extreme(op: Context, x: Instruction, axis: Instruction) -> Instruction:
    d, extreme = (
        axis_of(op.int(axis), x.shape.rank),
        "maximum" if op.type == "ArgMax" else "minimum",
    )
    places = counting(x.shape.dims, d, DType.S32 if x.shape.dims[d] < 2**31 else DType.S64)
    _, place = first_best("reduce", x, places.inst, extreme, dimensions=[d])
    return converted(place, op.dtype("output_type", DType.S64))


def _log_add_exp(a: Term, b: Term) -> Term:
    larger = a.apply("maximum", b)
    gap = a.equals(b).select(0, -abs(a - b))  # Equal infinities have no difference.
    return larger + gap.apply("exponential").apply("log-plus-one")


@BUILT_IN.lowers("Cumsum Cumprod CumulativeLogsumexp")
def running_total(op: Context, x: Instruction, axis: Instruction) -> Instruction:
    d = axis_of(op.int(axis), x.shape.rank)
    size, is_reversed, wide = x.shape.dims[d], op.attr("reverse", False), widened(x)
    if not size:
        return x
    start, formula = {
        "Cumsum": (0, Term.__add__),
        "Cumprod": (1, Term.__mul__),
        "CumulativeLogsumexp": (-math.inf, _log_add_exp),
    }[op.type]
    if op.attr("exclusive", False):
        wide = padded(wide, {d: (-1, 1) if is_reversed else (1, -1)}, start)
    window = [WindowDim()] * x.shape.rank
    window[d] = WindowDim(size, high=size - 1) if is_reversed else WindowDim(size, low=size - 1)
    combine = computation(op.type, [wide.dtype] * 2, formula)
    initial = hlo.constant(start, wide.dtype)
    return converted(
        hlo.make("reduce-window", wide, initial, window=window, to_apply=combine), x.dtype
    )


@BUILT_IN.lowers("TopKV2", outputs=("values", "indices"))
def top_k(op: Context, x: Instruction, k: Instruction) -> list[Instruction]:
    if x.dtype.is_float:  # The two zeros tie, whereas HLO puts one above the other.
        x = Term(x).equals(0).select(0, Term(x)).inst
    best = hlo.make("topk", x, k=op.int(k))
    values, indices = (hlo.get_tuple_element(best, i) for i in range(2))
    return [values, converted(indices, op.dtype("index_type", DType.S32))]


@BUILT_IN.lowers("InTopK InTopKV2")
def in_top_k(
    op: Context, scores: Instruction, targets: Instruction, k: Instruction | None = None
) -> Instruction:
    dims, target = scores.shape.dims, Term(targets)
    own = along(taken(scores, targets, axis=1, batch=1), dims, 0)
    rank = reduced((Term(scores) > own).to(targets.dtype), [1])
    is_valid = (
        reduced(Term(scores).apply("is-finite"), [1], "and") & (target >= 0) & (target < dims[1])
    )
    return (is_valid & (rank < (Term(k) if k else op.attr("k")))).inst


@BUILT_IN.lowers("LowerBound UpperBound")
def search_sorted(op: Context, rows: Instruction, values: Instruction) -> Instruction:
    """Binary search, with a step for each bit of the position."""
    size, dtype = rows.shape.dims[1], op.dtype("out_type", DType.S32)
    position = Term(hlo.full(Shape.array(dtype, values.shape.dims), 0))
    for bit in reversed(range(size.bit_length())):
        further = position + 2**bit
        passed = Term(taken(rows, (further - 1).inst, axis=1, batch=1))
        is_before = passed < Term(values) if op.type == "LowerBound" else passed <= Term(values)
        position = (is_before & (further <= size)).select(further, position)
    return position.inst


@BUILT_IN.lowers("Bucketize")
def bucketize(op: Context, x: Instruction) -> Instruction:
    bounds = hlo.constant(op.attr("boundaries"), DType.F32)
    dtype = DType.F64 if x.dtype is DType.F64 else DType.F32
    value, bound = terms(as_coordinates(converted(x, dtype)), converted(bounds, dtype))
    return reduced((~(value < bound)).to(DType.S32), [x.shape.rank]).inst
