"""A program that counts and times each of its steps."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator

from hloom import runtime
from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom_plugins.backends.cpu import clock
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.program import Program
from hloom_plugins.backends.cpu.schedule import Layout, Schedule


class ProfiledProgram(Program):
    def __init__(self, code: Code, machine: Machine, plan: runtime.Plan, *, flush: bool) -> None:
        self._numbers = {step: number for number, step in enumerate(runtime.walk(plan.steps))}
        self._counters = code.data(16 * len(self._numbers))  # Runs and nanoseconds, in pairs.
        with code.function("counters", [], POINTER, exported=True) as k:
            k.finish(k.address_of(self._counters))
        with code.function("nanoseconds", [], INDEX) as k:
            k.finish(clock.nanoseconds(k))
        super().__init__(code, machine, plan, flush=flush)

    def reader(self, library: native.Library) -> Callable[[], list[runtime.Timing]]:
        """Return the executable's `take_profile`."""
        locate = ctypes.CFUNCTYPE(ctypes.c_void_p)

        def take_profile() -> list[runtime.Timing]:
            address = locate(library.address("counters"))()
            pairs = (ctypes.c_int64 * 2 * len(self._numbers)).from_address(address)
            timings = [
                runtime.Timing(step, runs, nanoseconds / 1e9)
                for step, (runs, nanoseconds) in zip(self._numbers, pairs, strict=True)
                if runs
            ]
            ctypes.memset(address, 0, ctypes.sizeof(pairs))
            return timings

        return take_profile

    def _schedule(self, k: Kernel, layout: Layout) -> Schedule:
        return _TimedSchedule(k, layout, self._numbers, self._counters)


class _TimedSchedule(Schedule):
    _inlines_loops = False

    def __init__(
        self, k: Kernel, layout: Layout, numbers: dict[runtime.Step, int], counters: str
    ) -> None:
        super().__init__(k, layout)
        self._numbers, self._counters = numbers, Buffer(k.address_of(counters), INDEX)
        self._preparations = {x.run: x for x in numbers if isinstance(x, runtime.Prepare)}

    def emit_run(self, run: runtime.Run, *, preparing: bool = False) -> None:
        with self._timing(self._preparations[run] if preparing else run):
            super().emit_run(run, preparing=preparing)

    def _emit_copy(self, copy: runtime.Copy) -> None:
        with self._timing(copy):
            super()._emit_copy(copy)

    @contextlib.contextmanager
    def _timing(self, step: runtime.Step) -> Iterator[None]:
        k, counters, first = self._k, self._counters, 2 * self._numbers[step]
        start = k.call("nanoseconds", result=INDEX)
        yield
        counters[first + 1] += k.call("nanoseconds", result=INDEX) - start
        counters[first] += 1
