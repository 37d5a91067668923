"""The layouts that convolution calls need, by the back end's choice or the user's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import hloom
from hloom import hlo
from hloom_plugins.convolution import ConvCall, ConvSupport, Formats, Role
from hloom_plugins.convolution.formats import ALL_NCHW, ALL_NHWC, Layout

FORCED = {"nchw": ALL_NCHW, "nhwc": ALL_NHWC}

_SIDE_INPUT = 3


class CallLayouts(NamedTuple):
    operands: dict[int, Layout]
    """By position. An operand that is left out may have any layout."""
    result: Layout


def call_layouts(
    computations: Iterable[hlo.Computation], flags: hloom.Flags, hooks: hloom.Hooks
) -> dict[hlo.Instruction, CallLayouts]:
    """Another back end's calls are left out, unless a flag forces their format."""
    calls = {
        inst: call
        for computation in computations
        for inst in computation.instructions
        if inst.opcode == "custom-call" and (call := ConvCall.of(inst))
    }
    if forced := FORCED.get(flags.conv_layout):
        return {inst: _layouts(call, forced, any_filter=False) for inst, call in calls.items()}
    support: ConvSupport | None = hooks.hloom_conv_support(flags=flags) if calls else None
    return {
        inst: _layouts(call, support.formats(call), any_filter=support.takes_any_filter_layout)
        for inst, call in calls.items()
        if support and call.library == support.library
    }


def _layouts(call: ConvCall, formats: Formats, *, any_filter: bool) -> CallLayouts:
    layouts = formats.layouts(call.labels)
    *roles, result = call.kind.roles
    operands = {
        position: layouts[role]
        for position, role in enumerate(roles)
        if not (any_filter and role is Role.FILTER)
    }
    if len(call.operands) > _SIDE_INPUT:
        operands[_SIDE_INPUT] = layouts.output
    return CallLayouts(operands, layouts[result])
