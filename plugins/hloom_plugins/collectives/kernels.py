"""The native code that calls MPI: a function `int32 kernel(buffers, call)` for each kind of call.

Before any data moves, the ranks of a group *meet*: they compare what each is about to do. That is
where a rank waits for the slower ones, asleep if they take long, and where a mismatch shows. MPI's
blocking calls would spin, and so take the core from a rank that shares it.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from typing import Any

from hloom import runtime
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom.hlo import DType
from hloom_plugins.backends.cpu import clock
from hloom_plugins.collectives.calls import Kind, Pattern

AWAKE_NS = 1_000_000
"""How long a rank keeps polling, and offers its core to others, before it sleeps between polls."""
_SPIN_NS = 20_000  # A core that is offered to a busy process is gone for milliseconds.
_NAP_SHARE, _LONGEST_NAP_NS = 32, 1_000_000  # A nap makes a wait longer by 1/32 at most.
_STALL_NS = 500_000_000
_STATUS_WORDS = 16  # More than any MPI's status takes.

_FUNCTIONS = {
    Kind.ALL_REDUCE: "MPI_Iallreduce",
    Kind.REDUCE_SCATTER: "MPI_Ireduce_scatter_block",
    Kind.ALL_GATHER: "MPI_Iallgather",
    Kind.ALL_TO_ALL: "MPI_Ialltoall",
    Kind.PERMUTE: "MPI_Ineighbor_alltoall",
}


class Event(enum.IntEnum):
    """What native code turns to Python for, by calling `report(event, call, detail)`."""

    FIRST_RUN = enum.auto()
    STALL = enum.auto()
    """The detail is the request that it waits for."""
    MISMATCH = enum.auto()
    SECOND_THREAD = enum.auto()
    MPI_ERROR = enum.auto()
    """The detail is MPI's code."""


class Call(ctypes.Structure):
    """One instruction's arguments. MPI's handles are integers or pointers: a word holds either."""

    _fields_ = (
        ("signature", ctypes.c_int64),
        ("communicator", ctypes.POINTER(ctypes.c_uint64)),
        ("count", ctypes.c_int64),
        ("datatype", ctypes.c_uint64),
        ("bytes_to_clear", ctypes.c_int64),
        ("awake_ns", ctypes.c_int64),
        ("has_run", ctypes.c_int64),
        ("self", ctypes.c_void_p),
    )
    description = ""
    patterns: Sequence[Pattern] = ()
    """For a `begin`, those of its program."""


class _Fields:
    def __init__(self, call: Value) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Value:
        return Buffer(self._call, INDEX)[getattr(Call, name).offset // 8]

    def handle(self) -> Value:
        return Buffer(Buffer(self._call, POINTER)[Call.communicator.offset // 8], INDEX)[0]


def emit(mpi: Any) -> Code:
    """Besides the kernels, this exports `meet(buffers, call)` and `set_report(function)`."""
    code, kernel = Code("collectives"), ([POINTER, POINTER], DType.S32)
    report, thread = code.data(8), code.data(8)
    with code.function("set_report", [POINTER], exported=True) as k:
        Buffer(k.address_of(report), POINTER)[0] = k.arguments[0]
    with code.function("report", [INDEX, POINTER, INDEX]) as k:
        event, call, detail = k.arguments
        k.call(Buffer(k.address_of(report), POINTER)[0], event, _Fields(call).self, detail)
        with k.when(event > Event.STALL):  # Python ends the job, unless a signal gets in between.
            k.call("_exit", k.constant(1, DType.S32))
    with code.function("wait", [POINTER, POINTER, INDEX, INDEX]) as k:
        _emit_wait(k)
    with code.function("meet", *kernel, exported=True) as k:
        _emit_meet(k, mpi)
        k.finish(k.constant(0, DType.S32))
    for kind in Kind:
        with code.function(kind.name, *kernel, exported=True) as k:
            _emit_kernel(k, kind, mpi, Buffer(k.address_of(thread), INDEX))
            k.finish(k.constant(0, DType.S32))
    return code


def _emit_kernel(k: Kernel, kind: Kind, mpi: Any, thread: Buffer) -> None:
    buffers, call = Buffer(k.arguments[0], POINTER), _Fields(k.arguments[1])
    if kind is Kind.RANK:
        Buffer(buffers[0], DType.U32)[0] = k.constant(runtime.job().rank, DType.U32)
        return
    if kind is Kind.BEGIN:
        thread[0] = k.call("pthread_self", result=INDEX)
        k.call("meet", *k.arguments, result=DType.S32)
        _report(k, Event.FIRST_RUN, when=call.has_run.equals(0))
        return
    _report(k, Event.SECOND_THREAD, when=k.call("pthread_self", result=INDEX).differs(thread[0]))
    k.call("meet", *k.arguments, result=DType.S32)
    source, target, elements = buffers[0], buffers[1], (call.count.to(DType.S32), call.datatype)
    if kind is Kind.PERMUTE:
        k.call("memset", target, k.constant(0, DType.S32), call.bytes_to_clear)
    if kind in (Kind.ALL_REDUCE, Kind.REDUCE_SCATTER):
        arguments = source, target, *elements, k.constant(mpi.SUM.handle)
    else:
        arguments = source, *elements, target, *elements  # type: ignore[assignment]
    request = _start(k, _FUNCTIONS[kind], *arguments)
    k.call("wait", request, k.arguments[1], call.awake_ns, k.constant(2**62))


def _emit_meet(k: Kernel, mpi: Any) -> None:
    """All have the same signature if the largest is also the one with the largest complement."""
    own, largest = Buffer.on_stack(k, INDEX, 2), Buffer.on_stack(k, INDEX, 2)
    own[0] = _Fields(k.arguments[1]).signature
    own[1] = ~own[0]
    how = k.constant(2, DType.S32), k.constant(mpi.INT64_T.handle), k.constant(mpi.MAX.handle)
    request = _start(k, "MPI_Iallreduce", own.pointer, largest.pointer, *how)
    k.call("wait", request, k.arguments[1], k.constant(AWAKE_NS), k.constant(_STALL_NS))
    _report(k, Event.MISMATCH, when=largest[0].differs(~largest[1]))


def _emit_wait(k: Kernel) -> None:
    request, _, awake_ns, stall_ns = k.arguments
    is_done, status = Buffer.on_stack(k, DType.S32, 1), k.stack(INDEX, _STATUS_WORDS)
    nap, start = Buffer.on_stack(k, INDEX, 2), clock.nanoseconds(k)
    with k.repeat() as continue_if:
        _checked(k, "MPI_Test", request, is_done.pointer, status)
        continue_if(is_done[0].equals(0))
        waited = clock.nanoseconds(k) - start
        with k.when((waited > _SPIN_NS) & (waited < awake_ns)):
            k.call("sched_yield")
        with k.when(waited >= awake_ns):
            nap[0], nap[1] = k.constant(0), k.minimum(waited // _NAP_SHARE, _LONGEST_NAP_NS)
            k.call("nanosleep", nap.pointer, k.constant(0, POINTER))
        _report(k, Event.STALL, Buffer(request, INDEX)[0], when=waited > stall_ns)


def _start(k: Kernel, function: str, *arguments: Value) -> Value:
    """Start an operation on the call's communicator, and return the address of its request."""
    request = Buffer.on_stack(k, INDEX, 1)
    request[0] = k.constant(0)
    _checked(k, function, *arguments, _Fields(k.arguments[1]).handle(), request.pointer)
    return request.pointer


def _checked(k: Kernel, function: str, *arguments: Value) -> None:
    error = k.call(function, *arguments, result=DType.S32)
    _report(k, Event.MPI_ERROR, error.to(INDEX), when=error.differs(0))


def _report(k: Kernel, event: Event, detail: Value | None = None, *, when: Value) -> None:
    with k.when(when):
        detail = k.constant(0) if detail is None else detail
        k.call("report", k.constant(event), k.arguments[1], detail)
