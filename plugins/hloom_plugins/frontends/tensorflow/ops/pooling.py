"""Pools and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Term, WindowDim
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    along,
    computation,
    counting,
    spread,
    widened,
    windowed,
)
from hloom_plugins.frontends.tensorflow.ops.reductions import first_best
from hloom_plugins.frontends.tensorflow.ops.windows import transposed_window, window_of
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


def _window(op: Context, dims: Ints, given: Sequence[Instruction] = ()) -> list[WindowDim]:
    sizes, strides = map(op.ints, given) if given else map(op.attr, ("ksize", "strides"))
    return window_of(op, dims, sizes, strides)


def _averaged(total: Term, window: Sequence[WindowDim], dims: Ints) -> Term:
    """Divide by how many elements each window holds, leaving out the padding."""
    axes = [axis for axis, w in enumerate(window) if w.low or w.high]
    counts = np.array(math.prod(w.size for w in window if not (w.low or w.high)))
    for w, length in ((window[axis], dims[axis]) for axis in axes):
        starts = np.arange(w.output_size(length)) * w.stride - w.low
        counts = np.multiply.outer(counts, np.minimum(starts + w.size, length) - starts.clip(0))
    return total / along(hlo.constant(counts, total.dtype), total.dims, *axes)


@BUILT_IN.lowers("MaxPool MaxPoolV2 MaxPool3D")
def max_pool(op: Context, x: Instruction, *given: Instruction) -> Instruction:
    return windowed(x, _window(op, x.shape.dims, given), "maximum").inst


@BUILT_IN.lowers("AvgPool AvgPool3D")
def average_pool(op: Context, x: Instruction) -> Instruction:
    window = _window(op, x.shape.dims)
    return _averaged(windowed(widened(x), window), window, x.shape.dims).to(x.dtype).inst


@BUILT_IN.lowers("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad")
def max_pool_gradient(
    op: Context, x: Instruction, pooled: Instruction, gradient: Instruction, *given: Instruction
) -> Instruction:
    return hlo.make(
        "select-and-scatter",
        x,
        gradient,
        hlo.constant(0, x.dtype),
        window=_window(op, x.shape.dims, given),
        select=computation("is_best", [x.dtype] * 2, Term.__ge__),
        scatter=hlo.scalar_computation("add", x.dtype),
    )


@BUILT_IN.lowers("AvgPoolGrad AvgPool3DGrad")
def average_pool_gradient(op: Context, shape: Instruction, gradient: Instruction) -> Instruction:
    window = _window(op, dims := op.ints(shape))
    shares = _averaged(Term(widened(gradient)), window, dims)
    return windowed(shares.inst, transposed_window(window, dims)).to(gradient.dtype).inst


@BUILT_IN.lowers("MaxPoolWithArgmax", outputs=("output", "argmax"))
def max_pool_with_places(op: Context, x: Instruction) -> list[Instruction]:
    """A place counts the elements of its image, or of the whole batch."""
    dims, dtype = x.shape.dims, op.dtype("Targmax", DType.S64)
    counted = dims if op.attr("include_batch_in_index", False) else dims[1:]
    places = spread(hlo.reshape(counting([math.prod(counted)], 0, dtype).inst, counted), dims)
    return first_best("reduce-window", x, places, "maximum", window=_window(op, dims))
