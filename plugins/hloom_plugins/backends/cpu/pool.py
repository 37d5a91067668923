"""The process's thread pool, as generated code, so that no Python runs between kernels.

`parallel(kernel, slots, operands, tasks, panels, panel_bytes, threads)` calls
`kernel(slots, operands, task, panel)` for each task, where `panel` is the running thread's own
memory. Each thread starts on its own run of tasks, so that it finds in its cache what it wrote in
the kernel before, and then helps with the others'. The caller never waits for a worker to wake up,
and works alone if another caller has the pool.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from hloom.codegen import native
from hloom.codegen.index import Index
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom.hlo import DType
from hloom_plugins.backends.cpu import float_mode
from hloom_plugins.backends.cpu.machine import MOST_THREADS

JOB = (POINTER, POINTER, POINTER, INDEX, POINTER, INDEX, INDEX)
"""The parameters of `parallel`."""

# The shared state, as offsets of 8-byte words. What different threads write lies lines apart.
_LINE = 16
_TAKEN, _WORKERS = 0, 1  # Whether a caller has the pool, and how many workers have been started.
_EPOCH, _FLOAT_MODE, _JOB = _LINE, _LINE + 1, _LINE + 2  # The epoch is odd while a job is open.
_JOINED, _SLEEPERS, _MUTEX, _WAKE_UP, _QUEUES = (_LINE * n for n in range(2, 7))

_PAUSES, _YIELDS = 1000, 500  # A worker stays awake for a few hundred microseconds.


@functools.cache
def object_code() -> bytes:
    return native.compile_object(_emit(), native.host())


def _emit() -> Code:
    code = Code("pool")
    memory = code.data((_QUEUES + MOST_THREADS * _LINE) * 8)

    def state_in(k: Kernel) -> Buffer:
        return Buffer(k.address_of(memory), INDEX)

    with code.function("reset", [], exported=True) as k:
        state, null = state_in(k), k.constant(0, POINTER)
        with k.loop(_QUEUES) as word:
            state[word] = k.constant(0)
        k.call("pthread_mutex_init", state.address(_MUTEX), null)
        k.call("pthread_cond_init", state.address(_WAKE_UP), null)
    with code.function("run_tasks", [INDEX]) as k:
        _emit_run_tasks(k, state_in(k))
    with code.function("worker", [INDEX], POINTER) as k:
        _emit_worker(k, state_in(k))
        k.finish(k.constant(0, POINTER))
    with code.function("parallel", JOB, exported=True) as k:
        _emit_parallel(k, state_in(k))
    return code


def _queue(k: Kernel, thread: Value) -> Index:
    return k.bind(thread, 0, MOST_THREADS - 1) * _LINE + _QUEUES


def _count(k: Kernel, value: Value) -> Index:
    return k.bind(value, 0, 1 << 62)


def _emit_run_tasks(k: Kernel, state: Buffer) -> None:
    (thread,) = k.arguments
    job = [Buffer(state.pointer, dtype)[_JOB + i] for i, dtype in enumerate(JOB)]
    kernel, slots, operands, tasks, panels, panel_bytes, threads = job
    panel = Buffer(panels, DType.U8).address(thread * panel_bytes)
    with k.when(thread < threads), k.loop(_count(k, threads)) as step:
        owner = (thread + k.value(step)) % threads
        end = (owner + 1) * tasks // threads
        with k.repeat() as continue_if:
            task = state.update_atomic("add", _queue(k, owner), 1)
            continue_if(task < end)
            k.call(kernel, slots, operands, task, panel)


def _emit_worker(k: Kernel, state: Buffer) -> None:
    seen = k.variable(k.constant(0))

    def has_news() -> Value:
        epoch = state.load_atomic(_EPOCH)
        return (epoch & 1).equals(1) & epoch.differs(seen.value)

    def sleep() -> None:
        k.call("pthread_mutex_lock", state.address(_MUTEX))
        state.update_atomic("add", _SLEEPERS, 1)
        with k.when(~has_news()):
            k.call("pthread_cond_wait", state.address(_WAKE_UP), state.address(_MUTEX))
        k.call("pthread_mutex_unlock", state.address(_MUTEX))

    with k.repeat():
        _wait_until(k, has_news, sleep)
        # The caller closes a job before it counts who joined, so one of the two sees the other.
        state.update_atomic("add", _JOINED, 1)
        seen.value = state.load_atomic(_EPOCH)
        with k.when((seen.value & 1).equals(1)):
            float_mode.write(k, native.host(), state[_FLOAT_MODE])
            k.call("run_tasks", *k.arguments)
        state.update_atomic("sub", _JOINED, 1)


def _emit_parallel(k: Kernel, state: Buffer) -> None:
    kernel, slots, operands, tasks, panels, _, threads = k.arguments
    is_taken = state.update_atomic("xchg", _TAKEN, 1).equals(1)
    with k.when(is_taken), k.loop(_count(k, tasks)) as task:
        k.call(kernel, slots, operands, k.value(task), panels)
    with k.when(~is_taken):
        _start_workers(k, state, threads - 1)
        state[_FLOAT_MODE] = float_mode.read(k, native.host())
        for i, value in enumerate(k.arguments):
            Buffer(state.pointer, value.dtype)[_JOB + i] = value
        with k.loop(_count(k, threads)) as thread:
            state[_queue(k, k.value(thread))] = k.value(thread) * tasks // threads
        state.update_atomic("add", _EPOCH, 1)
        with k.when(state.load_atomic(_SLEEPERS) > 0):
            k.call("pthread_mutex_lock", state.address(_MUTEX))
            state.update_atomic("xchg", _SLEEPERS, 0)
            k.call("pthread_mutex_unlock", state.address(_MUTEX))
            k.call("pthread_cond_broadcast", state.address(_WAKE_UP))
        k.call("run_tasks", k.constant(0))
        state.update_atomic("add", _EPOCH, 1)
        _wait_until(k, lambda: state.load_atomic(_JOINED).equals(0))
        state.update_atomic("xchg", _TAKEN, 0)


def _start_workers(k: Kernel, state: Buffer, wanted: Value) -> None:
    handle = k.stack(POINTER, 1)
    with k.repeat() as continue_if:
        continue_if(state[_WORKERS] < wanted)
        state[_WORKERS] += 1
        # If the system refuses a thread, the others take over its tasks.
        start = (handle, k.constant(0, POINTER), k.address_of("worker"), state[_WORKERS])
        k.call("pthread_create", *start)


def _wait_until(
    k: Kernel, test: Callable[[], Value], sleep: Callable[[], None] | None = None
) -> None:
    """Spin, then offer the core to other threads, then `sleep` if there is a way to be woken."""
    rounds = k.variable(k.constant(0))
    with k.repeat() as continue_if:
        continue_if(~test())
        rounds.value += 1
        if native.host().is_x86:
            k.call("llvm.x86.sse2.pause")
        with k.when(rounds.value > _PAUSES):
            k.call("sched_yield")
        if sleep:
            with k.when(rounds.value > _PAUSES + _YIELDS):
                sleep()
                rounds.value = k.constant(0)
