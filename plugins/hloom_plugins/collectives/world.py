"""This process as a rank: its communicators, and how it ends the job when the ranks disagree."""

from __future__ import annotations

import atexit
import collections
import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hloom import runtime
from hloom.codegen import native
from hloom_plugins.collectives import kernels, startup
from hloom_plugins.collectives.calls import Kind, Pattern
from hloom_plugins.collectives.endings import Watch, account_of, end_job
from hloom_plugins.collectives.kernels import Call, Event

if TYPE_CHECKING:
    from mpi4py import MPI

KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(Call))
_REPORT = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.py_object, ctypes.c_uint64)


@native.once
def the_world() -> World:
    return World()


class World:
    """Making one loads MPI, and `join` starts it."""

    def __init__(self) -> None:
        self.mpi = startup.load()
        self.rank, size, _ = runtime.job()
        self._whole = Pattern((tuple(range(size)),))
        self._communicators: dict[Pattern, MPI.Intracomm] = {}
        # Programs are loaded before their communicators exist, so each reads them from here.
        self._handles: dict[Pattern, ctypes.c_uint64] = collections.defaultdict(ctypes.c_uint64)
        self._joining = threading.Lock()

        library = native.load(kernels.emit(self.mpi), opt_level=0).kept_forever()
        self.kernels = {name: library.address(name) for name in ("meet", *Kind.__members__)}
        self._report = _REPORT(self._on_event)
        ctypes.CFUNCTYPE(None, _REPORT)(library.address("set_report"))(self._report)

    @property
    def everyone(self) -> MPI.Intracomm:
        return self._communicators[self._whole]

    def join(self, timeout: int) -> None:
        """Wait for all ranks to come here, unless they have."""
        with self._joining:
            if not self._communicators:
                self._keep(self._whole, startup.connect(self.mpi, timeout))
                self._watch = Watch(self.everyone.Dup())
                atexit.register(self._leave, os.getpid())

    def call(self, description: str, identity: object, pattern: Pattern | None = None) -> Call:
        """Arguments for a kernel that meets only ranks whose calls have the same `identity`."""
        signature = hashlib.sha256(ascii(identity).encode()).digest()[:8]
        handle = ctypes.pointer(self._handles[pattern or self._whole])
        call = Call(signature=int.from_bytes(signature, signed=True), communicator=handle)
        call.self, call.description = id(call), description
        return call

    def meet(self, description: str) -> None:
        """Return once every rank has come here with the same description."""
        KERNEL(self.kernels["meet"])(None, self.call(description, description))

    def _connect(self, patterns: Iterable[Pattern]) -> None:
        """Make what communicators are missing. All ranks do so together, and in the same order."""
        for pattern in patterns:
            if pattern in self._communicators:
                continue
            if pattern.are_pairs:
                neighbours = pattern.sources_of(self.rank), pattern.targets_of(self.rank)
                self._keep(pattern, self.everyone.Create_dist_graph_adjacent(*neighbours))
            else:
                group = next(group for group in pattern.ranks if self.rank in group)
                self._keep(pattern, self.everyone.Split(group[0], group.index(self.rank)))

    def _keep(self, pattern: Pattern, communicator: MPI.Comm) -> None:
        assert isinstance(communicator, self.mpi.Intracomm)
        communicator.Set_errhandler(self.mpi.ERRORS_RETURN)
        self._communicators[pattern] = communicator
        self._handles[pattern].value = communicator.handle

    def _on_event(self, event: int, call: Call, detail: int) -> None:
        place = f"rank {self.rank} {call.description}"
        try:
            match event:
                case Event.FIRST_RUN:
                    self._connect(call.patterns)
                    call.has_run = True
                case Event.STALL:
                    self._watch.wait(self.mpi.Request.fromhandle(detail), call.description)
                case Event.MISMATCH:
                    self._end_for_mismatch(call)
                case Event.SECOND_THREAD:
                    end_job(f"{place}, but another of its threads has started a program too")
                case Event.MPI_ERROR:
                    end_job(f"{place}, where MPI failed: {self.mpi.Get_error_string(detail)}")
        except BaseException as error:  # noqa: BLE001  (It cannot pass through native code.)
            end_job(f"{place}, and was stopped by {error!r}")

    def _end_for_mismatch(self, call: Call) -> None:
        handle = call.communicator.contents.value
        group = next(each for each in self._communicators.values() if each.handle == handle)
        doings = dict(group.allgather((self.rank, call.description)))
        message = f"the ranks do not run the same program:{account_of(doings)}"
        end_job(message, is_speaker=self.rank == min(doings))

    def _leave(self, process: int) -> None:
        if os.getpid() != process or self.mpi.Is_finalized():
            return
        if (error := getattr(sys, "last_value", None)) and not hasattr(sys, "ps1"):
            end_job(f"rank {self.rank} has failed with {type(error).__name__}")
        self.meet("has ended")
        self._watch.close(self.everyone)
