"""What the `cpu` back end tells the convolution passes."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable

import hloom
from hloom import hlo
from hloom_plugins import convolution
from hloom_plugins.convolution import (
    Algorithm,
    Buffers,
    ConvCall,
    ConvSupport,
    Format,
    Formats,
    Kind,
    Role,
    Tuning,
)

_LIBRARY = "cpu"
_FEWEST_PRODUCTS = 16
_FEW_FEATURES = 8


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    Tuning.add_flags(flags, "xla_cpu", level=0)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    convolution.add_custom_calls(calls, _LIBRARY)


@hloom.hookimpl
def hloom_conv_support(flags: hloom.Flags) -> ConvSupport | None:
    return CpuConvSupport(flags) if flags.backend == "cpu" else None


@hloom.hookimpl
def hloom_conv_algorithms(
    call: ConvCall, flags: hloom.Flags, hooks: hloom.Hooks
) -> list[Algorithm] | None:
    if flags.backend != "cpu":
        return None
    from hloom_plugins.backends.cpu.kernels.algorithms import candidates
    from hloom_plugins.backends.cpu.machine import Machine

    def algorithm(name: str, cycles: float, scratch_bytes: int) -> Algorithm:
        config = call.config._replace(algorithm=name)
        chosen = call._replace(config=config, scratch_bytes=scratch_bytes)
        prepare = functools.partial(_compiled_alone, chosen, flags, hooks)
        return Algorithm(name, cycles, scratch_bytes, prepare)

    plain = call.convolution(*call.operands[:2])
    found = candidates(plain, Machine.from_flags(flags), call.has_constant_filter)
    return [algorithm(*candidate) for candidate in found]


class CpuConvSupport(ConvSupport):
    library = _LIBRARY
    takes_any_filter_layout = True

    def __init__(self, flags: hloom.Flags) -> None:
        self._flags = flags

    def accepts(self, call: ConvCall) -> bool:
        if call.kind is Kind.FUSED_FORWARD:
            return _adds_no_work(call)
        if call.kind is Kind.BACKWARD_FILTER and not _is_spelt_as_gradient(call):
            return False
        dtypes = [call.shape(role).dtype for role in Role]
        taps = call.shape(Role.FILTER).size // call.features(Role.OUTPUT)
        return (
            (all(t.is_float for t in dtypes) or all(t.is_integer for t in dtypes))
            and 1 <= len(call.window) <= 3
            and call.shape(Role.OUTPUT).size * taps >= _FEWEST_PRODUCTS
        )

    def legal_window(self, call: ConvCall) -> tuple[hlo.WindowDim, ...]:
        """These kernels sum along whole rows of pixels, which an edge would break up."""
        few_features = call.kind.is_forward and call.features(Role.INPUT) < _FEW_FEATURES
        if call.groups > 1 or not (few_features or call.kind is Kind.BACKWARD_FILTER):
            return call.window
        return tuple(
            dim
            if dim.base_dilation > 1
            else dim._replace(low=min(dim.low, 0), high=min(dim.high, 0))
            for dim in call.window
        )

    def formats(self, call: ConvCall) -> Formats:
        return Formats(Format.NHWC, Format.HWCN, Format.NHWC)

    def tuning(self) -> Tuning:
        from hloom_plugins.backends.cpu.machine import Machine

        machine = Machine.from_flags(self._flags)
        features = hashlib.sha256(machine.target.features.encode()).hexdigest()[:8]
        device = f"{machine.target.cpu}, features {features}, {machine.threads} threads"
        return Tuning.from_flags(self._flags, "xla_cpu", device)


def _is_spelt_as_gradient(call: ConvCall) -> bool:
    """A filter that is larger than its output also passes for a filter gradient, late in a net.

    Programs put the batch before the features, so taking it for one would swap the two.
    """
    return call.groups > 1 or call.labels.input_batch < call.labels.input_feature


def _adds_no_work(call: ConvCall) -> bool:
    """A call's operands lie in memory. Any other addend is better left to the fusion pass."""
    bias, *sides = call.operands[2:]
    return bias.opcode != "broadcast" and all(
        x.opcode in ("parameter", "constant", "get-tuple-element")
        or (len(x.users) > 1 and x.opcode not in ("broadcast", "iota"))
        for x in sides
    )


def _compiled_alone(
    call: ConvCall, flags: hloom.Flags, hooks: hloom.Hooks, buffers: Buffers
) -> Callable[[], None]:
    import ctypes

    from hloom_plugins.backends.cpu.compiler import compile_module

    parameters = call.parameters()
    operands = list(parameters)
    if call.has_constant_filter:  # It is packed ahead of time, as in the real program.
        operands[1] = hlo.make("constant", shape=operands[1].shape, literal=buffers.operands[1])
    root = call._replace(operands=tuple(operands)).build()
    module = hlo.Module("trial", hlo.Computation("trial", root, parameters))
    executable = compile_module(
        hloom.Compilation(module, flags, hooks, hloom.CustomCalls.current())
    )
    assert executable.native is not None
    entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
    function = entry(executable.native.function)
    arrays = (*buffers.operands, buffers.result, buffers.scratch)
    addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def run() -> None:
        assert executable.native is not None  # Naming it here keeps its code loaded.
        if function(executable.native.context, addresses):
            raise hloom.HloomError("out of memory")

    return run
