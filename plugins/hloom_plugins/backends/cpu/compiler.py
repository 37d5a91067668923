"""Plan an optimized module, generate its kernels, and have LLVM turn them into an image."""

from __future__ import annotations

import hloom
from hloom import hlo, runtime
from hloom.codegen import native
from hloom.codegen.kernel import Code
from hloom_plugins.backends.cpu import glue, halves, pool
from hloom_plugins.backends.cpu.executable import CpuExecutable
from hloom_plugins.backends.cpu.guards import GuardedExecutable
from hloom_plugins.backends.cpu.image import Image, Prepared
from hloom_plugins.backends.cpu.lowering import Lowering
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.profiling import ProfiledProgram
from hloom_plugins.backends.cpu.program import Program


def compile_module(compilation: hloom.Compilation) -> CpuExecutable:
    module, flags, code = compilation.module, compilation.flags, Code()
    machine = Machine.from_flags(flags)
    donations = hlo.donations(module)
    plan = runtime.plan(module, Lowering(code, machine, compilation).describe, donations)
    kind = ProfiledProgram if flags.xla_hlo_profile else Program
    program = kind(code, machine, plan, flush=flags.xla_cpu_ftz)
    halves.define_conversions(code, machine.target)
    text = str(code)
    compilation.emit("ll", text)
    options = flags.xla_cpu_llvm_opt_level, flags.xla_cpu_llvm_cl_opts
    filled = {buffer: Prepared(buffer.size) for buffer in program.prepared.values()} | {
        call.entry: call.callee for call in program.calls
    }
    image = Image(
        object_code=native.compile_object(text, machine.target, *options),
        pool_code=pool.object_code() if machine.threads > 1 else None,
        glue_code=glue.object_code(),
        signature=module.entry_layout or module.entry.signature,
        donations=donations,
        slots=[
            filled.get(b, b.offset) if b.contents is None else b.contents for b in program.slots
        ],
        arena_size=program.arena_size,
    )
    side = flags.cpu_guard_pages
    executable = (
        GuardedExecutable(module, image, program, side) if side else CpuExecutable(module, image)
    )
    executable.plan = plan
    if any(isinstance(call.callee, runtime.HostCall) for call in program.calls):
        executable.image = None  # Only this process knows the algorithms that plugins offered.
    executable.ir = text if flags.xla_cpu_embed_ir else None
    if isinstance(program, ProfiledProgram):
        executable.take_profile = program.reader(executable.library)
    return executable
