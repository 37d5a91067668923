"""The steps by which a call grows.

Each is given the call, the opcode of its result's user and that user's other operand. It returns
the call that computes the user, or None. No step regroups arithmetic, so none changes a value.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hloom import hlo
from hloom.hlo import match
from hloom_plugins.convolution import Activation, Addend, ConvCall, Kind, Role
from hloom_plugins.passes.fused_relu_rewriter.chains import followers, per_feature

Step = Callable[[ConvCall, str, hlo.Instruction], ConvCall | None]


def _scale(call: ConvCall, opcode: str, other: hlo.Instruction) -> ConvCall | None:
    config = call.config
    is_bare = config.conv_result_scale == 1 and not (config.addends or _is_activated(call))
    scale = _factor(other) if opcode == "multiply" and is_bare else None
    return None if scale is None else _fused(call, conv_result_scale=scale)


def _bias(call: ConvCall, opcode: str, other: hlo.Instruction) -> ConvCall | None:
    if opcode != "add" or not _has_room(call, Addend.BIAS):
        return None
    values = per_feature(other, call.labels.output_feature)
    if values is None:
        return None
    operands = (*call.operands[:2], _vector(values, call.features(Role.OUTPUT)), *call.operands[3:])
    return _fused(call._replace(operands=operands), addends=(*call.config.addends, Addend.BIAS))


def _side_input(call: ConvCall, opcode: str, other: hlo.Instruction) -> ConvCall | None:
    if opcode != "add" or not _has_room(call, Addend.SIDE_INPUT):
        return None
    side, scale = _unscaled(other)
    call = _fused(call, addends=(*call.config.addends, Addend.SIDE_INPUT), side_input_scale=scale)
    return call._replace(operands=(*call.operands[:3], side))


def _relu(call: ConvCall, opcode: str, other: hlo.Instruction) -> ConvCall | None:
    if opcode != "maximum" or _is_activated(call) or match.splat_value(other) != 0:
        return None
    return _fused(call, activation_mode=Activation.RELU)


STEPS: dict[str, Step] = {"scale": _scale, "bias": _bias, "side-input": _side_input, "relu": _relu}


def _fused(call: ConvCall, **changes: Any) -> ConvCall:
    operands = call.operands
    if len(operands) == 2:
        operands += (hlo.constant([0] * call.features(Role.OUTPUT), call.result.dtype),)
    config = call.config._replace(**changes)
    return call._replace(kind=Kind.FUSED_FORWARD, operands=operands, config=config)


def _is_activated(call: ConvCall) -> bool:
    return call.config.activation_mode is not Activation.NONE


def _has_room(call: ConvCall, addend: Addend) -> bool:
    return addend not in call.config.addends and not _is_activated(call)


def _factor(x: hlo.Instruction) -> float | None:
    """Libraries skip what they are to multiply by zero, which would lose a NaN."""
    value = match.splat_value(x)
    return float(value) if value is not None and value != 0 and math.isfinite(value) else None


def _unscaled(x: hlo.Instruction) -> tuple[hlo.Instruction, float]:
    if x.opcode == "multiply" and next(followers(x), None):
        for side, factor in x.operands, x.operands[::-1]:
            if scale := _factor(factor):
                return side, scale
    return x, 1.0


def _vector(values: hlo.Instruction, size: int) -> hlo.Instruction:
    if values.shape.size == size:
        return values if values.shape.rank == 1 else hlo.reshape(values, [size])
    if (value := match.splat_value(values)) is not None:
        return hlo.constant([value] * size, values.dtype)
    return hlo.broadcast(hlo.reshape(values, []) if values.shape.rank else values, [size])
