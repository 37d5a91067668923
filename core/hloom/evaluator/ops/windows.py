"""Sliding a window over an array, one position within the window at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from hloom.evaluator.ops.movement import padded
from hloom.evaluator.values import Array
from hloom.hlo import Padding, WindowDim


def spread(x: Array, fill: Array | int, window: Sequence[WindowDim]) -> Array:
    """Apply a window's padding and base dilation."""
    return padded(x, fill, [Padding(w.low, w.high, w.base_dilation - 1) for w in window])


def taps(
    x: Array, fill: Array | int, window: Sequence[WindowDim]
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each position within the window, and the element there for every placing of it."""
    counts = [w.output_size(size) for w, size in zip(window, x.shape, strict=True)]
    x = spread(x, fill, window)
    for tap in np.ndindex(*(w.size for w in window)):
        box = (
            slice(t * w.dilation, t * w.dilation + count * w.stride, w.stride)
            for t, w, count in zip(tap, window, counts, strict=True)
        )
        yield tap, np.asarray(x[tuple(box)])
