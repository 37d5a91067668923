"""The one native function that runs a whole plan, loops and branches included.

Kernels find their buffers through *slots*, a table of addresses at the start of the arena. A call
fills in only its parameters and results; the other slots are set when an arena is made. A program
keeps one arena between calls, and a call that finds it in use makes another.
"""

from __future__ import annotations

import collections

from hloom import runtime
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom.hlo import DType
from hloom_plugins.backends.cpu import float_mode
from hloom_plugins.backends.cpu.custom_calls import ExternalCall
from hloom_plugins.backends.cpu.image import FIRST_SLOT, SPARE_ARENA, Status
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.schedule import Layout, Schedule, copy_bytes

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14


class Program:
    """Emits `run(context, buffers)`, and `prepare(context, buffers)` for its constants."""

    def __init__(self, code: Code, machine: Machine, plan: runtime.Plan, *, flush: bool) -> None:
        self._code, self._machine, self._flush = code, machine, flush
        runs = [step for step in runtime.walk(plan.steps) if isinstance(step, runtime.Run)]
        launched = [run for run in runs if not isinstance(run.needs.kernel, ExternalCall)]
        self.calls = [
            run.needs.kernel for run in runs if isinstance(run.needs.kernel, ExternalCall)
        ]
        self.prepared = {
            run: run.prepared
            for run in launched
            if run.prepared and run.prepared.kind == "constant"
        }
        kinds = ("parameter", "result", "constant", "temporary")
        self.slots = sorted(
            [*plan.buffers, *(call.entry for call in self.calls)],
            key=lambda b: kinds.index(b.kind),
        )
        self._passed = sum(b.kind in ("parameter", "result") for b in self.slots)
        self._fixed = sum(b.kind != "temporary" for b in self.slots)
        panel_bytes = max((run.needs.kernel.sizes["panel"] for run in launched), default=0)
        panels = runtime.aligned(8 * len(self.slots))
        self.temporaries_offset = panels + panel_bytes * machine.threads
        self.arena_size = self.temporaries_offset + plan.arena_size
        numbers = {buffer: number for number, buffer in enumerate(self.slots)}
        uses = collections.Counter(buffer for step in plan.steps for buffer in step.buffers())
        layout = Layout(machine, numbers, panels, panel_bytes, uses)

        with code.function("steps", [POINTER, POINTER], DType.S32) as k:
            (schedule := self._schedule(k, layout)).emit(plan.steps)
            k.finish(schedule.status.value)
        self._emit_entry("run", k.name, self._passed)
        if self.prepared:
            with code.function("preparations", [POINTER, POINTER], DType.S32) as k:
                schedule = Schedule(k, layout)
                for run in self.prepared:
                    schedule.emit_run(run, preparing=True)
                k.finish(schedule.status.value)
            self._emit_entry("prepare", k.name, 0)

    def _schedule(self, k: Kernel, layout: Layout) -> Schedule:
        return Schedule(k, layout)

    def _emit_entry(self, name: str, steps: str, passed: int) -> None:
        with self._code.function(name, [POINTER, POINTER], DType.S32, exported=True) as k:
            context, null = Buffer(k.arguments[0], POINTER), k.constant(0, POINTER)
            arena = k.variable(context.update_atomic("xchg", SPARE_ARENA, null))
            with k.when(arena.value.equals(null)):
                arena.value = self._emit_new_arena(k, context)
            slots, target = Buffer(arena.value, POINTER), self._machine.target
            status = k.variable(k.constant(Status.OUT_OF_MEMORY, DType.S32))
            with k.when(slots.pointer.differs(null)):
                copy_bytes(k, slots.pointer, k.arguments[1], k.constant(8 * passed))
                for slot, result in enumerate(self.slots[:passed]):
                    if result.kind == "result" and self._has_huge_pages(result.size // 2):
                        _ask_for_huge_pages(k, slots[slot], result.size)
                mode = float_mode.read(k, target)
                float_mode.write(k, target, float_mode.flushing(target, mode, flush=self._flush))
                status.value = k.call(steps, slots.pointer, context.pointer, result=DType.S32)
                float_mode.write(k, target, mode)
                k.call("free", context.update_atomic("xchg", SPARE_ARENA, slots.pointer))
            k.finish(status.value)

    def _has_huge_pages(self, size: int) -> bool:
        return size >= _HUGE_PAGE and "linux" in self._machine.target.triple

    def _emit_new_arena(self, k: Kernel, context: Buffer) -> Value:
        is_huge = self._has_huge_pages(self.arena_size)
        alignment = _HUGE_PAGE if is_huge else runtime.aligned(1)
        size = (self.arena_size // alignment + 1) * alignment
        arena = k.call("aligned_alloc", k.constant(alignment), k.constant(size), result=POINTER)
        slots, offsets = Buffer(arena, POINTER), Buffer(context.pointer, INDEX)
        with k.when(arena.differs(0)):
            if is_huge:
                _ask_for_huge_pages(k, arena, size)
            copy_bytes(k, arena, context.address(FIRST_SLOT), k.constant(8 * self._fixed))
            with k.loop(self._fixed, len(self.slots)) as slot:
                offset = offsets[slot + FIRST_SLOT] + self.temporaries_offset
                slots[slot] = Buffer(arena, DType.U8).address(offset)
        return arena


def _ask_for_huge_pages(k: Kernel, start: Value, size: int) -> None:
    """Faulting fresh memory in by small pages can take longer than computing what goes there."""
    first = k.wrap(k.builder.ptrtoint(start.ir, k.constant(0).ir.type), INDEX)
    low, high = (first + _HUGE_PAGE - 1) & -_HUGE_PAGE, (first + size) & -_HUGE_PAGE
    k.call("madvise", low, high - low, k.constant(_MADV_HUGEPAGE, DType.S32))
