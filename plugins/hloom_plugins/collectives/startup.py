"""Load and start MPI, which by itself would wait for ever for a rank that has already ended."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hloom
from hloom import runtime
from hloom_plugins.collectives.endings import end_job

if TYPE_CHECKING:
    from mpi4py import MPI

_MPICH_LAUNCHER = "hydra_pmi_proxy"
_SECONDS_TO_LAUNCH = 2


def load() -> Any:
    """Return `mpi4py.MPI`, perhaps not yet started, and let generated code call its library."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise hloom.HloomError(f"collectives need hloom's `mpi` extra: {reason}") from None
    ctypes.CDLL(MPI.__file__, ctypes.RTLD_GLOBAL)
    return MPI


def connect(mpi: Any, timeout: int) -> MPI.Intracomm:
    """Return a communicator of all ranks, which the user's own messages cannot disturb."""
    connected = threading.Event()
    threading.Thread(target=_guard, args=(connected, timeout), daemon=True).start()
    try:
        if not mpi.Is_initialized():
            # mpi4py's own call holds the GIL, which would stop the guard.
            start = ctypes.CDLL(mpi.__file__).MPI_Init_thread
            start(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
            mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)
        if mpi.Is_finalized():
            raise hloom.HloomError("cannot run collectives: MPI has been finalized")
        if mpi.COMM_WORLD.size != (size := runtime.job().size):
            raise hloom.HloomError(
                f"the launcher has started {size} ranks, but {mpi.get_vendor()[0]} counts "
                f"{mpi.COMM_WORLD.size}; use the mpiexec of the MPI library that mpi4py loads"
            )
        everyone: MPI.Intracomm = mpi.COMM_WORLD.Dup()
    finally:
        connected.set()
    return everyone


def _guard(connected: threading.Event, timeout: int) -> None:
    job = runtime.job()
    for seconds in itertools.count(1):
        if connected.wait(1):
            return
        if seconds >= timeout:
            problem = f"they have not come in {timeout} s, the mpi_start_timeout"
        elif seconds >= _SECONDS_TO_LAUNCH and _ranks_alive(job) < job.size_on_host:
            problem = "one has ended before it came to any collective"
        else:
            continue
        end_job(f"rank {job.rank} waits for the other ranks, but {problem}", has_started=False)


def _ranks_alive(job: runtime.Job) -> int:
    """Count those on this host, if Linux shows them. Other launchers than MPICH's keep watch."""
    try:
        process = os.getppid()
        while (status := _status(process))["Name"] != _MPICH_LAUNCHER:
            process = int(status["PPid"])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return sum(not _status(int(child))["State"].startswith("Z") for child in children)
    except OSError:
        return job.size_on_host


def _status(process: int) -> dict[str, str]:
    lines = Path(f"/proc/{process}/status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
