"""A plan's steps as native code: calls of kernels, copies, loops and branches."""

from __future__ import annotations

import collections
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hloom import runtime
from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.loops import share
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom.hlo import DType
from hloom_plugins.backends.cpu.custom_calls import ExternalCall
from hloom_plugins.backends.cpu.image import POLL, POOL, Status
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import KERNEL_PARAMETERS, Launch, slot_address
from hloom_plugins.backends.cpu.small_loops import SMALL_BYTES, is_small, written

_STEPS_PER_BLOCK = 16
_BYTES_PER_POLL = 1 << 24  # Loops look for signals each time they have touched about so much.


class Layout(NamedTuple):
    """What the steps need to know of the arena."""

    machine: Machine
    slots: Mapping[runtime.Buffer, int]
    panels: int
    """The offset of the first thread's panel."""
    panel_bytes: int
    uses: Mapping[runtime.Buffer, int]
    """How often the plan names each buffer."""


class Schedule:
    """Emits steps into a function of the arena and the context."""

    _inlines_loops = True
    _most_touched = _BYTES_PER_POLL
    """The most of one buffer that a loop's round is taken to touch."""

    def __init__(self, k: Kernel, layout: Layout) -> None:
        self._k, self._layout = k, layout
        self._table, self._slot = Buffer(k.arguments[0], POINTER), layout.slots
        self.status = k.variable(k.constant(Status.DONE, DType.S32))  # Any other ends loops.
        self._until_poll = k.variable(k.constant(_BYTES_PER_POLL))

    def emit(self, steps: Sequence[runtime.Step]) -> None:
        for count, step in enumerate(steps, 1):
            if count % _STEPS_PER_BLOCK == 0:
                self._k.break_block()
            match step:
                case runtime.Run():
                    self.emit_run(step)
                case runtime.Prepare():
                    self.emit_run(step.run, preparing=True)
                case runtime.Copy() if step.may_swap:
                    self._emit_swap(step)
                case runtime.Copy():
                    self._emit_copy(step)
                case runtime.Loop() if self._inlines_loops and is_small(step):
                    self._call_small_loop(step)
                case runtime.Loop():
                    self._emit_loop(step)
                case runtime.Branch():
                    self._emit_branch(step)

    def _emit_loop(self, loop: runtime.Loop) -> None:
        k = self._k
        homes = {swap: self._address(swap.target) for swap in loop.swaps}
        with k.repeat() as continue_if:
            self.emit(loop.condition)
            goes_on = Buffer(self._address(loop.predicate), DType.PRED)[0]
            continue_if(goes_on & self.status.value.equals(Status.DONE))
            self.emit(loop.body)
            self._until_poll.value -= sum(
                min(b.size, self._most_touched) + 8 for b in loop.buffers()
            )
            with k.when(self._until_poll.value < 0):
                self._until_poll.value = k.constant(_BYTES_PER_POLL)
                poll = Buffer(k.arguments[1], POINTER)[POLL]
                with k.when(k.call(poll, result=DType.S32).differs(0)):
                    self.status.value = k.constant(Status.INTERRUPTED, DType.S32)
        for swap, home in homes.items():
            with k.when(self._address(swap.target).differs(home)):
                self._emit_swap(swap)
                self._emit_copy(swap)

    def _call_small_loop(self, loop: runtime.Loop) -> None:
        k, layout = self._k, self._layout
        with k.code.function("small_loop", [POINTER] * 3, DType.S32) as inner:
            inner.function.attributes.add(native.FULLY)
            inner.finish(_SmallLoop(inner, layout).run(loop))
        with k.when(self.status.value.equals(Status.DONE)):
            until_poll = Buffer.on_stack(k, INDEX, 1)
            until_poll[0], arguments = self._until_poll.value, [*k.arguments, until_poll.pointer]
            self.status.value = k.call(inner.name, *arguments, result=DType.S32)
            self._until_poll.value = until_poll[0]

    def _emit_swap(self, swap: runtime.Copy) -> None:
        slots, (a, b) = self._table, map(self._slot.__getitem__, swap.buffers())
        slots[a], slots[b] = slots[b], slots[a]

    def _emit_branch(self, step: runtime.Branch) -> None:
        k = self._k
        selector = Buffer(self._address(step.selector), step.dtype)[0]
        chosen = (~selector if step.dtype is DType.PRED else selector).to(DType.U32)
        chosen = k.minimum(chosen, len(step.branches) - 1)
        for number, branch in enumerate(step.branches):
            with k.when(chosen.equals(number)):
                self.emit(branch)

    def emit_run(self, run: runtime.Run, *, preparing: bool = False) -> None:
        k = self._k
        if isinstance(call := run.needs.kernel, ExternalCall):
            with k.when(self.status.value.equals(Status.DONE)):
                addresses = [self._address(buffer) for buffer in call.buffers(run)]
                with k.when(call.emit(k, self._layout.machine.target, addresses)):
                    self.status.value = k.constant(Status.CALL_FAILED, DType.S32)
            return
        buffers = [*run.needs.kernel.buffers(run), run.prepared or run.scratch]
        launches = [each for each in run.needs.kernel.launches if each.prepares == preparing]
        self._emit_launches(launches, buffers)

    def _emit_copy(self, copy: runtime.Copy) -> None:
        k, size = self._k, copy.target.size
        if (tasks := self._layout.machine.tasks(size / 16)) > 1:
            function = self._k.code.shared(_define_copy, size, tasks)
            self._emit_launches(
                [Launch(function, tasks, min(tasks, self._layout.machine.threads))], copy.buffers()
            )
        else:
            copy_bytes(k, self._address(copy.target), self._address(copy.source), k.constant(size))

    def _emit_launches(self, launches: Sequence[Launch], buffers: Sequence[runtime.Buffer]) -> None:
        k, slots, context = self._k, self._table.pointer, self._k.arguments[1]
        numbers = struct.pack(f"{len(buffers)}I", *(self._slot[buffer] for buffer in buffers))
        operands = k.address_of(self._k.code.data(numbers))
        panels = Buffer(k.arguments[0], DType.U8).address(self._layout.panels)
        for function, tasks, threads, _ in launches:
            if threads == 1:
                with k.loop(tasks) as task:
                    k.call(function, slots, operands, k.value(task), panels)
            else:
                job = (
                    k.constant(tasks),
                    panels,
                    k.constant(self._layout.panel_bytes),
                    k.constant(threads),
                )
                parallel = Buffer(context, POINTER)[POOL]
                k.call(parallel, k.address_of(function), slots, operands, *job)

    def _address(self, buffer: runtime.Buffer) -> Value:
        return self._table[self._slot[buffer]]


class _SmallLoop(Schedule):
    """Inlines its kernels, and gives them small buffers on the stack, which end up in registers."""

    _inlines_loops = False
    _most_touched = 16 * SMALL_BYTES  # It mostly takes slices of the larger ones.

    def run(self, loop: runtime.Loop) -> Value:
        k, uses = self._k, collections.Counter(loop.buffers())
        homes = {buffer: self._address(buffer) for buffer in uses}
        local = {b: k.stack(DType.U8, b.size) for b in uses if b.size <= SMALL_BYTES}
        self._slot = {buffer: number for number, buffer in enumerate(uses)}
        self._table = Buffer.on_stack(k, POINTER, len(uses))
        for buffer, number in self._slot.items():
            self._table[number] = local.get(buffer, homes[buffer])
        # The memory of a buffer that only the loop knows may hold another by the end.
        shared = [b for b in local if b.kind != "temporary" or uses[b] < self._layout.uses[b]]
        for buffer in shared:
            copy_bytes(k, local[buffer], homes[buffer], k.constant(buffer.size))
        until_poll = Buffer(k.arguments[2], INDEX)
        self._until_poll.value = until_poll[0]
        self._emit_loop(loop)
        until_poll[0] = self._until_poll.value
        changed = written(loop)
        for buffer in (b for b in shared if b in changed):
            copy_bytes(k, homes[buffer], local[buffer], k.constant(buffer.size))
        return self.status.value


def _define_copy(code: Code, size: int, tasks: int) -> str:
    with code.function("copy", KERNEL_PARAMETERS) as k:
        task = k.bind(k.arguments[2], 0, tasks - 1)
        start, stop = share(task, tasks, size)
        source, target = (Buffer(slot_address(k, i), DType.U8).address(start) for i in range(2))
        copy_bytes(k, target, source, k.value(stop - start))
    return str(k.name)


def copy_bytes(k: Kernel, target: Value, source: Value, size: Value) -> None:
    k.call("llvm.memcpy.p0.p0.i64", target, source, size, k.constant(0, DType.PRED))
