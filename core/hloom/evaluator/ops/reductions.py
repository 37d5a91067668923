"""Ops that combine many elements into one.

HLO lets a reduction group its elements in any way, so the reducer is applied to whole arrays, a
logarithmic number of times. Elements keep their order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from hloom.evaluator.engine import op, vectorized
from hloom.evaluator.ops.indexing import combined_at, is_addition
from hloom.evaluator.ops.windows import spread, taps
from hloom.evaluator.values import Array, Value, convert, widest
from hloom.hlo import Instruction, WindowDim

Reducer = Callable[..., list[Array]]


@op("reduce")
def reduce(inst: Instruction, *operands: Array) -> Value:
    reducer, arrays, initial = _prepared(inst, operands)
    axes = sorted(inst.attr("dimensions"))
    length = math.prod(arrays[0].shape[d] for d in axes)
    if not length:
        return _finished(inst, initial)
    last = range(-len(axes), 0)
    rows = [np.moveaxis(x, axes, last).reshape(*initial[0].shape, length) for x in arrays]
    while length > 1:
        even = length - length % 2
        pairs = reducer(*(x[..., 0:even:2] for x in rows), *(x[..., 1:even:2] for x in rows))
        rows = [np.concatenate([p, x[..., even:]], -1) for p, x in zip(pairs, rows, strict=True)]
        length -= even // 2
    return _finished(inst, reducer(*initial, *(x[..., 0] for x in rows)))


@op("reduce-window")
def reduce_window(inst: Instruction, *operands: Array) -> Value:
    reducer, arrays, initial = _prepared(inst, operands)
    if not initial[0].size:
        return _finished(inst, initial)
    window = inst.attr("window")
    arrays = [spread(x, fill.flat[0], window) for x, fill in zip(arrays, initial, strict=True)]
    for axis in reversed(range(len(window))):
        rows = _slide(reducer, [np.moveaxis(x, axis, 0) for x in arrays], window[axis])
        arrays = [np.moveaxis(x, 0, axis) for x in rows]
    return _finished(inst, reducer(*initial, *arrays))


def _slide(reducer: Reducer, arrays: list[Array], window: WindowDim) -> list[Array]:
    """Reduce windows along axis 0, putting each together from runs of 1, 2, 4, ... elements."""
    placings = len(arrays[0]) - window.extent + 1
    totals: list[Array] = []
    runs, done = arrays, 0
    for bit in range(window.size.bit_length()):
        if bit:
            gap = 2 ** (bit - 1) * window.dilation
            runs = reducer(*(x[:-gap] for x in runs), *(x[gap:] for x in runs))
        if window.size >> bit & 1:
            start = done * window.dilation
            parts = [x[start : start + placings : window.stride] for x in runs]
            totals = reducer(*totals, *parts) if totals else parts
            done += 2**bit
    return totals


def _prepared(
    inst: Instruction, operands: Sequence[Array]
) -> tuple[Reducer, list[Array], list[Array]]:
    """Return the reducer, the arrays, and the initial values in the shape of the result."""
    if is_addition(inst.attr("to_apply")):
        operands = [widest(x) for x in operands]
        reducer: Reducer = lambda x, y: [np.asarray(x + y)]  # noqa: E731
    else:
        reducer = vectorized(inst.attr("to_apply"))
    count, (_, result) = len(operands) // 2, next(inst.shape.leaves())
    initial = [np.broadcast_to(x, result.dims) for x in operands[count:]]
    return reducer, list(operands[:count]), initial


def _finished(inst: Instruction, arrays: list[Array]) -> Value:
    leaves = zip(arrays, inst.shape.leaves(), strict=True)
    results = tuple(convert(x, leaf.dtype) for x, (_, leaf) in leaves)
    return results if inst.shape.is_tuple else results[0]


@op("select-and-scatter")
def select_and_scatter(inst: Instruction, x: Array, source: Array, initial: Array) -> Array:
    if not x.size:
        return x
    keeps_first, elements, nowhere = vectorized(inst.attr("select")), x.ravel(), -1
    chosen = np.full(source.shape, nowhere)
    for _, candidate in taps(np.arange(x.size).reshape(x.shape), nowhere, inst.attr("window")):
        (keep,) = keeps_first(np.asarray(elements[chosen]), np.asarray(elements[candidate]))
        chosen = np.where((candidate == nowhere) | (keep & (chosen != nowhere)), chosen, candidate)
    found, target = chosen != nowhere, np.broadcast_to(initial, x.shape)
    return combined_at(inst.attr("scatter"), [target], chosen[found], [source[found]])[0]


@op("batch-norm-inference")
def batch_norm_inference(inst: Instruction, *operands: Array) -> Value:
    x, scale, offset, mean, variance = _features_last(inst, operands)
    normalized = (x - mean) / np.sqrt(variance + inst.attr("epsilon"))
    return _features_restored(inst, normalized * scale + offset)


@op("batch-norm-training")
def batch_norm_training(inst: Instruction, *operands: Array) -> Value:
    x, scale, offset = _features_last(inst, operands)
    mean = _feature_means(x)
    variance = _feature_means((x - mean) ** 2)
    normalized = (x - mean) / np.sqrt(variance + inst.attr("epsilon"))
    return _features_restored(inst, normalized * scale + offset, mean, variance)


@op("batch-norm-grad")
def batch_norm_gradient(inst: Instruction, *operands: Array) -> Value:
    x, scale, mean, variance, gradient = _features_last(inst, operands)
    deviation = np.sqrt(variance + inst.attr("epsilon"))
    normalized = (x - mean) / deviation
    explained = _feature_means(gradient) + normalized * _feature_means(gradient * normalized)
    return _features_restored(
        inst,
        (gradient - explained) * scale / deviation,
        _feature_sums(gradient * normalized),
        _feature_sums(gradient),
    )


def _features_last(inst: Instruction, operands: Sequence[Array]) -> list[Array]:
    axis = inst.attr("feature_index")
    return [widest(np.moveaxis(x, axis, -1) if x.ndim > 1 else x) for x in operands]


def _features_restored(inst: Instruction, x: Array, *vectors: Array) -> Value:
    return _finished(inst, [np.moveaxis(x, -1, inst.attr("feature_index")), *vectors])


def _feature_sums(x: Array) -> Array:
    return np.asarray(x.sum(tuple(range(x.ndim - 1))))


def _feature_means(x: Array) -> Array:
    return _feature_sums(x) / math.prod(x.shape[:-1])
