"""Run a plan's steps. Each stretch that needs no decision from the host replays as one graph."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hloom import hlo, runtime
from hloom_plugins.backends.gpu.chains import Chain, Step
from hloom_plugins.backends.gpu.device import Device, Graph, Launch, Operation, Routine, Work
from hloom_plugins.backends.gpu.passes.trip_counts import known_trip_count

Passed = bytes
"""The addresses of a call's parameters and results, as 64-bit words."""
Part = Callable[[Passed], None]
Call = tuple[Operation, list[int]]
"""An operation, and the places of its buffers in the table of addresses."""

_LONGEST_GRAPH = 20_000  # Operations. A loop that would be longer unrolled is replayed in rounds.
_GRAPHS_KEPT = 16  # For each stretch.


class Player:
    """`places` numbers the buffers: first those passed, then those at `fixed` addresses."""

    def __init__(
        self,
        device: Device,
        steps: Sequence[Step],
        places: Mapping[runtime.Buffer, int],
        fixed: Sequence[int],
        launcher: Callable[[Launch], Operation],
    ) -> None:
        self._device, self._places, self._launcher = device, places, functools.cache(launcher)
        self._table = functools.partial(_table, fixed)
        self.play = self._sequence(self._items(steps))

    def graph_for(self, passed: Passed) -> Graph | None:
        """The graph that is the whole program on these addresses, if there is one."""
        return self.play.graphs.get(passed) if isinstance(self.play, _Stretch) else None

    def _items(self, steps: Sequence[Step]) -> list[Call | Part]:
        items: list[Call | Part] = []
        for step in steps:
            match step:
                case Chain():
                    items.append(self._call(self._launcher(step.launch), step.buffers))
                case runtime.Run():
                    items += self._calls(step)
                case runtime.Copy():
                    items.append(self._call(self._device.copier(step.target.size), step.buffers()))
                case runtime.Loop():
                    items += self._loop(step)
                case runtime.Branch():
                    items.append(self._branch(step))
        return items

    def _call(self, operation: Operation, buffers: Sequence[runtime.Buffer]) -> Call:
        return operation, [self._places[buffer] for buffer in buffers]

    def _calls(self, run: runtime.Run) -> list[Call]:
        kernel = run.needs.kernel
        if not isinstance(kernel, Routine):
            return [self._call(self._launcher(launch), run.buffers()) for launch in kernel.launches]
        result, *own_scratch = run.results
        scratch = max([run.scratch, *own_scratch], key=lambda buffer: buffer.size)
        return [self._call(kernel.run, [*run.operands, result, scratch])]

    def _loop(self, loop: runtime.Loop) -> list[Call | Part]:
        items, count = self._items(loop.body), known_trip_count(loop.inst)
        if count is None:
            condition = self._items(loop.condition)
            first, rest = self._sequence(condition), self._sequence(items + condition)
            holds = self._reader(loop.predicate, hlo.DType.PRED)

            def while_it_holds(passed: Passed) -> None:
                first(passed)
                while holds(passed):
                    rest(passed)

            return [while_it_holds]
        unrolled = max(_LONGEST_GRAPH // max(len(items), 1), 1)
        if count <= unrolled:
            return items * count
        rounds, left = divmod(count, unrolled)
        body = self._sequence(items * unrolled)

        def in_rounds(passed: Passed) -> None:
            for _ in range(rounds):
                body(passed)

        return [in_rounds, *items * left]

    def _branch(self, step: runtime.Branch) -> Part:
        branches = [self._sequence(self._items(branch)) for branch in step.branches]
        select, is_predicate = self._reader(step.selector, step.dtype), step.dtype is hlo.DType.PRED

        def branch(passed: Passed) -> None:
            chosen = 1 - select(passed) if is_predicate else select(passed)
            branches[chosen if 0 <= chosen < len(branches) else -1](passed)

        return branch

    def _reader(self, buffer: runtime.Buffer, dtype: hlo.DType) -> Callable[[Passed], int]:
        device, table, place = self._device, self._table, self._places[buffer]

        def read(passed: Passed) -> int:
            device.download(table(passed)[place], value := np.empty(1, dtype.numpy))
            return int(value[0])

        return read

    def _sequence(self, items: list[Call | Part]) -> Part:
        parts: list[Part] = []
        for item in items:
            if not isinstance(item, tuple):
                parts.append(item)
                continue
            if not parts or not isinstance(parts[-1], _Stretch):
                parts.append(stretch := _Stretch(self._device, self._table))
            stretch.calls.append(item)

        def in_turn(passed: Passed) -> None:
            for part in parts:
                part(passed)

        return parts[0] if len(parts) == 1 else in_turn


class _Stretch:
    """A graph freezes its addresses, so it is recorded once a set of them comes a second time."""

    def __init__(self, device: Device, table: Callable[[Passed], list[int]]) -> None:
        self._device, self._table = device, table
        self.graphs: collections.OrderedDict[Passed, Graph | None] = collections.OrderedDict()
        self.calls: list[Call] = []

    def __call__(self, passed: Passed) -> None:
        graphs = self.graphs
        if passed not in graphs:
            self._device.perform(self._work(passed))
            graphs[passed] = None
            if len(graphs) > _GRAPHS_KEPT:
                graphs.popitem(last=False)
            return
        graphs.move_to_end(passed)
        graph = graphs[passed] = graphs[passed] or self._device.record(self._work(passed))
        graph.replay()

    def _work(self, passed: Passed) -> Work:
        table, calls = self._table(passed), self.calls

        def work() -> None:
            for operation, places in calls:
                operation([table[place] for place in places])

        return work


def _table(fixed: Sequence[int], passed: Passed) -> list[int]:
    return [*memoryview(passed).cast("Q"), *fixed]
