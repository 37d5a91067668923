"""How the attributes of a convolution or a pool describe its window."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.hlo import WindowDim
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import Ints, require, without


def feature_axis(op: Context, rank: int) -> int:
    layout = op.attr("data_format", "NHWC")
    require(layout != "NCHW_VECT_C", "the data format NCHW_VECT_C is not supported")
    return 1 if layout.startswith("NC") or layout == "CHANNELS_FIRST" else rank - 1


def spatial_axes(op: Context, rank: int) -> list[int]:
    return without(range(rank), [0, feature_axis(op, rank)])


def window_of(
    op: Context, dims: Ints, sizes: Ints, strides: Ints, dilations: Ints = ()
) -> list[WindowDim]:
    """Every argument has an entry for each dimension, the batch and the features included."""
    padding, window = op.attr("padding"), []
    require(padding in ("SAME", "VALID", "EXPLICIT"), f"there is no padding '{padding}'")
    every = zip(dims, sizes, strides, dilations or [1] * len(dims), strict=True)
    for axis, (length, size, stride, dilation) in enumerate(every):
        require(min(stride, dilation) > 0, "strides and dilations must be positive")
        low = high = 0
        if padding == "SAME":
            steps = -(-length // stride) - 1
            total = max(steps * stride + hlo.dilated(size, dilation) - length, 0)
            low, high = total // 2, total - total // 2
        elif padding == "EXPLICIT":
            low, high = op.attr("explicit_paddings")[2 * axis : 2 * axis + 2]
        window.append(WindowDim(size, stride, low, high, dilation=dilation))
    return window


def transposed_window(window: Sequence[WindowDim], dims: Ints) -> list[WindowDim]:
    """The window that takes a gradient back to an input of `dims`, with the taps reversed."""
    backward = []
    for w, length in zip(window, dims, strict=True):
        low = w.extent - 1 - w.low
        high = length + w.extent - 1 - low - hlo.dilated(w.output_size(length), w.stride)
        backward.append(WindowDim(w.size, 1, low, high, w.stride, w.dilation))
    return backward
