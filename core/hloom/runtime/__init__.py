"""Executables, and the schedules and buffer plans behind them."""

from hloom.runtime.arena import aligned
from hloom.runtime.callbacks import HostCall, leave_failure, take_failure
from hloom.runtime.executable import Executable, Image, NativeEntry, Timing
from hloom.runtime.planner import Plan, plan
from hloom.runtime.ranks import Job, job
from hloom.runtime.rng_state import advance_rng_state
from hloom.runtime.steps import Branch, Buffer, Copy, Loop, Needs, Prepare, Run, Step, walk
from hloom.runtime.values import (
    arrays_in,
    assembled,
    from_memory_order,
    memory_dims,
    to_memory_order,
)

__all__ = [
    "Branch",
    "Buffer",
    "Copy",
    "Executable",
    "HostCall",
    "Image",
    "Job",
    "Loop",
    "NativeEntry",
    "Needs",
    "Plan",
    "Prepare",
    "Run",
    "Step",
    "Timing",
    "advance_rng_state",
    "aligned",
    "arrays_in",
    "assembled",
    "from_memory_order",
    "job",
    "leave_failure",
    "memory_dims",
    "plan",
    "take_failure",
    "to_memory_order",
    "walk",
]
