"""Ops that rearrange elements without computing with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hloom.evaluator.engine import op
from hloom.evaluator.values import Array, convert
from hloom.hlo import Instruction, Padding


@op("broadcast")
def broadcast(inst: Instruction, x: Array) -> Array:
    kept = inst.attr("dimensions")
    added = tuple(d for d in range(inst.shape.rank) if d not in kept)
    return np.broadcast_to(
        np.expand_dims(x.transpose(np.argsort(kept).tolist()), added), inst.shape.dims
    )


@op("iota")
def iota(inst: Instruction) -> Array:
    counts = np.indices(inst.shape.dims, sparse=True)[inst.attr("iota_dimension")]
    return np.broadcast_to(convert(counts, inst.dtype), inst.shape.dims)


@op("reshape")
def reshape(inst: Instruction, x: Array) -> Array:
    return x.reshape(inst.shape.dims)


@op("transpose")
def transpose(inst: Instruction, x: Array) -> Array:
    return x.transpose(inst.attr("dimensions"))


@op("reverse")
def reverse(inst: Instruction, x: Array) -> Array:
    return np.flip(x, inst.attr("dimensions"))


@op("slice")
def static_slice(inst: Instruction, x: Array) -> Array:
    return x[tuple(slice(*span) for span in inst.attr("slice"))]


@op("concatenate")
def concatenate(inst: Instruction, *parts: Array) -> Array:
    (axis,) = inst.attr("dimensions")
    return np.concatenate(parts, axis)


@op("pad")
def pad(inst: Instruction, x: Array, fill: Array) -> Array:
    return padded(x, fill, inst.attr("padding"))


def padded(x: Array, fill: Array | int, padding: Sequence[Padding]) -> Array:
    if not any(map(any, padding)):
        return x
    dims, sources, targets = [], [], []
    for size, (low, high, interior) in zip(x.shape, padding, strict=True):
        dims.append(max(low + size + max(size - 1, 0) * interior + high, 0))
        step = interior + 1
        # Element i lands at low + i * step. Negative padding crops those that land outside.
        first = max(-(low // step), 0)
        count = min(len(range(low + first * step, dims[-1], step)), max(size - first, 0))
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    result = np.full(dims, fill, x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


@op("get-dimension-size")
def get_dimension_size(inst: Instruction, x: Array) -> Array:
    (axis,) = inst.attr("dimensions")
    return np.array(x.shape[axis], inst.dtype.numpy)


@op("bitcast")
def bitcast(inst: Instruction, x: Array) -> Array:
    """Read the operand's memory as the result's: the only op that sees layouts."""
    memory = x.transpose(inst.operands[0].shape.layout[::-1]).ravel().view(inst.dtype.numpy)
    major_first = inst.shape.layout[::-1]
    stored = memory.reshape([inst.shape.dims[d] for d in major_first])
    return stored.transpose(np.argsort(major_first).tolist())


@op("bitcast-convert", pointwise=True)
def bitcast_convert(inst: Instruction, x: Array) -> Array:
    source, target = inst.operands[0].dtype, inst.dtype
    data = x.ravel().view(np.uint8)
    if min(source.bits, target.bits) < 8:  # NumPy gives such an element a whole byte.
        bits = np.unpackbits(data.reshape(-1, source.itemsize), 1, source.bits, "little")
        data = np.packbits(bits.reshape(-1, target.bits), 1, "little").ravel()
    dims = x.shape if source.bits == target.bits else inst.shape.dims
    return data.view(target.numpy).reshape(dims)
