"""Run consecutive small steps, whole loops included, in one kernel of one block.

A barrier between two steps costs far less than a launch, and a loop then never asks the host.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from hloom import runtime
from hloom.codegen.kernel import Code
from hloom.codegen.values import UNSIGNED, Value
from hloom.hlo import DType
from hloom_plugins.backends.gpu import kernels
from hloom_plugins.backends.gpu.device import Launch
from hloom_plugins.backends.gpu.passes.trip_counts import known_trip_count
from hloom_plugins.backends.gpu.site import Frame, Site, kernel_function
from hloom_plugins.backends.gpu.threads import WARP, DeviceBuffer, Threads

_LARGEST_COPY = 4096  # Bytes.
_MOST_STEPS, _MOST_BUFFERS = 64, 500


class Chain(NamedTuple):
    launch: Launch
    buffers: list[runtime.Buffer]


Step = runtime.Step | Chain


def chained(code: Code, steps: Sequence[runtime.Step]) -> list[Step]:
    """The steps to run. A counted loop among them has lost its condition."""
    found: list[Step] = []
    for is_small, group in itertools.groupby(steps, lambda step: _fits([step])):
        if not is_small:
            found += [_with_chains_inside(code, step) for step in group]
            continue
        batches: list[list[runtime.Step]] = []
        for step in group:
            if not batches or not _fits([*batches[-1], step]):
                batches.append([])
            batches[-1].append(step)
        for batch in batches:
            is_lone = len(list(runtime.walk(batch))) == 1
            found += batch if is_lone else [_emit(code, batch)]
    return found


def launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in runtime.walk(steps):  # type: ignore[arg-type]
        if isinstance(step, Chain):
            yield step.launch
        elif isinstance(step, runtime.Run) and isinstance(step.needs.kernel, Site):
            yield from step.needs.kernel.launches


def _with_chains_inside(code: Code, step: runtime.Step) -> runtime.Step:
    def inside(steps: list[runtime.Step]) -> list[runtime.Step]:
        return chained(code, steps)  # type: ignore[return-value]

    if isinstance(step, runtime.Loop):
        condition = inside(step.condition) if known_trip_count(step.inst) is None else []
        return attrs.evolve(step, condition=condition, body=inside(step.body))
    if isinstance(step, runtime.Branch):
        return attrs.evolve(step, branches=list(map(inside, step.branches)))
    return step


def _fits(steps: list[runtime.Step]) -> bool:
    for count, step in enumerate(runtime.walk(steps)):
        if count == _MOST_STEPS:
            return False
        if isinstance(step, runtime.Copy) and step.target.size > _LARGEST_COPY:
            return False
        if isinstance(step, runtime.Run) and not getattr(step.needs.kernel, "is_small", False):
            return False
    return len(_buffers(steps)) <= _MOST_BUFFERS


def _buffers(steps: list[runtime.Step]) -> list[runtime.Buffer]:
    return list(dict.fromkeys(buffer for step in steps for buffer in step.buffers()))


def _emit(code: Code, steps: list[runtime.Step]) -> Chain:
    buffers = _buffers(steps)
    count = max((launch.threads for launch in launches(steps)), default=WARP)
    with kernel_function(code, "chain", [buffer.size for buffer in buffers], unshared=()) as k:
        pointers = dict(zip(buffers, k.arguments, strict=True))
        _Emitter(Threads(k, 1, count), pointers).emit(steps)
    return Chain(Launch(k.name, 1, count, len(buffers)), buffers)


class _Emitter:
    def __init__(self, threads: Threads, pointers: Mapping[runtime.Buffer, Value]) -> None:
        self._threads, self._k, self._pointers = threads, threads.k, pointers

    def emit(self, steps: list[runtime.Step]) -> None:
        k = self._k
        for step in steps:
            match step:
                case runtime.Run():
                    pointers = [self._pointers[buffer] for buffer in step.buffers()]
                    kernels.generate(_Link(step.needs.kernel, self._threads, pointers))
                case runtime.Copy():
                    self._copy(step)
                case runtime.Loop():
                    with k.repeat() as continue_if:
                        self.emit(step.condition)
                        continue_if(self._read(step.predicate, DType.PRED))
                        self.emit(step.body)
                case runtime.Branch():
                    selector = self._read(step.selector, step.dtype)
                    chosen = (~selector if step.dtype is DType.PRED else selector).to(DType.U32)
                    for number, branch in enumerate(step.branches):
                        with k.when(k.minimum(chosen, len(step.branches) - 1).equals(number)):
                            self.emit(branch)

    def _read(self, buffer: runtime.Buffer, dtype: DType) -> Value:
        value = DeviceBuffer(self._pointers[buffer], dtype)[0]
        self._threads.barrier()  # The next step may reuse its memory.
        return value

    def _copy(self, copy: runtime.Copy) -> None:
        k, threads = self._k, self._threads
        word = UNSIGNED[8 * math.gcd(copy.target.size, 8)]
        source, target = (DeviceBuffer(self._pointers[buffer], word) for buffer in copy.buffers())
        count = copy.target.size // word.itemsize
        with k.loop(-(-count // threads.count)) as turn:
            place = turn * threads.count + threads.thread
            with k.when(k.value(place) < count):
                target[place] = source[place]
        threads.barrier()


class _Link(Site):
    """A site whose launches are stretches of the chain's kernel."""

    def __init__(self, site: Site, threads: Threads, pointers: Sequence[Value]) -> None:
        super().__init__(site.code, site.name, site.body, deterministic=site.deterministic)
        self._threads, self._pointers = threads, pointers

    @contextlib.contextmanager
    def launch(self, blocks: int, threads: int) -> Iterator[Frame]:
        k = self._threads.k
        # The branch also keeps the builder from sharing this step's loads with another's.
        with k.when(k.value(self._threads.thread) < threads):
            yield Frame(self, k, self._pointers, blocks, threads)
        self._threads.barrier()
