"""Run convolution algorithms that other plugins offer, by calling back into them."""

from __future__ import annotations

from typing import Any

import numpy as np

import hloom
from hloom import hlo, runtime
from hloom_plugins.backends.cpu.custom_calls import ExternalCall
from hloom_plugins.backends.cpu.kernels import algorithms
from hloom_plugins.convolution import Buffers, ConvCall


def is_offered(inst: hlo.Instruction) -> bool:
    """Whether this is a convolution call whose algorithm is none of the back end's own."""
    call = ConvCall.of(inst)
    return call is not None and call.config.algorithm not in (None, *algorithms.ALGORITHMS)


def offered_call(inst: hlo.Instruction, compilation: hloom.Compilation) -> ExternalCall:
    call, hooks = ConvCall.of(inst), compilation.hooks
    assert call is not None
    offers = hooks.hloom_conv_algorithms(call=call, flags=compilation.flags, hooks=hooks)
    known = {algorithm.name: algorithm.prepare for offer in offers for algorithm in offer}
    if (prepare := known.get(name := call.config.algorithm or "")) is None:
        hint = hloom.suggestion(name, known.keys() - {name})
        raise hloom.UnsupportedError(f"no plugin can run the algorithm '{name}'{hint}")

    def run(_: hlo.Instruction, *operands: Any) -> Any:
        memory = np.empty(runtime.memory_dims(call.result), call.result.dtype.numpy)
        buffers = Buffers(
            operands,
            runtime.from_memory_order(memory, call.result),
            np.empty(call.scratch_bytes, np.uint8),
        )
        prepare(buffers)()
        return buffers.result, buffers.scratch

    calls = hloom.CustomCalls()
    calls.add(inst.attr("custom_call_target"), run)
    return ExternalCall(inst, runtime.HostCall(inst, calls))
