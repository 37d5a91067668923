"""A debugging aid: run a program with each buffer against a page that faults when touched."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime
from hloom_plugins.backends.cpu.arrays import Array
from hloom_plugins.backends.cpu.executable import CpuExecutable
from hloom_plugins.backends.cpu.image import FIRST_SLOT, SPARE_ARENA, Image
from hloom_plugins.backends.cpu.program import Program

_GUARD = 256 * mmap.PAGESIZE  # Wide enough that a stride is unlikely to jump it.
_POISON = 0xFF  # A NaN in every float type, so that reading what was never written shows.

Bytes = NDArray[np.uint8]


class GuardedExecutable(CpuExecutable):
    """Gives each call an arena of its own, and copies of the arguments and constants."""

    def __init__(self, module: hlo.Module, image: Image, program: Program, side: str) -> None:
        super().__init__(module, image)
        self.image = self.native = None  # Both would lead around the guards.
        self._program, self._side = program, side
        self._call_unguarded, self._call = self._call, self._call_guarded

    def _call_guarded(self, function: int, context: int, arrays: tuple[Array, ...]) -> int:
        slots = self._program.slots
        memory = [_guarded(buffer.size, self._side) for buffer in slots]
        contents = {
            n: array.reshape(-1).view(np.uint8)[: slots[n].size]
            for n, array in (dict(enumerate(arrays)) | self._constants).items()
        }
        for n, data in contents.items():
            if slots[n].kind != "result":
                memory[n][:] = data
            if not self._is_written(slots[n]):
                _protect(memory[n], mmap.PROT_READ)
        # All that the arena still holds is the table of slots and the threads' panels.
        arena = _guarded(self._program.temporaries_offset, "after")
        arena[: 8 * len(slots)].view(np.uint64)[:] = [block.ctypes.data for block in memory]
        words = np.array((ctypes.c_uint64 * FIRST_SLOT).from_address(context))
        words[SPARE_ARENA] = arena.ctypes.data
        status = self._call_unguarded(function, words.ctypes.data, tuple(memory))
        for n, data in contents.items():
            if self._is_written(slots[n]):
                data[:] = memory[n]
        return status

    def _is_written(self, buffer: runtime.Buffer) -> bool:
        if buffer.kind == "parameter":
            return buffer.number in self.donations.values()
        return buffer.kind == "result" and buffer.number not in self.donations


def _guarded(size: int, side: str) -> Bytes:
    """Bytes that touch a guard on one side, and lie within a page of another on the other."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD), np.uint8)
    except (OSError, OverflowError) as error:
        raise hloom.HloomError(f"cannot map {size} bytes with guard pages: {error}") from None
    for guard in whole[:_GUARD], whole[-_GUARD:]:
        _protect(guard, 0)
    whole[_GUARD:-_GUARD] = _POISON
    return whole[_GUARD + (room - size if side == "after" else 0) :][:size]


def _protect(block: Bytes, access: int) -> None:
    slack = block.ctypes.data % mmap.PAGESIZE
    start, size = ctypes.c_void_p(block.ctypes.data - slack), ctypes.c_size_t(block.size + slack)
    if ctypes.CDLL(None).mprotect(start, size, access):
        raise hloom.HloomError("cannot set guard pages: the program has too many buffers")
