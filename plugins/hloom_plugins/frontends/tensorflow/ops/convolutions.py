"""Convolutions and their gradients. A transposed convolution is the input's gradient."""

from __future__ import annotations

import functools
import itertools
import math

from hloom import hlo
from hloom.hlo import Instruction, Term, WindowDim
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    converted,
    padded,
    require,
    reshaped,
    terms,
    unstacked,
)
from hloom_plugins.frontends.tensorflow.ops.images import resize
from hloom_plugins.frontends.tensorflow.ops.joining import mirror_pad
from hloom_plugins.frontends.tensorflow.ops.windows import (
    feature_axis,
    spatial_axes,
    transposed_window,
    window_of,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import described


class _Convolution:
    """A forward convolution. Filters are [*space, features of a group, output features]."""

    def __init__(self, op: Context, dims: Ints, filter_dims: Ints) -> None:
        rank = len(dims)
        self.feature, self.space = feature_axis(op, rank), tuple(spatial_axes(op, rank))
        *taps, inputs, outputs = filter_dims
        if op.type.startswith("Depthwise"):
            inputs, outputs = 1, inputs * outputs
        self.filter_dims, self.groups = (
            [*taps, inputs, outputs],
            max(dims[self.feature] // inputs, 1),
        )
        sizes = dict(zip(self.space, taps, strict=True))
        every = [sizes.get(axis, 1) for axis in range(rank)]
        window = window_of(op, dims, every, op.attr("strides"), op.attr("dilations", ()))
        is_spatial = window[0] == window[self.feature] == WindowDim()
        require(is_spatial, "only spatial dimensions may have a stride, a dilation or padding")
        self.window = [window[axis] for axis in self.space]
        self.lengths = [dims[axis] for axis in self.space]
        self.image = 0, self.feature, self.space
        self.filter = rank - 2, rank - 1, tuple(range(rank - 2))


@BUILT_IN.lowers("Conv Conv2D Conv3D DepthwiseConv2dNative")
def convolution(op: Context, x: Instruction, weights: Instruction) -> Instruction:
    if (extra := x.shape.rank - weights.shape.rank) and op.type == "Conv":
        batch, rest = x.shape.dims[: extra + 1], x.shape.dims[extra + 1 :]
        result = convolution(op, hlo.reshape(x, [math.prod(batch), *rest]), weights)
        return hlo.reshape(result, batch + result.shape.dims[1:])
    conv = _Convolution(op, x.shape.dims, weights.shape.dims)
    labels = hlo.ConvDims(*conv.image, *conv.filter, *conv.image)
    weights = reshaped(weights, conv.filter_dims)
    return hlo.convolution(x, weights, conv.window, labels, feature_group_count=conv.groups)


@BUILT_IN.lowers("FusedPadConv2D FusedResizeAndPadConv2D")
def padded_convolution(op: Context, x: Instruction, *inputs: Instruction) -> Instruction:
    """TensorFlow's `optimize_for_inference` makes these."""
    *sizes, padding, weights = inputs
    x = converted(resize(op, x, *sizes), x.dtype) if sizes else x
    return convolution(op, mirror_pad(op, x, padding), weights)


@BUILT_IN.lowers("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def input_gradient(
    op: Context, shape: Instruction, weights: Instruction, gradient: Instruction
) -> Instruction:
    dims = op.ints(shape)
    if len(dims) == gradient.shape.rank - 2:  # Only the spatial sizes are given.
        dims.insert(0, gradient.shape.dims[0])
        dims.insert(feature_axis(op, gradient.shape.rank), weights.shape.dims[-2])
    conv = _Convolution(op, dims, weights.shape.dims)
    *taps, inputs, outputs = conv.filter_dims
    if conv.groups > 1:  # The groups move from the output features to the input features.
        count = len(taps)
        split = hlo.reshape(weights, [*taps, inputs, conv.groups, outputs // conv.groups])
        moved = hlo.transpose(split, [*range(count), count + 1, count, count + 2])
        weights = hlo.reshape(moved, [*taps, inputs * conv.groups, outputs // conv.groups])
    kernel_input, kernel_output, space = conv.filter
    result = hlo.convolution(
        gradient,
        hlo.reverse(weights, space),
        transposed_window(conv.window, conv.lengths),
        hlo.ConvDims(*conv.image, kernel_output, kernel_input, space, *conv.image),
        feature_group_count=conv.groups,
    )
    require(list(result.shape.dims) == dims, f"{described(gradient)} does not come from {dims}")
    return result


@BUILT_IN.lowers("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(
    op: Context, x: Instruction, shape: Instruction, gradient: Instruction
) -> Instruction:
    conv, window = _Convolution(op, x.shape.dims, op.ints(shape)), []
    for w, length in zip(conv.window, conv.lengths, strict=True):
        steps = w.output_size(length)
        high = hlo.dilated(steps, w.stride) + w.extent - 1 - length - w.low
        window.append(WindowDim(steps, w.dilation, w.low, high, dilation=w.stride))
    labels = hlo.ConvDims(conv.feature, 0, conv.space, *conv.image, *conv.filter)
    result = hlo.convolution(x, gradient, window, labels, batch_group_count=conv.groups)
    return reshaped(result, op.ints(shape))


def _taps(op: Context, x: Instruction, sizes: Ints, value: float) -> list[Instruction]:
    """For each position in the window, what it sees of `x` wherever the window stands."""
    window = window_of(op, x.shape.dims, sizes, op.attr("strides"), op.attr("rates", ()))
    extents = [
        hlo.dilated(w.output_size(n), w.stride) for w, n in zip(window, x.shape.dims, strict=True)
    ]
    x = padded(x, {axis: (w.low, w.high) for axis, w in enumerate(window)}, value)
    starts = itertools.product(*(range(0, w.extent, w.dilation) for w in window))
    return [
        hlo.slice(x, [(i, i + n, w.stride) for i, n, w in zip(start, extents, window, strict=True)])
        for start in starts
    ]


@BUILT_IN.lowers("ExtractImagePatches ExtractVolumePatches")
def patches(op: Context, x: Instruction) -> Instruction:
    return hlo.concatenate(_taps(op, x, op.attr("ksizes"), 0), x.shape.rank - 1)


@BUILT_IN.lowers("Dilation2D")
def dilation(op: Context, x: Instruction, weights: Instruction) -> Instruction:
    """A convolution with maximum for sum and sum for product."""
    require(x.dtype.is_float, "only floats are supported")
    height, width, depth = weights.shape.dims
    taps = _taps(op, x, [1, height, width, 1], -math.inf)
    rows = unstacked(hlo.reshape(weights, [height * width, depth]))
    sums = (Term.__add__(*terms(*pair)).inst for pair in zip(taps, rows, strict=True))
    return functools.reduce(hlo.maximum, sums)
