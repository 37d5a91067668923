"""A compiled program as plain data, with no address in it, so that another process can load it."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime

SPARE_ARENA, POOL, POLL, FIRST_SLOT = range(4)
"""The words of a program's context. For each slot there follows an address or an arena offset."""


class Status(enum.IntEnum):
    """What a program's native function returns."""

    DONE = 0
    OUT_OF_MEMORY = 1
    CALL_FAILED = 2
    INTERRUPTED = 3


class Prepared(NamedTuple):
    """Room for what a kernel derives from constants while the program is loaded."""

    size: int


class Unbound(NamedTuple):
    """A custom call by its text. Each process that loads it asks the plugins for a function."""

    text: str

    @staticmethod
    def of(inst: hlo.Instruction) -> Unbound:
        call = inst.clone(hlo.parameter(n, x.shape) for n, x in enumerate(inst.operands))
        return Unbound(str(hlo.Module("call", hlo.Computation("call", call))))

    def bind(self) -> runtime.HostCall:
        return runtime.HostCall(hlo.parse(self.text).entry.root, hloom.CustomCalls.current())


class Image(NamedTuple):
    object_code: bytes
    pool_code: bytes | None
    """The thread pool's object code, if the program uses threads."""
    glue_code: bytes
    signature: hlo.Signature
    donations: dict[int, int]
    slots: list[int | Prepared | Unbound | runtime.HostCall | NDArray[Any]]
    """What each slot points to. A number is an offset in the arena, and an array a constant."""
    arena_size: int

    def load(self, module: hlo.Module) -> hloom.Executable:
        from hloom_plugins.backends.cpu.executable import CpuExecutable

        return CpuExecutable(module, self)
