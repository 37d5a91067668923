"""Fold inference batch norm, however it is spelt, into a constant filter and a bias."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, ConvCall, Kind, Role
from hloom_plugins.passes.fused_relu_rewriter.chains import followers, per_feature

Array = NDArray[Any]

_SCALING = ("multiply", "divide", "batch-norm-inference")


class _Affine(NamedTuple):
    """`x * scale + shift`, feature by feature."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0

    def then(self, other: _Affine) -> _Affine:
        return _Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


def fold(call: ConvCall, result: hlo.Instruction) -> tuple[ConvCall, hlo.Instruction]:
    """Fold what follows `result`, if that is allowed. Return the call and result, new or old."""
    kernel, dtype = call.operands[1], call.result.dtype
    weights = _literal(kernel)
    # The new weights are rounded to the filter's type, so that has to be as precise as the result.
    is_precise = kernel.dtype is dtype and dtype.bits >= 16 and "highest" not in call.precision
    if weights is None or call.kind is not Kind.FORWARD or not is_precise:
        return call, result
    with np.errstate(all="ignore"):
        last, affine = _normalization(result, call.labels.output_feature)
        if last is result:
            return call, result
        scale, shift = (np.broadcast_to(x, call.features(Role.OUTPUT)) for x in affine)
        scaled = _scaled(weights, scale, call.labels.kernel_output)
        bias = shift.astype(dtype.numpy)
    if scaled is None or not np.isfinite(bias).all():
        return call, result

    call = call._replace(operands=(call.operands[0], hlo.constant(scaled)), result=last.shape)
    (old,) = result.operands
    new = call.build(old.metadata)
    value = result = hlo.get_tuple_element(new, 0)
    if bias.any():
        along = [call.labels.output_feature]
        spread = hlo.make("broadcast", hlo.constant(bias), shape=last.shape, dimensions=along)
        value = hlo.add(result, spread)
    last.replace_with(value)
    hloom.vlog(1, REPLACING, old, new)
    return call, result


def _normalization(result: hlo.Instruction, feature: int) -> tuple[hlo.Instruction, _Affine]:
    """Follow constant affine steps through the last scale, and the one shift after that.

    Shifts are merged only for a scale's sake: on their own, that would just regroup a sum.
    """
    x, total = result, _Affine()
    found = x, total
    for user in followers(result):
        step = _step(user, x, feature)
        if step is None:
            break
        total = total.then(step)
        if user.opcode in _SCALING or x.opcode in ("multiply", "divide"):
            found = user, total
        x = user
    return found


def _step(user: hlo.Instruction, x: hlo.Instruction, feature: int) -> _Affine | None:
    is_first = user.operands[0] is x
    if user.opcode == "batch-norm-inference":
        values = [v for y in user.operands[1:] if (v := _values(y, 0)) is not None]
        if len(values) < 4 or user.attr("feature_index") != feature:
            return None
        gain, offset, mean, variance = values
        scale = gain / np.sqrt(variance + user.attr("epsilon"))
        return _Affine(scale, offset - mean * scale)
    if user.opcode not in ("add", "subtract", "multiply", "divide"):
        return None
    other = _values(user.operands[is_first], feature)
    if other is None:
        return None
    match user.opcode:
        case "add":
            return _Affine(shift=other)
        case "subtract":
            return _Affine(shift=-other) if is_first else _Affine(-1.0, other)
        case "multiply":
            return _Affine(other)
    return _Affine(1 / other) if is_first else None


def _literal(x: hlo.Instruction | None) -> Array | None:
    literal = x.attr("literal") if x is not None and x.opcode == "constant" else None
    return literal if isinstance(literal, np.ndarray) else None


def _values(x: hlo.Instruction, feature: int) -> Array | None:
    literal = _literal(per_feature(x, feature))
    return None if literal is None else literal.astype(np.float64).ravel()


def _scaled(weights: Array, scale: Array, axis: int) -> Array | None:
    """The new filter, unless some feature's weights would leave the range of their type."""
    wide: Array = weights.astype(np.float64 if weights.itemsize == 8 else np.float32, copy=False)
    others = tuple(d for d in range(weights.ndim) if d != axis)
    largest = np.maximum(wide.max(others), -wide.min(others)) * scale
    if not (_is_normal(scale, wide.dtype) and _is_normal(largest, weights.dtype)):
        return None
    scaled: Array = wide * np.expand_dims(scale.astype(wide.dtype), others)
    scaled = scaled.astype(weights.dtype, copy=False)
    scaled.flags.writeable = False  # So that the constant need not copy it.
    return scaled


def _is_normal(x: Array, dtype: np.dtype[Any]) -> bool:
    limits, size = ml_dtypes.finfo(dtype), np.abs(x)  # type: ignore[no-untyped-call]
    return bool(((size == 0) | ((size >= float(limits.tiny)) & (size < float(limits.max)))).all())
