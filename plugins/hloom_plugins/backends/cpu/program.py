"""The one native function that runs a whole plan, loops and branches included.

Kernels find their buffers through *slots*, a table of addresses at the start of the arena. A call
fills in only its parameters and results; the other slots are set when an arena is made. A program
keeps one arena between calls, and a call that finds it in use makes another.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from hloom import runtime
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.loops import share
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom.hlo import DType
from hloom_plugins.backends.cpu import float_mode
from hloom_plugins.backends.cpu.custom_calls import ExternalCall
from hloom_plugins.backends.cpu.image import FIRST_SLOT, POLL, POOL, SPARE_ARENA, Status
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import KERNEL_PARAMETERS, Launch, slot_address

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14
_STEPS_PER_BLOCK = 16
_BYTES_PER_POLL = 1 << 24  # Loops look for signals each time they have touched about so much.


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
        self._slot = {buffer: number for number, buffer in enumerate(self.slots)}
        self._passed = sum(b.kind in ("parameter", "result") for b in self.slots)
        self._fixed = sum(b.kind != "temporary" for b in self.slots)
        self._panel_bytes = max((run.needs.kernel.sizes["panel"] for run in launched), default=0)
        self._panels = runtime.aligned(8 * len(self.slots))
        self.temporaries_offset = self._panels + self._panel_bytes * machine.threads
        self.arena_size = self.temporaries_offset + plan.arena_size

        with code.function("steps", [POINTER, POINTER], DType.S32) as k:
            self._status = k.variable(k.constant(Status.DONE, DType.S32))  # Any other ends loops.
            self._until_poll = k.variable(k.constant(_BYTES_PER_POLL))
            self._emit_steps(k, plan.steps)
            k.finish(self._status.value)
        self._emit_entry("run", k.name, self._passed)
        if self.prepared:
            with code.function("preparations", [POINTER, POINTER], DType.S32) as k:
                for run in self.prepared:
                    self._emit_run(k, run, preparing=True)
                k.finish(k.constant(Status.DONE, DType.S32))
            self._emit_entry("prepare", k.name, 0)

    def _emit_entry(self, name: str, steps: str, passed: int) -> None:
        with self._code.function(name, [POINTER, POINTER], DType.S32, exported=True) as k:
            context, null = Buffer(k.arguments[0], POINTER), k.constant(0, POINTER)
            arena = k.variable(context.update_atomic("xchg", SPARE_ARENA, null))
            with k.when(arena.value.equals(null)):
                arena.value = self._emit_new_arena(k, context)
            slots, target = Buffer(arena.value, POINTER), self._machine.target
            status = k.variable(k.constant(Status.OUT_OF_MEMORY, DType.S32))
            with k.when(slots.pointer.differs(null)):
                _copy(k, slots.pointer, k.arguments[1], k.constant(8 * passed))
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
            _copy(k, arena, context.address(FIRST_SLOT), k.constant(8 * self._fixed))
            with k.loop(self._fixed, len(self.slots)) as slot:
                offset = offsets[slot + FIRST_SLOT] + self.temporaries_offset
                slots[slot] = Buffer(arena, DType.U8).address(offset)
        return arena

    def _emit_steps(self, k: Kernel, steps: Sequence[runtime.Step]) -> None:
        for count, step in enumerate(steps, 1):
            if count % _STEPS_PER_BLOCK == 0:
                k.break_block()
            match step:
                case runtime.Run():
                    self._emit_run(k, step)
                case runtime.Prepare():
                    self._emit_run(k, step.run, preparing=True)
                case runtime.Copy(may_swap=True):
                    self._emit_swap(k, step)
                case runtime.Copy():
                    self._emit_copy(k, step)
                case runtime.Loop():
                    self._emit_loop(k, step)
                case runtime.Branch():
                    self._emit_branch(k, step)

    def _emit_loop(self, k: Kernel, loop: runtime.Loop) -> None:
        homes = [self._address(k, swap.target) for swap in loop.swaps]
        with k.repeat() as continue_if:
            self._emit_steps(k, loop.condition)
            goes_on = Buffer(self._address(k, loop.predicate), DType.PRED)[0]
            continue_if(goes_on & self._status.value.equals(Status.DONE))
            self._emit_steps(k, loop.body)
            self._until_poll.value -= sum(buffer.size + 8 for buffer in loop.buffers())
            with k.when(self._until_poll.value < 0):
                self._until_poll.value = k.constant(_BYTES_PER_POLL)
                poll = Buffer(k.arguments[1], POINTER)[POLL]
                with k.when(k.call(poll, result=DType.S32).differs(0)):
                    self._status.value = k.constant(Status.INTERRUPTED, DType.S32)
        for swap, home in zip(loop.swaps, homes, strict=True):
            with k.when(self._address(k, swap.target).differs(home)):
                self._emit_swap(k, swap)
                self._emit_copy(k, swap)

    def _emit_swap(self, k: Kernel, swap: runtime.Copy) -> None:
        slots, (a, b) = Buffer(k.arguments[0], POINTER), map(self._slot.__getitem__, swap.buffers())
        slots[a], slots[b] = slots[b], slots[a]

    def _emit_branch(self, k: Kernel, step: runtime.Branch) -> None:
        selector = Buffer(self._address(k, step.selector), step.dtype)[0]
        chosen = (~selector if step.dtype is DType.PRED else selector).to(DType.U32)
        chosen = k.minimum(chosen, len(step.branches) - 1)
        for number, branch in enumerate(step.branches):
            with k.when(chosen.equals(number)):
                self._emit_steps(k, branch)

    def _emit_run(self, k: Kernel, run: runtime.Run, *, preparing: bool = False) -> None:
        if isinstance(call := run.needs.kernel, ExternalCall):
            with k.when(self._status.value.equals(Status.DONE)):
                addresses = [self._address(k, buffer) for buffer in call.buffers(run)]
                with k.when(call.emit(k, self._machine.target, addresses)):
                    self._status.value = k.constant(Status.CALL_FAILED, DType.S32)
            return
        buffers = [*run.needs.kernel.buffers(run), run.prepared or run.scratch]
        launches = [each for each in run.needs.kernel.launches if each.prepares == preparing]
        self._emit_launches(k, launches, buffers)

    def _emit_copy(self, k: Kernel, copy: runtime.Copy) -> None:
        size = copy.target.size
        if (tasks := self._machine.tasks(size / 16)) > 1:
            function = self._code.shared(_define_copy, size, tasks)
            self._emit_launches(
                k, [Launch(function, tasks, min(tasks, self._machine.threads))], copy.buffers()
            )
        else:
            _copy(k, self._address(k, copy.target), self._address(k, copy.source), k.constant(size))

    def _emit_launches(
        self, k: Kernel, launches: Sequence[Launch], buffers: Sequence[runtime.Buffer]
    ) -> None:
        slots, context = k.arguments
        numbers = struct.pack(f"{len(buffers)}I", *(self._slot[buffer] for buffer in buffers))
        operands = k.address_of(self._code.data(numbers))
        panels = Buffer(slots, DType.U8).address(self._panels)
        for function, tasks, threads, _ in launches:
            if threads == 1:
                with k.loop(tasks) as task:
                    k.call(function, slots, operands, k.value(task), panels)
            else:
                job = (
                    k.constant(tasks),
                    panels,
                    k.constant(self._panel_bytes),
                    k.constant(threads),
                )
                parallel = Buffer(context, POINTER)[POOL]
                k.call(parallel, k.address_of(function), slots, operands, *job)

    def _address(self, k: Kernel, buffer: runtime.Buffer) -> Value:
        return Buffer(k.arguments[0], POINTER)[self._slot[buffer]]


def _define_copy(code: Code, size: int, tasks: int) -> str:
    with code.function("copy", KERNEL_PARAMETERS) as k:
        task = k.bind(k.arguments[2], 0, tasks - 1)
        start, stop = share(task, tasks, size)
        source, target = (Buffer(slot_address(k, i), DType.U8).address(start) for i in range(2))
        _copy(k, target, source, k.value(stop - start))
    return str(k.name)


def _ask_for_huge_pages(k: Kernel, start: Value, size: int) -> None:
    """Faulting fresh memory in by small pages can take longer than computing what goes there."""
    first = k.wrap(k.builder.ptrtoint(start.ir, k.constant(0).ir.type), INDEX)
    low, high = (first + _HUGE_PAGE - 1) & -_HUGE_PAGE, (first + size) & -_HUGE_PAGE
    k.call("madvise", low, high - low, k.constant(_MADV_HUGEPAGE, DType.S32))


def _copy(k: Kernel, target: Value, source: Value, size: Value) -> None:
    k.call("llvm.memcpy.p0.p0.i64", target, source, size, k.constant(0, DType.PRED))
