"""Load a compiled program into this process, and call it with NumPy arrays."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime
from hloom.codegen import native
from hloom_plugins.backends.cpu.image import FIRST_SLOT, POOL, SPARE_ARENA, Image, Prepared

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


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
        for n, slot in enumerate(image.slots):
            if not isinstance(slot, int | Prepared):
                arrays[n] = np.ascontiguousarray(slot)
        context = np.zeros(FIRST_SLOT + len(image.slots), np.uint64)
        context[POOL] = _parallel_address(image.pool_code) if image.pool_code else 0
        context[FIRST_SLOT:] = [
            _address(arrays[n]) if n in arrays else slot for n, slot in enumerate(image.slots)
        ]
        self._constants = list(arrays.values())
        weakref.finalize(self, _free_arena, context).atexit = False
        self.native = runtime.NativeEntry(self.library.address("run"), _address(context))
        self._function, self._context = _ENTRY(self.native.function), self.native.context
        if sizes:
            self._call(_ENTRY(self.library.address("prepare")), [])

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


@functools.cache
def _parallel_address(pool_code: bytes) -> int:
    """Load the thread pool. Its code is never freed, since workers may be in it at exit."""
    library = native.Library(pool_code)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    reset = ctypes.CFUNCTYPE(None)(library.address("reset"))
    reset()
    os.register_at_fork(after_in_child=reset)  # A child has none of its parent's threads.
    return library.address("parallel")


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
