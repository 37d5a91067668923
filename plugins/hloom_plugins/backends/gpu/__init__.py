"""The `gpu` back end for NVIDIA GPUs, and `gpu-emulator`, which runs its kernels on the host."""

from __future__ import annotations

import hloom
from hloom_plugins import convolution
from hloom_plugins.backends.gpu import discovery, tuning
from hloom_plugins.backends.gpu.conv_support import CudnnSupport
from hloom_plugins.backends.gpu.passes import (
    conv_expander,
    gemm_rewriter,
    support_checker,
    topk_expander,
    trip_counts,
)
from hloom_plugins.convolution import Algorithm, ConvCall, ConvSupport, Tuning


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "xla_gpu_compute_capability",
        default=9.0,
        minimum=3,
        maximum=20,  # Refuses 86, written for 8.6.
        help="The compute capability to optimize for, such as 8.6. Unless it is set, the GPU's.",
    )
    flags.add("xla_gpu_embed_ir", default=False, help="Keep the LLVM IR, as the program's `ir`.")
    flags.add("xla_cuda_data_dir", default="", help="A CUDA toolkit, for libdevice and ptxas.")
    flags.add("xla_gpu_cuda_data_dir", default="", help="XLA's later name for xla_cuda_data_dir.")
    flags.add("xla_ptxas_path", default="", help="The ptxas to assemble kernels with.")
    flags.add(
        "xla_gpu_deterministic_ops",
        default=False,
        help="Give the same bits on every run: no atomics, and no choices by timing.",
    )
    flags.add(
        "xla_gpu_gemm_rewrite_size_threshold",
        default=1 << 20,
        minimum=0,
        help="The fewest multiplications in a dot that goes to cuBLASLt. With 0, all dots go.",
    )
    flags.add(
        "xla_gpu_autotune_max_solutions",
        default=6,
        minimum=0,
        help="How many of a library's routines to time for each call. 0 is all of them.",
    )
    Tuning.add_flags(flags, "xla_gpu", level=4)


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("gemm-rewriter", gemm_rewriter.rewrite_products)
    passes.add("gpu-conv-expander", conv_expander.expand_convolutions)
    passes.add("gpu-support-checker", support_checker.check_support)
    passes.add("topk-expander", topk_expander.expand_top_k)
    passes.add("trip-count-annotator", trip_counts.annotate_trip_counts)


@hloom.hookimpl
def hloom_add_backends(backends: hloom.Backends) -> None:
    backends.add(discovery.GPU, compile_for_gpu, config="gpu")
    backends.add(discovery.EMULATOR, compile_for_emulator, config="gpu-emulator")


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.backends.gpu.inventory import devices

    commands.add(devices)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    convolution.add_custom_calls(calls, CudnnSupport.library)


@hloom.hookimpl
def hloom_conv_support(flags: hloom.Flags) -> ConvSupport | None:
    return CudnnSupport(flags) if flags.backend in discovery.BACKENDS else None


@hloom.hookimpl
def hloom_conv_algorithms(call: ConvCall, flags: hloom.Flags) -> list[Algorithm] | None:
    """With no device to ask, the choice is left to cuDNN's own heuristics."""
    if flags.backend not in discovery.BACKENDS:
        return None
    if device := discovery.device_if_any(flags):
        return tuning.convolution_algorithms(device, call, flags)
    return [Algorithm("default", cost=0)]


def compile_for_gpu(compilation: hloom.Compilation) -> hloom.Executable:
    """Generate kernels for an NVIDIA GPU, and call cuDNN and cuBLASLt."""
    device = discovery.open_device(compilation.flags.backend)
    from hloom_plugins.backends.gpu.executable import GpuExecutable

    return GpuExecutable(compilation, device)


def compile_for_emulator(compilation: hloom.Compilation) -> hloom.Executable:
    """Run the GPU's kernels on this machine, slowly and with checks, in order to test them."""
    return compile_for_gpu(compilation)
