"""Rounding to a grid of levels, and reading weights that are stored so."""

from __future__ import annotations

import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import along, axis_of, terms
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


@BUILT_IN.lowers("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(op: Context, x: Instruction, low: Instruction, high: Instruction) -> Instruction:
    """Round to a grid of levels, moved so that zero lies on it."""
    first, last = int(op.attr("narrow_range", False)), 2 ** op.attr("num_bits", 8) - 1
    span = Term(high) - Term(low)
    step = span / (last - first)
    zero = (first - Term(low) / step).apply("round-nearest-afz")
    zero = zero.apply("maximum", first).apply("minimum", last)
    parts = (first - zero) * step, (last - zero) * step, step, (last - first) / span
    value, bottom, top, step, inverse = terms(x, *(part.inst for part in parts))
    clamped = value.apply("minimum", top).apply("maximum", bottom)
    level = ((clamped - bottom) * inverse + 0.5).apply("floor")
    return step.equals(0).select(0, level * step + bottom).inst


@BUILT_IN.lowers("FakeQuantWithMinMaxArgs")
def fake_quant_fixed(op: Context, x: Instruction) -> Instruction:
    low, high = (hlo.constant(op.attr(*each), x.dtype) for each in (("min", -6), ("max", 6)))
    return fake_quant(op, x, low, high)


@BUILT_IN.lowers("Dequantize")
def dequantize(op: Context, x: Instruction, low: Instruction, high: Instruction) -> Instruction:
    mode, levels = op.attr("mode", "MIN_COMBINED"), np.iinfo(x.dtype.numpy)
    axes = [axis_of(op.attr("axis", -1), x.shape.rank)] if low.shape.rank else []
    value = Term(x).to(DType.F32)
    bottom, top = (along(each, x.shape.dims, *axes) for each in (low, high))
    if mode == "SCALED":
        step = top / levels.max
        if x.dtype.is_signed:
            step = step.apply("maximum", bottom / (levels.min + op.attr("narrow_range", False)))
        result = value * step
    else:
        step = (top - bottom) / (levels.max - levels.min)
        if mode == "MIN_FIRST":
            bottom = step.equals(0).select(
                bottom, (bottom / step).apply("round-nearest-afz") * step
            )
        result = (value - levels.min) * step + bottom
    return result.to(op.dtype("dtype", DType.F32)).inst
