"""The native half of the emulator, which takes each block's threads through a kernel.

A warp runs as far ahead as barriers let it. Blocks run from last to first, and every other one
takes its warps in reverse, so that a kernel which counts on an order gives a wrong result.
"""

from __future__ import annotations

import enum
import functools

from hloom.codegen import native
from hloom.codegen.index import Index
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value, llvm_type
from hloom.hlo import DType
from hloom_plugins.backends.gpu.threads import WARP

FINISHED, FIRST_BARRIER = 0, 1 << 20
"""A thread waits at a numbered place. Those in between these two are shuffles."""

_MOST_THREADS = 1024
_WORD = DType.U32
_WATCHED_BYTES = 1 << 18  # Shared memory is watched by address, modulo this.


class Fault(enum.IntEnum):
    READ_OUTSIDE_A_BUFFER = 1
    WROTE_OUTSIDE_A_BUFFER = 2
    MADE_A_MISALIGNED_ACCESS = 3
    LEFT_THREADS_OUT_OF_A_SHUFFLE_OR_BARRIER = 4
    LACKS_A_BARRIER_BETWEEN_TWO_USES_OF_SHARED_MEMORY = 5


@functools.cache
def library() -> native.Library:
    """Offers `launch`, and the functions that `translation` has kernels call."""
    code = Code()
    _define_services(code)
    with code.function("launch", [POINTER] * 3 + [INDEX] * 2, INDEX, exported=True) as k:
        state, blocks = _State(k), k.bind(k.arguments[3], 1, 1 << 31)
        state.fault[0], state.frames[0] = k.constant(0), k.constant(0, POINTER)
        with k.loop(blocks) as done, k.when(state.fault[0].equals(0)):
            _run_block(k, state, blocks - 1 - done)
        k.call("free", state.frames[0])
        k.finish(state.fault[0])
    return native.load(code)


class _State:
    def __init__(self, k: Kernel) -> None:
        def field(name: str, dtype: DType, count: int = 1) -> Buffer:
            return Buffer(k.address_of(k.code.shared(_define_field, name, count)), dtype)

        self.thread, self.block = field("thread", INDEX), field("block", INDEX)
        self.period = field("period", INDEX)
        """Counts the stretches between barriers."""
        self.writers = field("writers", INDEX, _WATCHED_BYTES)
        self.readers = field("readers", INDEX, _WATCHED_BYTES)
        self.fault, self.frames = field("fault", INDEX), field("frames", POINTER)
        self.handles = field("handles", POINTER, _MOST_THREADS)
        self.places = field("places", _WORD, _MOST_THREADS)
        self.offered, self.visible = field("offered", _WORD, WARP), field("visible", _WORD, WARP)
        self.nowhere = field("nowhere", INDEX, 8)

    def report(self, fault: Fault | Value, condition: Value) -> None:
        """The first fault is the one that counts: the others may follow from it."""
        k = condition.kernel
        with k.when(condition & self.fault[0].equals(0)):
            self.fault[0] = fault if isinstance(fault, Value) else k.constant(fault)

    @property
    def current(self) -> Index:
        return self.thread.pointer.kernel.bind(self.thread[0], 0, _MOST_THREADS - 1)


def _define_field(code: Code, _name: str, count: int) -> str:
    return code.data(8 * count)


def _run_block(k: Kernel, state: _State, block: Index) -> None:
    warps = k.bind(k.arguments[4] // WARP, 1, _MOST_THREADS // WARP)
    is_reversed = k.value(block % 2).equals(1)
    state.block[0] = k.value(block)
    with k.loop(warps * WARP) as thread:
        state.handles[thread] = k.constant(0, POINTER)
    with k.repeat() as continue_if:
        state.period[0] += 1
        with k.loop(warps) as turn:
            warp = k.select(is_reversed, k.value(warps - 1 - turn), k.value(turn))
            _run_warp(k, state, k.bind(warp, 0, warps.high - 1) * WARP)
        with k.loop(warps) as other:
            _expect_same_place(state, Index(0), other * WARP)
        continue_if(state.places[0].differs(FINISHED) & state.fault[0].equals(0))


def _run_warp(k: Kernel, state: _State, first: Index) -> None:
    start, resume, arguments = k.arguments[:3]
    with k.repeat() as continue_if:
        with k.loop(WARP) as lane:
            state.thread[0], handle = k.value(first + lane), state.handles[first + lane]
            with k.when(handle.differs(0)):
                k.call(resume, handle)
            with k.when(handle.equals(0)):
                state.handles[first + lane] = k.call(start, arguments, result=POINTER)
            _expect_same_place(state, first, first + lane)
        with k.loop(WARP) as lane:
            state.visible[lane] = state.offered[lane]
        place = state.places[first]
        continue_if(place.differs(FINISHED) & (place < FIRST_BARRIER) & state.fault[0].equals(0))


def _expect_same_place(state: _State, a: Index, b: Index) -> None:
    are_apart = state.places[a].differs(state.places[b])
    state.report(Fault.LEFT_THREADS_OUT_OF_A_SHUFFLE_OR_BARRIER, are_apart)


def _define_services(code: Code) -> None:
    with code.function("tid", [], _WORD, exported=True) as k:
        k.finish(_State(k).thread[0].to(_WORD))
    with code.function("ctaid", [], _WORD, exported=True) as k:
        k.finish(_State(k).block[0].to(_WORD))
    with code.function("wait_at", [_WORD], exported=True) as k:
        _State(k).places[_State(k).current] = k.arguments[0]
    with code.function("offer", [_WORD], exported=True) as k:
        _State(k).offered[_State(k).current % WARP] = k.arguments[0]
    with code.function("take", [_WORD], _WORD, exported=True) as k:
        k.finish(_State(k).visible[k.bind(k.arguments[0] & WARP - 1, 0, WARP - 1)])
    for name in ("read", "write"):
        with code.function(f"watch_{name}", [POINTER], exported=True) as k:
            _watch(k, _number(k.arguments[0]), writes=name == "write")
    with code.function("frame", [INDEX], POINTER, exported=True) as k:
        state, size = _State(k), k.arguments[0] + 63 & -64
        with k.when(state.frames[0].equals(0)):
            everyone = k.constant(64), size * _MOST_THREADS
            state.frames[0] = k.call("aligned_alloc", *everyone, result=POINTER)
        k.finish(Buffer(state.frames[0], DType.U8).address(size * state.thread[0]))
    with code.function(
        "check", [POINTER, INDEX, POINTER, INDEX, INDEX], POINTER, exported=True
    ) as k:
        k.finish(_checked_address(k, *k.arguments))


def _checked_address(
    k: Kernel, pointer: Value, length: Value, start: Value, size: Value, stray: Value
) -> Value:
    """A faulty access is recorded, as `stray` if out of bounds, and sent where it does no harm."""
    state = _State(k)
    address, first = _number(pointer), _number(start)
    is_outside = (address < first) | (address + length > first + size)
    is_faulty = is_outside | (address & length - 1).differs(0)
    state.report(k.select(is_outside, stray, Fault.MADE_A_MISALIGNED_ACCESS), is_faulty)
    return k.select(is_faulty, state.nowhere.pointer, pointer)


def _watch(k: Kernel, address: Value, *, writes: bool) -> None:
    """Between two barriers, what one thread writes no other may read or write."""
    state, place = _State(k), k.bind(address & _WATCHED_BYTES - 1, 0, _WATCHED_BYTES - 1)
    start = state.period[0] * _MOST_THREADS
    own = start + state.thread[0]
    for records in (state.writers, state.readers) if writes else (state.writers,):
        is_race = (records[place] >= start) & records[place].differs(own)
        state.report(Fault.LACKS_A_BARRIER_BETWEEN_TWO_USES_OF_SHARED_MEMORY, is_race)
    records = state.writers if writes else state.readers
    with k.when(records[place] < start):
        records[place] = own


def _number(pointer: Value) -> Value:
    return pointer.kernel.wrap(pointer.kernel.builder.ptrtoint(pointer.ir, llvm_type(INDEX)), INDEX)
