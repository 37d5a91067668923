"""A debugging aid: run a program with each buffer against a page that faults when touched."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import runtime
from hloom_plugins.backends.cpu import glue
from hloom_plugins.backends.cpu.program import SPARE_ARENA, Program

_GUARD = 256 * mmap.PAGESIZE  # Wide enough that a stride is unlikely to jump it.
_POISON = 0xFF  # A NaN in every float type, so that reading what was never written shows.

Bytes = NDArray[np.uint8]


def call(
    function: int,
    context: NDArray[np.uint64],
    program: Program,
    arrays: Mapping[runtime.Buffer, NDArray[Any]],
    written: Collection[runtime.Buffer],
    side: str,
) -> int:
    """Run in an arena made for this call. `arrays` holds all buffers but the temporaries."""
    contents = {b: x.reshape(-1).view(np.uint8)[: b.size] for b, x in arrays.items()}
    memory = {b: _guarded(b.size, side) for b in program.slots}
    for buffer in contents:
        if buffer.kind != "result":
            memory[buffer][:] = contents[buffer]
        if buffer not in written:
            _protect(memory[buffer], mmap.PROT_READ)
    # All that the arena still holds is the table of slots and the threads' panels.
    arena = _guarded(program.temporaries_offset, "after")
    arena[: 8 * len(memory)].view(np.uint64)[:] = [x.ctypes.data for x in memory.values()]
    context = context.copy()
    context[SPARE_ARENA] = arena.ctypes.data
    status = glue.glue().call(function, context.ctypes.data, tuple(memory.values()))
    for buffer in written:
        contents[buffer][:] = memory[buffer]
    return status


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
