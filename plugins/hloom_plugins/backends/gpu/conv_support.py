"""Which convolutions go to cuDNN, and in what form."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.backends.gpu import discovery, tuning
from hloom_plugins.backends.gpu.layouts import preferred_formats
from hloom_plugins.convolution import ConvCall, ConvSupport, Formats, Kind, Role, Tuning

_FUSIBLE = (DType.F16, DType.BF16, DType.F32)


class CudnnSupport(ConvSupport):
    library = "cudnn"

    def __init__(self, flags: hloom.Flags) -> None:
        self._flags = flags
        self._capability = discovery.capability(flags)

    def accepts(self, call: ConvCall) -> bool:
        if call.kind is Kind.FUSED_FORWARD:
            # The fused kernels can be slower than the depthwise ones.
            return call.shape(Role.INPUT).dtype in _FUSIBLE and not call.is_depthwise
        if len(call.window) > 3 or not _has_known_types(call):
            return False
        if call.kind is Kind.FORWARD:
            reversals = [dim.reversed for dim in call.window]
            return not any(reversals) or reversals == [True, True]
        return (call.groups == 1 or call.kind is Kind.BACKWARD_FILTER) and all(
            min(dim.low, dim.high) >= 0
            and dim.base_dilation == dim.dilation == 1
            and not dim.reversed
            for dim in call.window
        )

    def legal_window(self, call: ConvCall) -> tuple[hlo.WindowDim, ...]:
        """The calls take equal padding on both sides, none of it negative, and no dilation."""
        is_uneven = any(dim.low != dim.high or dim.base_dilation > 1 for dim in call.window)

        def legal(dim: hlo.WindowDim) -> hlo.WindowDim:
            # Once the input has to be copied, all of its padding may as well come along.
            kept = 0 if is_uneven and call.kind.is_forward else max(min(dim.low, dim.high), 0)
            return dim._replace(low=kept, high=kept, base_dilation=1, dilation=1)

        return tuple(map(legal, call.window))

    def formats(self, call: ConvCall) -> Formats:
        return preferred_formats(call.build(), self._flags, self._capability)

    def tuning(self) -> Tuning:
        device = discovery.device_if_any(self._flags)
        name = device.name if device else f"compute capability {self._capability}"
        settings = Tuning.from_flags(self._flags, "xla_gpu", name)
        return settings._replace(is_on=tuning.is_timing(self._flags))


def _has_known_types(call: ConvCall) -> bool:
    x, kernel, output = (call.shape(role).dtype for role in Role)
    if x is kernel is DType.S8:
        return call.kind is Kind.FORWARD and output is DType.S32
    return x is kernel is output and x in (*_FUSIBLE, DType.F64)
