"""Replay a program's graphs for XLA without Python, which is slower than a small program."""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

from hloom import runtime
from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom.hlo import DType
from hloom_plugins.backends.gpu.device import Device, Graph
from hloom_plugins.backends.gpu.replay import Passed, Player

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_SLOTS, _FAILED = 16, 2

# A table of words. Each slot has a graph's launcher and handle, and the addresses that it is for.
_FALLBACK, _MUTEX, _STREAM, _COUNT, _FILLED, _FIRST_SLOT = range(6)
_LAUNCHER, _HANDLE, _ADDRESSES = range(3)


class Shortcut:
    """Its entry goes through Python, unless it knows the addresses and the device is ready."""

    def __init__(self, device: Device, player: Player, count: int) -> None:
        table = (ctypes.c_uint64 * (_FIRST_SLOT + _SLOTS * (_ADDRESSES + count)))()
        self._fallback = _ENTRY(_Fallback(device, player, table))
        table[_FALLBACK] = ctypes.cast(self._fallback, ctypes.c_void_p).value or 0
        table[_MUTEX], table[_STREAM] = map(ctypes.addressof, (device.turn, device.last_stream))
        table[_COUNT] = count
        self.entry = runtime.NativeEntry(_function(), ctypes.addressof(table), device.platform)


class _Fallback:
    """Runs the program, and enters its graph in the table once there is one."""

    def __init__(
        self, device: Device, player: Player, table: ctypes.Array[ctypes.c_uint64]
    ) -> None:
        self._device, self._player, self._table = device, player, table
        self._graphs: dict[Passed, Graph] = {}

    def __call__(self, _table: int, buffers: int) -> int:
        size = 8 * self._table[_COUNT]
        try:
            with self._device.active(ctypes.c_void_p.from_address(buffers + size).value):
                self._player.play(passed := ctypes.string_at(buffers, size))
                if graph := self._player.graph_for(passed):
                    self._add(passed, graph)
        except BaseException as error:  # noqa: BLE001  (Raised again once native code returns.)
            runtime.leave_failure(error)
            return _FAILED
        return 0

    def _add(self, passed: Passed, graph: Graph) -> None:
        self._graphs = graphs = dict([*(self._graphs | {passed: graph}).items()][-_SLOTS:])
        slots = ((x.launcher, x.handle, *memoryview(key).cast("Q")) for key, x in graphs.items())
        words: list[Any] = list(itertools.chain(*slots))
        self._table[_FIRST_SLOT : _FIRST_SLOT + len(words)] = words
        self._table[_FILLED] = len(graphs)


@native.once
def _function() -> int:
    code = Code("shortcut")
    with code.function("enter", [POINTER, POINTER], DType.S32, exported=True) as k:
        _emit(k)
    return native.load(code).kept_forever().address("enter")


def _emit(k: Kernel) -> None:
    table, buffers = k.arguments
    words, pointers = Buffer(table, INDEX), Buffer(table, POINTER)
    count, status = k.bind(words[_COUNT], 0, 1 << 31), k.variable(k.constant(-1, DType.S32))
    stream = Buffer(buffers, INDEX)[count]
    with k.when(k.call("pthread_mutex_trylock", pointers[_MUTEX], result=DType.S32).equals(0)):
        # On another stream, this call would have to be ordered after the last one.
        is_ready = Buffer(pointers[_STREAM], INDEX)[0].equals(stream)
        with k.when(is_ready), k.loop(k.bind(words[_FILLED], 0, _SLOTS)) as number:
            start = words.address(k.value(number) * k.value(count + _ADDRESSES) + _FIRST_SLOT)
            slot, size = Buffer(start, POINTER), k.value(count * 8)
            difference = k.call("memcmp", slot.address(_ADDRESSES), buffers, size, result=DType.S32)
            with k.when(difference.equals(0)):
                status.value = k.call(slot[_LAUNCHER], slot[_HANDLE], stream, result=DType.S32)
        k.call("pthread_mutex_unlock", pointers[_MUTEX])
    with k.when(status.value.differs(0)):  # Python reports a launch that fails there too.
        status.value = k.call(pointers[_FALLBACK], table, buffers, result=DType.S32)
    k.finish(status.value)
