"""Which formats cuDNN's convolutions are fastest in, by XLA's rules."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom_plugins.convolution.formats import ALL_NCHW, ALL_NHWC, Format, Formats

HEURISTIC_OPTION = "xla_gpu_experimental_conv_use_layout_heuristic"

_VOLTA, _HOPPER = 7, 9


def preferred_formats(call: hlo.Instruction, flags: hloom.Flags, capability: float) -> Formats:
    """The formats for a cuDNN call on a device of this compute capability, such as 8.6."""
    dtype = call.operands[0].dtype
    # As in XLA, the option counts by being there, whatever its value.
    use_2018_rule = HEURISTIC_OPTION in flags.xla_backend_extra_options
    if not use_2018_rule and (dtype.is_integer or dtype.bits == 8):
        return ALL_NHWC  # cuDNN has these types in no other format.
    if flags.xla_gpu_force_conv_nchw:
        return ALL_NCHW
    if flags.xla_gpu_force_conv_nhwc:
        return ALL_NHWC
    return (_rule_of_2018 if use_2018_rule else _recent_rule)(call, capability)


def _recent_rule(call: hlo.Instruction, capability: float) -> Formats:
    dtype, spatial = call.operands[0].dtype, len(call.attr("window"))
    if capability >= _HOPPER:
        is_nhwc = dtype is not hlo.DType.F64 and spatial <= 2
    else:
        is_half = dtype in (hlo.DType.F16, hlo.DType.BF16)
        is_nhwc = capability >= _VOLTA and is_half and spatial == 2
    return ALL_NHWC if is_nhwc else ALL_NCHW


def _rule_of_2018(call: hlo.Instruction, capability: float) -> Formats:
    if call.operands[0].dtype is not hlo.DType.F16 or capability < _VOLTA:
        return ALL_NCHW
    is_backward_input = call.attr("custom_call_target") == "__cudnn$convBackwardInput"
    if is_backward_input and any(w.stride > 1 for w in call.attr("window")):
        return Formats(Format.NHWC, Format.NCHW, Format.NCHW)
    return ALL_NHWC
