"""The facts about a processor that kernels are shaped by."""

from __future__ import annotations

import os
from typing import NamedTuple

import attrs

import hloom
from hloom import hlo, runtime
from hloom.codegen import native

MOST_THREADS = 256
LINE_BYTES = 64
_THREAD_CYCLES = 20_000  # Less work does not pay for moving its data to another core.
_TASK_CYCLES = 60_000  # Shorter tasks would change hands, and caches, from one call to the next.
_TASKS_PER_THREAD = 8  # Enough for a thread that is ahead to relieve one that is behind.

# LLVM switches off, with each feature, all those that build on it.
_FIRST_FEATURES_BEYOND = {
    "SSE4_2": "-avx",
    "AVX": "-avx2,-fma",
    "AVX2": "-avx512f",
}


class Cost(NamedTuple):
    cycles: float
    """From start to end, with all threads at work."""
    scratch_bytes: int = 0


@attrs.frozen
class Machine:
    target: native.Target
    vector_bytes: int
    registers: int
    """How many vector registers there are."""
    cache_bytes: int
    """How much of a core's own cache a kernel may count on for data that it reuses."""
    threads: int

    @staticmethod
    def from_flags(flags: hloom.Flags) -> Machine:
        target = native.host()
        if target.is_x86 and flags.xla_cpu_max_isa in _FIRST_FEATURES_BEYOND:
            removed = _FIRST_FEATURES_BEYOND[flags.xla_cpu_max_isa]
            target = target._replace(features=f"{target.features},{removed}")
        if target.has("avx512bf16") and not flags.xla_cpu_ftz:  # Those instructions always flush.
            target = target._replace(features=f"{target.features},-avx512bf16")
        return Machine.describe(target, available_cores() if flags.xla_cpu_parallel else 1)

    @staticmethod
    def describe(target: native.Target, threads: int) -> Machine:
        if target.has("avx") and target.has("avx2") and target.has("avx512f"):
            return Machine(target, 64, 32, 512 << 10, threads)
        if target.has("avx"):
            return Machine(target, 32, 16, 256 << 10, threads)
        return Machine(target, 16, 16 if target.is_x86 else 32, 256 << 10, threads)

    @property
    def multiplies_pairs(self) -> bool:
        """Whether one instruction adds the products of two pairs of bf16 to an f32."""
        return self.vector_bytes == 64 and self.target.has("avx512bf16")

    def lanes(self, dtype: hlo.DType) -> int:
        """The elements in one vector. Types narrower than f32 are computed as wide as it is."""
        return self.vector_bytes // max(dtype.itemsize, 4)

    def tasks(self, cycles: float) -> int:
        """How many tasks to divide so much work into."""
        threads = self.threads_for(cycles)
        return threads * min(self.tasks_each(cycles), _TASKS_PER_THREAD) if threads > 1 else 1

    def threads_for(self, cycles: float) -> int:
        return max(min(int(cycles // _THREAD_CYCLES), self.threads), 1)

    def tasks_each(self, cycles: float) -> int:
        """The most tasks for each thread that so much work is worth."""
        return max(int(cycles / self.threads // _TASK_CYCLES), 1)

    def elapsed(self, tasks: int, cycles_each: float) -> float:
        threads = self.threads_for(tasks * cycles_each)
        # Threads never run quite evenly, so the last task costs a part of its time again.
        return cycles_each * (tasks if threads == 1 else -(-tasks // threads) + 0.15)

    def shared(self, cycles: float) -> float:
        """How long work takes that divides freely."""
        tasks = self.tasks(cycles)
        return self.elapsed(tasks, cycles / tasks)


def available_cores() -> int:
    """Those that this process may use, but no more than a rank's share of its launcher's."""
    own, ranks = _cores_of(0), runtime.job().size_on_host
    # A launcher that binds ranks to cores has divided them already, and is itself not bound.
    share = len(own | _cores_of(os.getppid())) // ranks if ranks > 1 else len(own)
    return max(min(len(own), share, MOST_THREADS), 1)


def _cores_of(process: int) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(process)
    return set(range(os.cpu_count() or 1))
