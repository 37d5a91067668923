"""This process's place in a job that `mpiexec` has started. Finding it out loads no MPI."""

from __future__ import annotations

import os
from typing import NamedTuple

# The variables that hold the rank, the number of ranks, and their number on this host.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),  # Open MPI
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),  # MPICH and its kin, and Slurm with PMI-2
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", ""),  # Slurm with PMIx, which hands out the cores itself
)


class Job(NamedTuple):
    rank: int = 0
    size: int = 1
    size_on_host: int = 1


def job() -> Job:
    """Without a launcher, a job of one rank."""
    for names in _LAUNCHERS:
        rank, size, on_host = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            return Job(int(rank), int(size), max(int(on_host), 1) if on_host.isdecimal() else 1)
    return Job()
