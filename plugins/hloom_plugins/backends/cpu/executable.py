"""Compile a module for the CPU, and call the result with NumPy arrays."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime
from hloom.codegen import native
from hloom.codegen.kernel import Code
from hloom_plugins.backends.cpu import pool
from hloom_plugins.backends.cpu.lowering import Lowering
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.program import FIRST_SLOT, POOL, SPARE_ARENA, Program

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


class CpuExecutable(runtime.Executable):
    def __init__(self, compilation: hloom.Compilation) -> None:
        super().__init__(compilation.module)
        flags, code = compilation.flags, Code()
        machine = Machine.from_flags(flags)
        self.plan = runtime.plan(self.module, Lowering(code, machine).describe)
        program = Program(code, machine, self.plan, flush=flags.xla_cpu_ftz)
        text = str(code)
        compilation.emit("ll", text)
        self.ir = text if flags.xla_cpu_embed_ir else None
        options = flags.xla_cpu_llvm_opt_level, flags.xla_cpu_llvm_cl_opts
        self._library = native.Library(native.compile_object(text, machine.target, *options))
        self._arena_size = program.arena_size
        self._load(program, machine)

    def _load(self, program: Program, machine: Machine) -> None:
        """Fill in the context that native code runs from, and prepare the constants."""
        prepared = list(program.prepared.values())
        starts = np.cumsum([0, *(buffer.size for buffer in prepared)])
        block = _aligned_bytes(int(starts[-1]))
        arrays = {buffer: block[start:] for buffer, start in zip(prepared, starts, strict=False)}
        arrays |= {
            b: np.ascontiguousarray(b.contents) for b in program.slots if b.contents is not None
        }
        context = np.zeros(FIRST_SLOT + len(program.slots), np.uint64)
        context[POOL] = pool.parallel_address() if machine.threads > 1 else 0
        context[FIRST_SLOT:] = [
            _address(arrays[b]) if b in arrays else b.offset for b in program.slots
        ]
        self._constants = list(arrays.values())
        weakref.finalize(self, _free_arena, context).atexit = False
        self.native = runtime.NativeEntry(self._library.address("run"), _address(context))
        self._function, self._context = _ENTRY(self.native.function), self.native.context
        if prepared:
            self._call(_ENTRY(self._library.address("prepare")), [])

    def run(self, arguments: list[Any]) -> Any:
        arrays: list[NDArray[Any]] = []
        for argument, shape in zip(arguments, self.signature.parameters, strict=True):
            arrays += _in_memory_order(argument, shape)
        try:
            result = _allocate(self.signature.result, arrays)
        except (MemoryError, ValueError):
            size = self.signature.result.byte_size
            raise hloom.HloomError(f"out of memory: the result takes {size} bytes") from None
        self._call(self._function, arrays)
        return result

    def _call(self, function: Any, arrays: list[NDArray[Any]]) -> None:
        if function(self._context, (ctypes.c_void_p * len(arrays))(*map(_address, arrays))):
            raise hloom.HloomError(f"out of memory: the program needs {self._arena_size} bytes")


def _in_memory_order(value: Any, shape: hlo.Shape) -> Iterator[NDArray[Any]]:
    if shape.is_tuple:
        for part, part_shape in zip(value, shape.elements, strict=True):
            yield from _in_memory_order(part, part_shape)
    elif shape.is_array:
        yield np.ascontiguousarray(value.transpose(shape.layout[::-1]))


def _allocate(shape: hlo.Shape, arrays: list[NDArray[Any]]) -> Any:
    """Return room for a value, and append its arrays to `arrays`."""
    if shape.is_tuple:
        return tuple(_allocate(part, arrays) for part in shape.elements)
    if not shape.is_array:
        return None
    order = shape.layout[::-1]
    arrays.append(array := np.empty([shape.dims[d] for d in order], shape.dtype.numpy))
    return array.transpose([order.index(d) for d in range(shape.rank)])


def _aligned_bytes(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + runtime.aligned(1), np.uint8)
    return block[runtime.aligned(_address(block)) - _address(block) :]


def _address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _free_arena(context: NDArray[np.uint64]) -> None:
    ctypes.CDLL(None).free(ctypes.c_void_p(int(context[SPARE_ARENA])))
