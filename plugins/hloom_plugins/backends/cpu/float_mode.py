"""The processor's floating-point control register, which each thread has one of."""

from __future__ import annotations

from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.native import Target
from hloom.codegen.values import Value
from hloom.hlo import DType


def read(k: Kernel, target: Target) -> Value:
    if not target.is_x86:
        return k.call("llvm.aarch64.get.fpcr", result=DType.S64)
    slot = Buffer.on_stack(k, DType.U32, 1)
    k.call("llvm.x86.sse.stmxcsr", slot.pointer)
    return slot[0].to(DType.S64)


def write(k: Kernel, target: Target, mode: Value) -> None:
    if not target.is_x86:
        k.call("llvm.aarch64.set.fpcr", mode)
        return
    slot = Buffer.on_stack(k, DType.U32, 1)
    slot[0] = mode.to(DType.U32)
    k.call("llvm.x86.sse.ldmxcsr", slot.pointer)


def flushing(target: Target, mode: Value, *, flush: bool) -> Value:
    """The same mode, with denormal operands and results treated as zero or not."""
    bits = 0x8040 if target.is_x86 else 1 << 24
    return mode | bits if flush else mode & ~bits
