"""Resizing. Each result pixel is a weighted sum of a few source pixels, one axis at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    converted,
    counting,
    reduced,
    require,
    taken,
    transposed,
    unstacked,
    widened,
    without,
)
from hloom_plugins.frontends.tensorflow.ops.gathering import gather_nd
from hloom_plugins.frontends.tensorflow.protos import Array
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_SHORTEST_PRODUCT = 8
"""From so many taps on, a product with a matrix of weights replaces a gather for each."""
_CUBIC_STEPS = 1024
"""TensorFlow looks up bicubic weights in a table with this many entries for each pixel."""


class _Taps(NamedTuple):
    """Both are [result pixels, taps]."""

    sources: Array
    weights: Array


def _resampled(x: Instruction, axis: int, taps: _Taps) -> Instruction:
    size = x.shape.dims[axis]
    sources = taps.sources.clip(0, size - 1).astype(np.int32)
    if sources.shape[1] >= _SHORTEST_PRODUCT:
        matrix = np.zeros((len(sources), size), np.float32)
        np.add.at(matrix, (np.arange(len(sources))[:, None], sources), taps.weights)
        result = hlo.dot(x, hlo.constant(matrix), [axis], [1])
        return transposed(result, np.insert([0, 1, 2], axis, 3).tolist())
    parts = []
    for column, weights in zip(sources.T, taps.weights.T, strict=True):
        part = taken(x, hlo.constant(column), axis)
        parts.append(Term(part) * along(hlo.constant(weights, x.dtype), part.shape.dims, axis))
    return functools.reduce(Term.__add__, parts).inst


def _scale(op: Context, old: int, new: int) -> np.float32:
    """Positions are worked out in f32 as in TensorFlow, since rounding decides between pixels."""
    require(min(old, new) > 0, "an image cannot be empty")
    is_aligned = (
        op.attr("align_corners", op.attr("resize_align_corners", False)) and min(old, new) > 1
    )
    return np.float32(old - is_aligned) / np.float32(new - is_aligned)


def _positions(op: Context, old: int, new: int) -> Array:
    half = 0.5 * op.attr("half_pixel_centers", False)
    positions: Array = (np.arange(new, dtype=np.float32) + half) * _scale(op, old, new) - half
    return positions


def _linear(op: Context, old: int, new: int) -> _Taps:
    positions = _positions(op, old, new)
    fraction = positions - np.floor(positions)
    sources = np.stack([np.floor(positions), np.ceil(positions)], 1)
    return _Taps(sources, np.stack([1 - fraction, fraction], 1))


def _piecewise(x: Array, near: Array, far: Array) -> Array:
    weights: Array = np.where(x < 1, near, far * (x < 2))
    return weights


def _keys_cubic(x: Array, a: float = -0.5) -> Array:
    near, far = ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return _piecewise(x, near, far)


def _cubic(op: Context, old: int, new: int) -> _Taps:
    positions, offsets = _positions(op, old, new)[:, None], np.arange(-1, 3)
    sources = np.floor(positions) + offsets
    fraction = np.rint((positions - np.floor(positions)) * _CUBIC_STEPS) / _CUBIC_STEPS
    if not op.attr("half_pixel_centers", False):
        return _Taps(sources, _keys_cubic(abs(fraction - offsets), -0.75))
    return _normalized(sources, _keys_cubic(abs(fraction - offsets)), old)


def _normalized(sources: Array, weights: Array, old: int) -> _Taps:
    """Leave out what lies beyond the image, and make the rest sum to 1."""
    weights = weights * ((sources >= 0) & (sources < old))
    total = weights.sum(1, keepdims=True)
    return _Taps(sources, weights / np.where(total == 0, 1, total))


def _area(op: Context, old: int, new: int) -> _Taps:
    scale = _scale(op, old, new)
    edges = (np.arange(new + 1, dtype=np.float32) * scale)[:, None]
    sources = np.floor(edges[:-1]) + np.arange(math.ceil(scale) + 1)
    overlap = np.minimum(sources + 1, edges[1:]) - np.maximum(sources, edges[:-1])
    return _Taps(sources, overlap.clip(0) / scale)


_METHODS = {"ResizeArea": _area, "ResizeBicubic": _cubic, "ResizeBilinear": _linear}


@BUILT_IN.lowers(" ".join(_METHODS))
def resize(op: Context, x: Instruction, size: Instruction) -> Instruction:
    method = _METHODS.get(op.type, _linear)
    x = converted(x, DType.F32)
    for axis, new in zip((1, 2), op.ints(size), strict=True):
        if new != x.shape.dims[axis]:
            x = _resampled(x, axis, method(op, x.shape.dims[axis], new))
    return x


@BUILT_IN.lowers("ResizeNearestNeighbor")
def resize_nearest(op: Context, x: Instruction, size: Instruction) -> Instruction:
    for axis, new in zip((1, 2), op.ints(size), strict=True):
        old, half = x.shape.dims[axis], 0.5 * op.attr("half_pixel_centers", False)
        positions = (np.arange(new, dtype=np.float32) + half) * _scale(op, old, new)
        rounded = positions.astype(np.float64) + 0.5 * op.attr("align_corners", False)
        x = taken(x, hlo.constant(rounded.clip(0, old - 1).astype(np.int32)), axis)
    return x


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _mitchell(x: Array) -> Array:
    near, far = (21 * x - 36) * x * x + 16, ((36 - 7 * x) * x - 60) * x + 32
    return _piecewise(x, near / 18, far / 18)


_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "keyscubic": (2, _keys_cubic),
    "mitchellcubic": (2, _mitchell),
    "triangle": (1, lambda x: (1 - x).clip(0)),
}
"""Each with its radius."""


@BUILT_IN.lowers("ScaleAndTranslate")
def scale_and_translate(
    op: Context, x: Instruction, size: Instruction, scales: Instruction, shifts: Instruction
) -> Instruction:
    x, (radius, kernel) = converted(x, DType.F32), _KERNELS[op.attr("kernel_type", "lanczos3")]
    every = zip((1, 2), op.ints(size), op.constant(scales), op.constant(shifts), strict=True)
    for axis, new, scale, shift in every:
        old, inverse = x.shape.dims[axis], 1 / scale
        width = max(inverse, 1) if op.attr("antialias", True) else 1
        centers = ((np.arange(new, dtype=np.float32) + 0.5) * inverse - inverse * shift)[:, None]
        count = min(int(2 * radius * width) + 1, old)
        sources = np.ceil(centers - radius * width - 0.5).clip(0) + np.arange(
            count, dtype=np.float32
        )
        weights = kernel(abs(sources + 0.5 - centers) * (1 / width))
        x = _resampled(
            x, axis, _normalized(sources, weights * ((centers >= 0) & (centers <= old)), old)
        )
    return x


@BUILT_IN.lowers("AdjustContrastv2")
def adjust_contrast(op: Context, x: Instruction, factor: Instruction) -> Instruction:
    wide, space = Term(widened(x)), [x.shape.rank - 3, x.shape.rank - 2]
    mean = reduced(wide, space) / math.prod(wide.dims[-3:-1])
    mean = along(mean, wide.dims, *without(range(x.shape.rank), space))
    return ((wide - mean) * Term(factor) + mean).to(x.dtype).inst


@BUILT_IN.lowers("CropAndResize")
def crop_and_resize(
    op: Context, images: Instruction, boxes: Instruction, owners: Instruction, size: Instruction
) -> Instruction:
    """Here the positions are known only at run time."""
    dims = [boxes.shape.dims[0], *op.ints(size)]
    corners = [along(corner, dims, 0) for corner in unstacked(boxes, 1)]
    is_inside, taps = Term(hlo.constant(True)), []
    for axis in 1, 2:
        low, high, last = corners[axis - 1], corners[axis + 1], images.shape.dims[axis] - 1
        position = 0.5 * (low + high) * last
        if steps := dims[axis] - 1:
            position = low * last + counting(dims, axis, DType.F32) * ((high - low) * last / steps)
        is_inside &= (position >= 0) & (position <= last)
        if op.attr("method", "bilinear") == "nearest":
            position = position.apply("round-nearest-afz")
        floor = position.apply("floor")
        taps.append([(floor, 1 - (position - floor)), (position.apply("ceil"), position - floor)])
    parts = []
    for (y, y_weight), (x, x_weight) in itertools.product(*taps):
        places = Term.stack([along(owners, dims, 0), y.to(DType.S32), x.to(DType.S32)])
        pixels = Term(gather_nd(op, images, places.inst)).to(DType.F32)
        parts.append(pixels * along(y_weight * x_weight, pixels.dims, 0, 1, 2))
    total = functools.reduce(Term.__add__, parts)
    return (
        along(is_inside, total.dims, 0, 1, 2).select(total, op.attr("extrapolation_value", 0)).inst
    )
