"""Sorting with any comparator, and top-k."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hloom.evaluator.engine import op, vectorized
from hloom.evaluator.ops.elementwise import total_order
from hloom.evaluator.values import Array, Value
from hloom.hlo import Instruction


@op("sort")
def sort(inst: Instruction, *operands: Array) -> Value:
    """Sort stably by a network, each stage of which applies the comparator to whole arrays."""
    (axis,) = inst.attr("dimensions")
    precedes = vectorized(inst.attr("to_apply"))
    arrays = [np.moveaxis(x, axis, 0) for x in operands]
    elements = [x.ravel() for x in arrays]
    order = np.arange(arrays[0].size).reshape(arrays[0].shape)
    for low, high in _bitonic_stages(len(order)):
        a, b = order[low], order[high]
        earlier, later = np.minimum(a, b), np.maximum(a, b)
        (overtakes,) = precedes(*(x[i] for x in elements for i in (later, earlier)))
        order[low] = np.where(overtakes, later, earlier)
        order[high] = np.where(overtakes, earlier, later)
    results = tuple(np.moveaxis(x[order], 0, axis) for x in elements)
    return results if inst.shape.is_tuple else results[0]


def _bitonic_stages(length: int) -> Iterator[tuple[Array, Array]]:
    """Yield the pairs of places to put in order. All ascend, so the length can be anything."""
    places = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        for mask in (2 ** (level + 1) - 1, *(2**bit for bit in reversed(range(level)))):
            partners = places ^ mask
            paired = (places < partners) & (partners < length)
            yield places[paired], partners[paired]


@op("topk")
def top_k(inst: Instruction, x: Array) -> Value:
    keys = total_order(x)
    order = np.argsort(~keys if inst.attr("largest") else keys, kind="stable")
    order = order[..., : inst.attr("k")]
    return np.take_along_axis(x, order, -1), order.astype(inst.shape.elements[1].dtype.numpy)
