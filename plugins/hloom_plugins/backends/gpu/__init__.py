"""The `gpu` back end: the pipeline for NVIDIA GPUs, which needs no device to run."""

from __future__ import annotations

import hloom
from hloom_plugins import convolution
from hloom_plugins.backends.gpu.conv_support import CudnnSupport
from hloom_plugins.convolution import Algorithm, ConvCall, ConvSupport, Tuning


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "xla_gpu_compute_capability",
        default=9.0,
        minimum=3,
        maximum=99,
        help="The compute capability to optimize for, such as 8.6.",
    )
    Tuning.add_flags(flags, "xla_gpu", level=4)


@hloom.hookimpl
def hloom_add_backends(backends: hloom.Backends) -> None:
    backends.add("gpu", compile_for_gpu, config="gpu")


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    convolution.add_custom_calls(calls, CudnnSupport.library)


@hloom.hookimpl
def hloom_conv_support(flags: hloom.Flags) -> ConvSupport | None:
    return CudnnSupport(flags) if flags.backend == "gpu" else None


@hloom.hookimpl
def hloom_conv_algorithms(call: ConvCall, flags: hloom.Flags) -> list[Algorithm] | None:
    """With no device to time on, the choice is left to cuDNN's own heuristics."""
    return [Algorithm("default", cost=0)] if flags.backend == "gpu" else None


def compile_for_gpu(compilation: hloom.Compilation) -> hloom.Executable:
    """Optimize for NVIDIA GPUs, in `hloom opt` only."""
    raise hloom.UnsupportedError(
        "the gpu back end optimizes modules but cannot run them; "
        "see its result with `hloom opt --backend gpu`, or run on the cpu back end"
    )
