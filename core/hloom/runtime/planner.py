"""Turn a module into steps over buffers, with as few copies as its values' lifetimes allow.

Every value first gets a buffer of its own, and loops and in-place updates get explicit copies.
That is plainly right. The `Merger` then drops each copy whose two buffers can be one.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from hloom import hlo
from hloom.errors import UnsupportedError
from hloom.runtime.arena import lay_out
from hloom.runtime.merging import Merger
from hloom.runtime.schedule import schedule
from hloom.runtime.steps import Branch, Buffer, Copy, Loop, Needs, Prepare, Run, Step
from hloom.runtime.values import to_memory_order

Describe = Callable[[hlo.Instruction, list[bool]], Needs | None]
"""Asks a back end for an instruction's kernel, telling it which operands are *fixed*: constants,
and what the enclosing loop never changes.

The answer None means: run the computation that the instruction calls.
"""

_WORTH_SWAPPING = 1024  # Bytes.


@attrs.frozen
class Plan:
    """A program's schedule and buffer assignment."""

    steps: list[Step]
    schedule: dict[hlo.Computation, list[hlo.Instruction]]
    buffers: list[Buffer]
    arena_size: int


def plan(
    module: hlo.Module, describe: Describe, donations: Mapping[int, int] | None = None
) -> Plan:
    """`donations` names the results that the caller will pass at a parameter's address."""
    signature = module.entry_layout or module.entry.signature
    planner = _Planner(describe)
    parameters = [_fresh(shape) for shape in signature.parameters]
    results = _fresh(signature.result)
    flat = [value for parameter in parameters for value in parameter]
    for kind, values in (("parameter", flat), ("result", results)):
        for number, value in enumerate(v for v in values if v.shape.is_array):
            value.buffer.kind, value.buffer.number = kind, number  # type: ignore[assignment]
    block, targets = _Block(), list(results)
    donors = [value.buffer for value in flat if value.shape.is_array]
    for i, value in enumerate(results):
        if donations and value.shape.is_array and value.buffer.number in donations:
            targets[i] = _Array(donors[donations[value.buffer.number]], value.shape)
            block.own.add(targets[i].buffer)
    planner.deliver(block, planner.inline(block, module.entry, parameters), targets)
    steps = planner.merger.resolved(block.steps)
    used = (buffer for step in steps for buffer in step.buffers())
    buffers = list(dict.fromkeys([*(v.buffer for v in flat + results if v.shape.is_array), *used]))
    for number, constant in enumerate(b for b in buffers if b.kind == "constant"):
        constant.number = number
    return Plan(steps, planner.schedule, buffers, lay_out(steps))


@attrs.frozen
class _Array:
    """One leaf of a value: where it is, and how it lies there."""

    buffer: Buffer
    shape: hlo.Shape


_Value = list[_Array]


@attrs.define
class _Block:
    """A straight run of steps."""

    steps: list[Step] = attrs.Factory(list)
    own: set[Buffer] = attrs.Factory(set)
    """The buffers whose values nothing outside this block can see afterwards."""
    outer: _Block | None = None
    invariants: set[Buffer] = attrs.Factory(set)
    """For a loop's body: what is the same in every round, and already so in `outer`."""

    def outside_loops_that_keep(self, buffer: Buffer) -> _Block:
        block = self
        while block.outer and buffer in block.invariants:
            block = block.outer
        return block

    def fresh(self, shape: hlo.Shape) -> _Value:
        value = _fresh(shape)
        self.own.update(array.buffer for array in value)
        return value


def _fresh(shape: hlo.Shape) -> _Value:
    return [_Array(Buffer(leaf.byte_size), leaf) for _, leaf in shape.leaves()]


class _Planner:
    def __init__(self, describe: Describe) -> None:
        self._describe = describe
        self.merger = Merger()
        self.schedule: dict[hlo.Computation, list[hlo.Instruction]] = {}

    def inline(
        self, block: _Block, computation: hlo.Computation, arguments: Sequence[_Value]
    ) -> _Value:
        """Add a computation's steps to a block, and return its result."""
        if computation not in self.schedule:
            self.schedule[computation] = schedule(computation)
        values: dict[hlo.Instruction, _Value] = {}
        for inst in self.schedule[computation]:
            if inst.opcode == "parameter":
                value = arguments[inst.attr("number")]
            else:
                value = self._lower(block, inst, [values[x] for x in inst.operands])
            values[inst] = self._laid_out(block, value, inst.shape)
            for (index, _), array in zip(inst.shape.leaves(), values[inst], strict=True):
                self.merger.find(array.buffer).values.append((inst, index))
        return values[computation.root]

    def _lower(self, block: _Block, inst: hlo.Instruction, operands: list[_Value]) -> _Value:
        match inst.opcode:
            case "tuple" | "opt-barrier":
                return [array for operand in operands for array in operand]
            case "get-tuple-element":
                return operands[0][_leaf_span(inst.operands[0].shape, inst.attr("index"))]
            case "copy" | "add-dependency":
                return operands[0]
            case "after-all":
                return block.fresh(inst.shape)
            case "constant":
                return _constant(inst)
            case "while":
                return self._loop(block, inst, operands[0])
            case "conditional":
                return self._branch(block, inst, operands)
            case "bitcast":
                return [_Array(operands[0][0].buffer, inst.shape)]
            case "bitcast-convert" if inst.dtype.bits != inst.operands[0].dtype.bits:
                return self._reinterpreted(block, operands[0], inst.shape)
            case "reshape" if inst.shape.is_row_major and inst.operands[0].shape.is_row_major:
                return [_Array(operands[0][0].buffer, inst.shape)]
        return self._run(block, inst, operands)

    def _run(self, block: _Block, inst: hlo.Instruction, operands: Sequence[_Value]) -> _Value:
        results = block.fresh(inst.shape)
        if not inst.shape.size and not inst.has_side_effects:
            return results
        inputs = [array for operand in operands for array in operand]
        homes = [block.outside_loops_that_keep(array.buffer) for array in inputs]
        are_constant = [array.buffer.kind == "constant" for array in inputs]
        fixed = [
            home is not block or known for home, known in zip(homes, are_constant, strict=True)
        ]
        needs = self._describe(inst, fixed)
        if needs is None:
            return self.inline(block, inst.called_computations[0], operands)
        for result, updated in zip(results, needs.updates, strict=False):
            (current,) = self._laid_out(block, [inputs[updated]], result.shape)
            block.steps.append(Copy(current.buffer, result.buffer))
            inputs[updated] = result
        run = Run(inst, _buffers(inputs), _buffers(results), Buffer(needs.scratch), needs)
        if needs.prepared:
            source = needs.prepared_from
            run.prepared = Buffer(
                needs.prepared, "constant" if are_constant[source] else "temporary"
            )
            if not are_constant[source]:
                homes[source].steps.append(Prepare(run, run.operands[source], run.prepared))
        block.steps.append(run)
        return results

    def _reinterpreted(self, block: _Block, value: _Value, shape: hlo.Shape) -> _Value:
        """Read wide elements as a last dimension of narrow ones, or the other way round."""
        (array,) = value
        if min(shape.dtype.bits, array.shape.dtype.bits) < 8:
            raise UnsupportedError("a pass must first expand each bitcast-convert of packed bits")
        if shape.rank > array.shape.rank:
            return [_Array(array.buffer, _split(array.shape, shape.dtype))]
        (array,) = self._laid_out(block, value, _split(shape, array.shape.dtype))
        return [_Array(array.buffer, shape)]

    def _laid_out(self, block: _Block, value: _Value, shape: hlo.Shape) -> _Value:
        """The same value in the layout that `shape` asks for."""
        arrays = []
        for array, (_, wanted) in zip(value, shape.leaves(), strict=True):
            if array.shape is wanted or _memory_order(array.shape) == _memory_order(wanted):
                arrays.append(_Array(array.buffer, wanted))
            elif wanted.dtype.is_complex:
                parts = self._reinterpreted(block, [array], _split(wanted, wanted.dtype.real))
                arrays += self._reinterpreted(block, parts, wanted)
            else:
                copy = hlo.make("copy", hlo.parameter(0, array.shape), shape=wanted)
                arrays += self._run(block, copy, [[array]])
        return arrays

    def _loop(self, block: _Block, inst: hlo.Instruction, initial: _Value) -> _Value:
        initial, state = self._laid_out(block, initial, inst.shape), block.fresh(inst.shape)
        for i in _invariant_leaves(inst.attr("body")):
            state[i] = initial[i]
        changing = [i for i, array in enumerate(state) if array is not initial[i]]
        block.steps += [Copy(initial[i].buffer, state[i].buffer) for i in changing]

        condition = _Block()
        predicate = _fresh(hlo.Shape.array(hlo.DType.PRED))
        self.deliver(condition, self.inline(condition, inst.attr("condition"), [state]), predicate)
        own = {state[i].buffer for i in changing}
        body = _Block(own=set(own), outer=block, invariants=set(_buffers(state)) - own)
        following = self.inline(body, inst.attr("body"), [state])
        self.deliver(body, [following[i] for i in changing], [state[i] for i in changing])
        sources = collections.Counter(x.source for x in body.steps if isinstance(x, Copy))
        for copy in itertools.takewhile(lambda x: isinstance(x, Copy), reversed(body.steps)):
            assert isinstance(copy, Copy)
            is_spent = copy.source in body.own - own and sources[copy.source] == 1
            copy.may_swap = is_spent and copy.target in own and copy.target.size >= _WORTH_SWAPPING
        block.steps.append(Loop(condition.steps, predicate[0].buffer, body.steps, inst))
        return state

    def _branch(self, block: _Block, inst: hlo.Instruction, operands: list[_Value]) -> _Value:
        ((selector,), *arguments), results = operands, block.fresh(inst.shape)
        branches = []
        for computation, argument in zip(inst.called_computations, arguments, strict=True):
            branch = _Block()
            self.deliver(branch, self.inline(branch, computation, [argument]), results)
            branches.append(branch.steps)
        block.steps.append(Branch(selector.buffer, selector.shape.dtype, branches))
        return results

    def deliver(self, block: _Block, value: _Value, targets: _Value) -> None:
        """End a block by putting `value` in `targets`, all at once, and drop needless copies."""
        value = self._laid_out(block, value, hlo.Shape.tuple_of(t.shape for t in targets))
        moves = list(zip(_buffers(value), _buffers(targets), strict=True))
        block.steps += self.merger.end_block(block.steps, block.own, moves)


def _invariant_leaves(body: hlo.Computation) -> Iterable[int]:
    """The leaves of a loop's state that its body hands back untouched."""
    root, (state,) = body.root, body.parameters
    for i, part in enumerate(root.operands if root.opcode == "tuple" else ()):
        is_of_state = part.opcode == "get-tuple-element" and part.operands[0] is state
        if is_of_state and part.attr("index") == i:
            span = _leaf_span(root.shape, i)
            yield from range(span.start, span.stop)


def _leaf_span(shape: hlo.Shape, element: int) -> slice:
    starts = _leaf_starts(shape)
    return slice(starts[element], starts[element + 1])


@functools.lru_cache(maxsize=256)
def _leaf_starts(shape: hlo.Shape) -> list[int]:
    return [0, *itertools.accumulate(len(list(part.leaves())) for part in shape.elements)]


def _constant(inst: hlo.Instruction) -> _Value:
    value, literal = _fresh(inst.shape), hlo.literal_of(inst)
    for (index, _), array in zip(inst.shape.leaves(), value, strict=True):
        array.buffer.kind = "constant"
        contents = functools.reduce(operator.getitem, index, literal)
        array.buffer.contents = to_memory_order(contents, array.shape)
    return value


def _split(shape: hlo.Shape, narrow: hlo.DType) -> hlo.Shape:
    """The same memory, with each element as a last dimension of narrower ones."""
    dims = (*shape.dims, shape.dtype.bits // narrow.bits)
    return hlo.Shape.array(narrow, dims, (shape.rank, *shape.layout))


def _memory_order(shape: hlo.Shape) -> list[int]:
    return [d for d in shape.layout if shape.dims[d] != 1]


def _buffers(value: _Value) -> list[Buffer]:
    return [array.buffer for array in value]
