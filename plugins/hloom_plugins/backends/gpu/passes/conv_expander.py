"""Take back from cuDNN what it cannot run, and what generated kernels run faster."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom_plugins.backends.gpu.discovery import device_if_any
from hloom_plugins.convolution import (
    REPLACING,
    ConvCall,
    ConvConfig,
    Format,
    Kind,
    Role,
)


def expand_convolutions(module: hlo.Module, flags: hloom.Flags) -> None:
    """Spell out depthwise convolutions, and calls that cuDNN has no plan for, as plain HLO.

    A depthwise one does little arithmetic, so that fusing it with its neighbours matters most.
    """
    for inst in list(module.executed_instructions()):
        if not (call := ConvCall.of(inst)):
            continue
        is_depthwise = call.is_depthwise and call.kind is not Kind.BACKWARD_FILTER
        if not is_depthwise and _has_plan(call, flags):
            continue
        first, second, *rest = call.operands
        if is_depthwise:  # Neighbouring threads take neighbouring features.
            layout = Format.HWCN.layout(*Role.FILTER.dimensions(call.labels))
            second = hlo.make("copy", second, shape=second.shape.with_layout(layout))
        value = call.expand([first, second, *rest])
        hloom.vlog(1, REPLACING, inst, value)
        plain = hlo.post_order([value], lambda x: () if x.is_attached else x.operands)
        conv = next(x for x in plain if x.opcode == "convolution" and not x.is_attached)
        inst.replace_with(hlo.tuple(value, hlo.full(inst.shape.elements[1], 0)))
        if call.kind is Kind.FUSED_FORWARD and not is_depthwise:
            bare = call._replace(kind=Kind.FORWARD, operands=conv.operands, config=ConvConfig())
            if _has_plan(bare, flags):
                conv.replace_with(hlo.get_tuple_element(bare.build(conv.metadata), 0))


def _has_plan(call: ConvCall, flags: hloom.Flags) -> bool:
    if (device := device_if_any(flags)) is None:
        return True
    with device.active():
        return any(device.convolutions(call, deterministic=flags.xla_gpu_deterministic_ops))
