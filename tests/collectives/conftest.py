"""Real ranks on this host, started by the `mpiexec` of the `mpi` extra."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest


@pytest.fixture(scope="session")
def mpiexec():
    """Run Python with these words on each rank, or with a list of words for each rank."""
    pytest.importorskip("mpi4py")
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=search) or pytest.skip("there is no mpiexec")

    def run(ranks, *words, cwd=None, env=None, fails=False):
        if isinstance(ranks, int):
            command = ["-n", ranks, sys.executable, *words]
        else:
            command = [x for own in ranks for x in (":", "-n", 1, sys.executable, *words, *own)][1:]
        environment = {k: v for k, v in os.environ.items() if k != "HLOOM_FLAGS"} | (env or {})
        with subprocess.Popen(
            [launcher, *map(str, command)],
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job:
            try:
                output, _ = job.communicate(timeout=300)
            finally:
                job.terminate()  # Unlike a kill, this makes the launcher end its ranks.
        assert bool(job.returncode) == fails, output
        return output

    return run


@pytest.fixture
def as_rank(monkeypatch):
    """Make this process believe that a launcher has started it. It must not go on to start MPI."""

    def pretend(rank, size):
        for name, value in ("PMI_RANK", rank), ("PMI_SIZE", size), ("MPI_LOCALNRANKS", size):
            monkeypatch.setenv(name, str(value))

    return pretend
