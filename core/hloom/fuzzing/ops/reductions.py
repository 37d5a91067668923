"""Ops that call a computation on scalars."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hloom import hlo
from hloom.fuzzing.graph import Graph, op
from hloom.hlo import DType, Instruction, Shape


def _identity(opcode: str, dtype: DType) -> Instruction:
    if opcode in ("maximum", "minimum"):
        limits = None if dtype.is_float else np.iinfo(dtype.numpy)
        extremes = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        return hlo.constant(extremes[opcode == "minimum"], dtype)
    return hlo.constant(int(opcode == "multiply"), dtype)


def _opcode(g: Graph, x: Instruction) -> str:
    on_integers = ["multiply", "or", "xor"] * x.dtype.is_integer
    return g.rng.choice(["add", "add", "maximum", "minimum", *on_integers])


def _scalars(*dtypes: DType) -> list[Instruction]:
    return [hlo.parameter(number, Shape.array(dtype)) for number, dtype in enumerate(dtypes)]


def _reduced(g: Graph, x: Instruction, dims: Sequence[int]) -> Instruction:
    opcode = _opcode(g, x)
    y = hlo.reduce(x, _identity(opcode, x.dtype), dims, opcode)
    if g.bounds.is_exact(y):
        return y
    wide = hlo.convert(g.small(x), DType.F32)
    return hlo.convert(g.small(hlo.reduce(wide, _identity("add", DType.F32), dims, "add")), x.dtype)


@op(2)
def reduce(g: Graph, x: Instruction) -> Instruction:
    return _reduced(g, x, g.subset(x.shape.rank))


@op(3, least_rank=1)
def normalize(g: Graph, x: Instruction) -> Instruction:
    dims = [x.shape.rank - 1] if g.chance(0.6) else g.subset(x.shape.rank)
    kept = [d for d in range(x.shape.rank) if d not in dims]
    totals = _reduced(g, x, dims)
    if g.bounds.is_exact(totals) and g.chance(0.3):
        g.values.append(totals := g.tame(totals))
    return hlo.subtract(x, hlo.broadcast(totals, x.shape.dims, kept))


@op(0.7, least_rank=1, takes_empty=False)
def argmax(g: Graph, x: Instruction) -> Instruction:
    a, i, b, j = parameters = _scalars(x.dtype, DType.S32, x.dtype, DType.S32)
    is_first = hlo.and_(hlo.compare(a, b, "EQ"), hlo.compare(i, j, "LT"))
    wins = hlo.or_(hlo.compare(a, b, "GT"), is_first)
    best = hlo.tuple(hlo.select(wins, a, b), hlo.select(wins, i, j))
    axis = g.rng.randrange(x.shape.rank)
    both = hlo.make(
        "reduce",
        g.finite(x),
        hlo.iota(Shape.array(DType.S32, x.shape.dims), axis),
        _identity("maximum", x.dtype),
        _identity("minimum", DType.S32),
        dimensions=[axis],
        to_apply=hlo.Computation("argmax", best, parameters),
    )
    return hlo.get_tuple_element(both, g.rng.randrange(2))


def _window(g: Graph, size: int) -> hlo.WindowDim:
    if g.chance(0.4):
        return hlo.WindowDim()
    extent = min(max(size, 1), g.rng.randint(1, 3))
    low, high = (g.rng.randrange(min(extent, 2)) for _ in range(2))
    return hlo.WindowDim(extent, g.rng.randint(1, 2), low, high)


def _windowed(g: Graph, x: Instruction, window: Sequence[hlo.WindowDim]) -> Instruction:
    opcode = _opcode(g, x)
    reducer = hlo.scalar_computation(opcode, x.dtype)
    return hlo.make("reduce-window", x, _identity(opcode, x.dtype), window=window, to_apply=reducer)


@op(least_rank=1)
def reduce_window(g: Graph, x: Instruction) -> Instruction:
    window = [_window(g, n) for n in x.shape.dims]
    for d, w in enumerate(window):
        if g.chance(0.2):
            window[d] = w._replace(dilation=g.rng.randint(1, 2), base_dilation=g.rng.randint(1, 2))
    return _windowed(g, x, window)


@op(0.5, least_rank=1, takes_empty=False)
def accumulate(g: Graph, x: Instruction) -> Instruction:
    window, axis = [hlo.WindowDim()] * x.shape.rank, g.rng.randrange(x.shape.rank)
    n = x.shape.dims[axis]
    window[axis] = hlo.WindowDim(n, low=n - 1) if g.chance(0.7) else hlo.WindowDim(n, high=n - 1)
    return _windowed(g, x, window)


@op(0.7, least_rank=1, takes_empty=False)
def select_and_scatter(g: Graph, x: Instruction) -> Instruction:
    window = [_window(g, n) for n in x.shape.dims]
    source = g.like([w.output_size(n) for w, n in zip(window, x.shape.dims, strict=True)], x.dtype)
    a, b = _scalars(x.dtype, x.dtype)
    return hlo.make(
        "select-and-scatter",
        g.finite(x),  # Among NaNs, the choice would depend on the order of comparing.
        source,
        _identity("add", x.dtype),
        window=window,
        select=hlo.Computation("select", hlo.compare(a, b, "GE")),
        scatter=hlo.scalar_computation("add", x.dtype),
    )


@op(0.5, least_rank=1)
def sort(g: Graph, x: Instruction) -> Instruction:
    keys = hlo.convert(x, DType.S32) if x.dtype.is_float else x  # NaNs have no order.
    a, b, *_ = parameters = _scalars(keys.dtype, keys.dtype, x.dtype, x.dtype)
    precedes = hlo.compare(a, b, g.rng.choice(["LT", "GT"]))
    both = hlo.make(
        "sort",
        keys,
        g.like(x.shape.dims, x.dtype),
        dimensions=[g.rng.randrange(x.shape.rank)],
        to_apply=hlo.Computation("precedes", precedes, parameters),
        is_stable=True,
    )
    return hlo.get_tuple_element(both, g.rng.randrange(2))
