"""The `cpu` back end: generated vector kernels, run by one native function on a thread pool."""

from __future__ import annotations

import hloom


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "xla_cpu_llvm_opt_level",
        default=1,
        choices=range(4),
        help="0 compiles soonest, 1 optimizes machine code, 2 and 3 add LLVM's middle end.",
    )
    flags.add(
        "xla_cpu_llvm_cl_opts",
        default=[],
        help="LLVM's own command-line options. LLVM then runs in a child process.",
        cacheable=False,  # Many of them print or write something.
    )
    flags.add("xla_cpu_embed_ir", default=False, help="Keep the LLVM IR, as the program's `ir`.")
    flags.add("xla_cpu_parallel", default=True, help="Share large kernels among threads.")
    flags.add(
        "xla_cpu_max_isa",
        default="",
        choices=["", "SSE4_2", "AVX", "AVX2", "AVX512"],
        help="The newest x86 instructions to use. By default, all that this machine has.",
    )
    flags.add("xla_cpu_ftz", default=True, help="Treat denormal numbers as zero, as XLA does.")
    flags.add(
        "cpu_guard_pages",
        default="",
        choices=["", "before", "after"],
        help="For debugging kernels: crash on any access just before, or just after, a buffer.",
    )


@hloom.hookimpl
def hloom_add_backends(backends: hloom.Backends) -> None:
    backends.add("cpu", compile_for_cpu, config="cpu", device=describe_machine)


def compile_for_cpu(compilation: hloom.Compilation) -> hloom.Executable:
    """Generate vector kernels for this machine with LLVM."""
    from hloom_plugins.backends.cpu.compiler import compile_module

    return compile_module(compilation)


def describe_machine(flags: hloom.Flags) -> str:
    from hloom_plugins.backends.cpu.machine import Machine

    return repr(Machine.from_flags(flags))
