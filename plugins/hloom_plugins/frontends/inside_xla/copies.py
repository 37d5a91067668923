"""Keep what XLA computes in place from overwriting a value that is still needed.

XLA placed its copies and control dependencies for the graph as it was. In an edited computation,
a reader that can go first is ordered before the writer, and otherwise the writer gets a copy.
"""

from __future__ import annotations

import collections
import graphlib
from collections.abc import Iterable, Mapping
from typing import Any

from hloom import hlo
from hloom_plugins.frontends.inside_xla.buffers import Buffers, Operand, Value, aliases
from hloom_plugins.frontends.inside_xla.original import Original

Shared = Mapping[hlo.ShapeIndex, Value]
"""The arrays of a computation's result that lie in a parameter's buffer, with that parameter's."""


def protect_buffers(module: hlo.Module, original: Original) -> None:
    parameters = module.entry.parameters
    pairs = aliases(module.attrs.get("input_output_alias")).items()
    _protect(module.entry, {p: Value(parameters[x.position], x.path) for p, x in pairs}, original)


def _protect(computation: hlo.Computation, shared: Shared, original: Original) -> None:
    for inst in list(computation.instructions):
        if inst.opcode == "while":
            condition, body = inst.attr("condition"), inst.attr("body")
            if not original.is_intact(condition):
                _protect(condition, {}, original)
            paths = (path for path, leaf in inst.shape.leaves() if leaf.is_array)
            state = {path: Value(body.parameters[0], path) for path in paths}
            # XLA lets a body borrow where it knows what the caller passes.
            if not original.is_intact(body) or _borrowed_results(body, state):
                _protect(body, state, original)
        elif inst.opcode == "call":
            # A callee may overwrite only what it returns, and a copy can put an end to that.
            callee, allowed = inst.attr("to_apply"), None
            while allowed != (allowed := Buffers(callee).results_in_parameters()):
                _protect(callee, allowed, original)
        elif inst.opcode == "conditional":
            for branch in inst.called_computations:
                _protect(branch, {}, original)  # It then shares no buffer with its caller.
    _copy_what_is_overwritten(computation, shared)
    computation.root = _copied(computation.root, _borrowed_results(computation, shared))
    _keep_parameters_until_read(computation, shared)


def _copy_what_is_overwritten(computation: hlo.Computation, shared: Shared) -> None:
    buffers = Buffers(computation)
    order = _Order(computation, (value.inst for value in buffers.overwrites))
    results, writable = set(buffers.results.values()), set(shared.values())
    wanted: dict[tuple[hlo.Instruction, int], set[hlo.ShapeIndex]] = collections.defaultdict(set)
    for (writer, _), operand in buffers.overwrites.items():
        old = buffers.value_of(writer, operand)
        others = [x for x in buffers.readers[old] if x is not writer]
        if (
            (_is_given(old) and old not in writable)
            or old in results
            or len(buffers.readers[old]) > len(others) + 1
            or not order.put_before(others, writer)
        ):
            wanted[writer, operand.position].add(operand.path)
    for (writer, position), paths in wanted.items():
        writer.set_operand(position, _copied(writer.operands[position], paths))


def _borrowed_results(computation: hlo.Computation, shared: Shared) -> set[hlo.ShapeIndex]:
    """The results that lie in the buffer of another result, a constant or the wrong parameter."""
    buffers = Buffers(computation)
    borrowed, taken = set(), set()
    for path, value in buffers.results.items():
        first = buffers.first[value]
        if first != shared.get(path) and (_is_given(first) or first in taken):
            borrowed.add(path)
        taken.add(first)
    return borrowed


def _keep_parameters_until_read(computation: hlo.Computation, shared: Shared) -> None:
    buffers = Buffers(computation)
    readers: dict[Value, list[hlo.Instruction]] = collections.defaultdict(list)
    for value, first in buffers.first.items():
        readers[first] += buffers.readers[value]
    firsts = {path: buffers.first[buffers.results[path]] for path in shared}
    writers = {path: first for path, first in firsts.items() if first != shared[path]}
    order = _Order(computation, (first.inst for first in writers.values()))
    late = set()
    for path, new in writers.items():
        old = shared[path]
        others = [x for x in readers[old] if x is not new.inst]
        is_safe = new.inst not in readers[old] or _reads_in_step(new.inst, old, buffers)
        if not (is_safe and order.put_before(others, new.inst)):
            late.add(path)
    copies: dict[hlo.ShapeIndex, hlo.Instruction] = {}
    computation.root = _copied(computation.root, late, copies)
    for path, copy in copies.items():
        for reader in readers[shared[path]]:
            copy.run_after(reader)


def _is_given(value: Value) -> bool:
    return value.inst.opcode in ("parameter", "constant")


def _reads_in_step(writer: hlo.Instruction, old: Value, buffers: Buffers) -> bool:
    """Whether each element of `old`'s buffer is read only for the one that takes its place."""
    if writer.opcode != "fusion" or writer.attr("kind") != "kLoop" or writer.shape.is_tuple:
        return False
    body: hlo.Computation = writer.attr("calls")
    starts = [
        parameter
        for position, parameter in enumerate(body.parameters)
        for path in buffers.holds[writer.operands[position]]
        if buffers.first[buffers.value_of(writer, Operand(position, path))] == old
    ]
    return all(x.shape == writer.shape for x in starts) and all(
        x.is_elementwise or x in starts for x in hlo.post_order(starts, lambda x: x.users)
    )


def _copied(
    value: hlo.Instruction,
    paths: set[hlo.ShapeIndex],
    copies: dict[hlo.ShapeIndex, hlo.Instruction] | None = None,
) -> hlo.Instruction:
    def mask(shape: hlo.Shape, path: hlo.ShapeIndex) -> Any:
        parts = [mask(part, (*path, i)) for i, part in enumerate(shape.elements)]
        return parts if any(parts) else path in paths

    return hlo.deep_copy(value, mask(value.shape, ()), copies)


class _Order:
    """One order in which a computation can run, with some writers as late as they can be."""

    def __init__(self, computation: hlo.Computation, writers: Iterable[hlo.Instruction]) -> None:
        late = set(writers)
        sorter = graphlib.TopologicalSorter({x: x.predecessors for x in computation.post_order()})
        sorter.prepare()
        ready: collections.deque[hlo.Instruction] = collections.deque()
        self._places: dict[hlo.Instruction, int] = {}
        while sorter.is_active():
            for inst in sorter.get_ready():
                (ready.append if inst in late else ready.appendleft)(inst)
            self._places[inst := ready.popleft()] = len(self._places)
            sorter.done(inst)

    def put_before(self, readers: list[hlo.Instruction], writer: hlo.Instruction) -> bool:
        """Make the writer wait for the readers, if this order allows it."""
        if any(self._places[x] > self._places[writer] for x in readers):
            return False
        start = min((self._places[x] for x in readers), default=len(self._places))
        waited_for = set(
            hlo.post_order([writer], lambda x: x.predecessors if self._places[x] > start else ())
        )
        for reader in readers:
            if reader not in waited_for:
                writer.run_after(reader)
        return True
