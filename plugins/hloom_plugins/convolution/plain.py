"""Run a forward call with a NumPy function that knows only the plainest convolution."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

import hloom
from hloom import hlo
from hloom_plugins.convolution.algorithms import Buffers
from hloom_plugins.convolution.calls import ConvCall

Correlate = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


def runner(call: ConvCall, correlate: Correlate) -> Callable[[Buffers], Callable[[], None]]:
    """Return an algorithm's `prepare`."""
    before, after = _before(call), _after(call)

    def run(buffers: Buffers) -> None:
        dense = correlate(*hloom.evaluate(before, *buffers.operands[:2]))
        strided = dense[(slice(None), *(slice(None, None, dim.stride) for dim in call.window))]
        value = strided.astype(call.result.dtype.numpy)
        buffers.result[...] = hloom.evaluate(after, *buffers.operands, value)

    return lambda buffers: functools.partial(run, buffers)


def _before(call: ConvCall) -> hlo.Computation:
    """From the call's first two operands to a padded NHWC input and a dilated HWIO filter."""
    labels, window = call.labels, call.window
    x, kernel = parameters = call.parameters()[:2]
    x = hlo.transpose(x, [labels.input_batch, *labels.input_spatial, labels.input_feature])
    edges = [(dim.low, dim.high, dim.base_dilation - 1) for dim in window]
    x = hlo.pad(x, hlo.constant(0, x.dtype), [(0, 0), *edges, (0, 0)])
    order = [*labels.kernel_spatial, labels.kernel_input, labels.kernel_output]
    flipped = [d for d, dim in enumerate(window) if dim.reversed]
    kernel = hlo.reverse(hlo.transpose(kernel, order), flipped)
    holes = [(0, 0, dim.dilation - 1) for dim in window]
    kernel = hlo.pad(kernel, hlo.constant(0, kernel.dtype), [*holes, (0, 0), (0, 0)])
    return hlo.Computation("before", hlo.tuple(x, kernel), parameters)


def _after(call: ConvCall) -> hlo.Computation:
    """From the call's operands and an NHWC value to the call's result."""
    labels, operands = call.labels, call.parameters()
    order = [labels.output_batch, *labels.output_spatial, labels.output_feature]
    shape = hlo.Shape.array(call.result.dtype, [call.result.dims[d] for d in order])
    value = hlo.transpose(hlo.parameter(len(operands), shape), map(order.index, sorted(order)))
    return hlo.Computation("after", call.epilogue(value, operands), operands)
