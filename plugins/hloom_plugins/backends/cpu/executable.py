"""Load a compiled program into this process, and call it with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime
from hloom.codegen import native
from hloom_plugins.backends.cpu.arrays import Array, Convention
from hloom_plugins.backends.cpu.image import (
    FIRST_SLOT,
    POLL,
    POOL,
    SPARE_ARENA,
    Image,
    Prepared,
    Status,
    Unbound,
)

Call = Callable[[int, int, tuple[Array, ...]], int]


class CpuExecutable(runtime.Executable):
    def __init__(self, module: hlo.Module, image: Image) -> None:
        """Fill in the context that native code runs from, and prepare the constants."""
        super().__init__(module)
        self.image, self.signature, self._arena_size = image, image.signature, image.arena_size
        self.library = native.Library(image.object_code)
        sizes = {n: slot.size for n, slot in enumerate(image.slots) if isinstance(slot, Prepared)}
        starts = np.cumsum([0, *sizes.values()])
        block = _aligned_bytes(int(starts[-1]))
        arrays = {n: block[start:] for n, start in zip(sizes, starts, strict=False)}
        self._calls = []
        for n, slot in enumerate(image.slots):
            if isinstance(slot, Unbound | runtime.HostCall):
                self._calls.append(call := slot.bind() if isinstance(slot, Unbound) else slot)
                arrays[n] = np.array([call.address, call.context], np.uint64)
            elif not isinstance(slot, int | Prepared):
                arrays[n] = np.ascontiguousarray(slot)
        context = np.zeros(FIRST_SLOT + len(image.slots), np.uint64)
        context[POOL] = _parallel_address(image.pool_code) if image.pool_code else 0
        self._call, context[POLL] = _load_glue(image.glue_code)
        context[FIRST_SLOT:] = [
            slot if isinstance(slot, int) else _address(arrays[n])
            for n, slot in enumerate(image.slots)
        ]
        self._constants, self.donations = arrays, image.donations
        self._convention = Convention(image.signature, image.donations)
        weakref.finalize(self, _free_arena, context).atexit = False
        self.native = runtime.NativeEntry(self.library.address("run"), _address(context))
        self._function, self._context = self.native.function, self.native.context
        if sizes and (status := self._call(self.library.address("prepare"), self._context, ())):
            self._fail(status)

    def run(self, arguments: list[Any]) -> Any:
        inputs = self._convention.inputs(arguments)
        outputs = self._convention.outputs(inputs)
        if status := self._call(self._function, self._context, (*inputs, *outputs)):
            self._fail(status)
        return self._convention.result(outputs)

    def _fail(self, status: int) -> NoReturn:
        if status == Status.CALL_FAILED:
            raise runtime.take_failure()
        if status == Status.INTERRUPTED:
            raise hloom.HloomError("the program was interrupted")
        raise hloom.HloomError(f"out of memory: the program needs {self._arena_size} bytes")


@native.once
def _parallel_address(pool_code: bytes) -> int:
    library = native.Library(pool_code).kept_forever()
    reset = ctypes.CFUNCTYPE(None)(library.address("reset"))
    reset()
    os.register_at_fork(after_in_child=reset)  # A child has none of its parent's threads.
    return library.address("parallel")


@native.once
def _load_glue(glue_code: bytes) -> tuple[Call, int]:
    """Return `call`, and the address of `poll`."""
    library = native.Library(glue_code).kept_forever()
    set_main_thread = ctypes.CFUNCTYPE(None, ctypes.c_ulong)(library.address("set_main_thread"))
    set_main_thread(threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: set_main_thread(threading.get_ident()))
    call = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
    return call(library.address("call")), library.address("poll")


def _aligned_bytes(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + runtime.aligned(1), np.uint8)
    return block[runtime.aligned(_address(block)) - _address(block) :]


def _address(array: Array) -> int:
    return array.ctypes.data


def _free_arena(context: NDArray[np.uint64]) -> None:
    ctypes.CDLL(None).free(ctypes.c_void_p(int(context[SPARE_ARENA])))
