"""HLO ops as functions from a position to a value. Fusing ops is composing these functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import elementwise, indexing, reducers
from hloom.codegen.accesses import Accesses, Counter
from hloom.codegen.index import Index, Lane, Position, flatten
from hloom.codegen.index import lanes as all_lanes
from hloom.codegen.indexing import Bound, Read
from hloom.codegen.kernel import INDEX, Kernel, Scope
from hloom.codegen.loops import Nest, vector_width
from hloom.codegen.memory import Buffer, register_type
from hloom.codegen.reducers import Reducer, Values
from hloom.codegen.values import Value, concatenate

_ACCUMULATORS = 4  # Independent vectors that hide the latency of a reduction's operation.
_LONGEST_UNROLLED = 9
_TINY_WORK = 2000


class Request(NamedTuple):
    """An element to compute. Where `guard` is false, the position may be out of bounds."""

    inst: hlo.Instruction
    position: Position
    guard: Value | None = None


class Sweep(NamedTuple):
    """The part of a reduction that one thread does."""

    lanes: int
    """How many lanes its partial results have."""
    steps: Iterable[tuple[Position, Value | None]]
    """Emits loops, yielding the counters and whether that step counts. None always does."""
    merge: Callable[[Reducer, Values], Values] = lambda reducer, totals: totals
    """Combines this thread's results with those of the others."""


# An element function yields the elements that it needs and is sent their values, so that a deep
# fusion does not need a deep Python stack.
Steps = Generator[Request, Values, Values]


class Elements:
    """Emits elements of the instructions in one fusion.

    `inputs` holds its parameters. Each element of an instruction in `outputs` is stored as it is
    computed. `lanes` is the vector width for the loops that reductions and stages need.
    """

    def __init__(
        self,
        k: Kernel,
        accesses: Accesses,
        inputs: Mapping[hlo.Instruction, Buffer],
        outputs: Mapping[hlo.Instruction, Sequence[Buffer]],
        lanes: int,
    ) -> None:
        self._kernel, self._accesses, self._lanes = k, accesses, lanes
        self._inputs, self._outputs = inputs, outputs
        self._known: dict[Request, tuple[Values, Scope]] = {}
        self._stages: dict[tuple[hlo.Instruction, Position], tuple[Buffer, Scope]] = {}
        self.given: dict[hlo.Instruction, Value] = {}
        """Values that the caller has computed itself, to be used at whatever position."""

    def at(self, inst: hlo.Instruction, position: Position) -> Value:
        return self._run(self._element(Request(inst, position)))[0]

    def read(self, read: Read, fill: float = 0) -> Value:
        """The element that `read` names, or `fill` where its bounds fail."""
        otherwise = self._kernel.constant(fill, register_type(read.operand.dtype))
        return self._run(self._read(read, None, otherwise))[0]

    def starts(self, reads: Sequence[Read], extents: Sequence[int]) -> Position:
        """Load dynamic start indices, each clamped to its extent."""
        values = [self.at(read.operand, read.position) for read in reads]
        return self._clamped(values, extents)

    def sweep(self, request: Request) -> Sweep:
        """Plan a reduction. Here one thread does all of it, and a subclass may share it out."""
        nest, lanes = self._reduction_nest(request.inst, _lanes(request.position))
        return Sweep(lanes, ((counters, None) for counters in nest.positions(self._kernel)))

    def _run(self, steps: Steps) -> Values:
        stack = [steps]
        answer: Values | None = None
        while stack:
            try:
                request = next(stack[-1]) if answer is None else stack[-1].send(answer)
                stack.append(self._element(request))
                answer = None
            except StopIteration as stop:
                stack.pop()
                answer = stop.value
        assert answer is not None
        return answer

    def _element(self, request: Request) -> Steps:
        k, (inst, position, guard) = self._kernel, request
        if inst in self.given:
            self._store(request, [self.given[inst]])
            return [self.given[inst]]
        if guard is not None:
            dims = indexing.result_dims(inst)
            if all(Bound(*pair).always_holds for pair in zip(position, dims, strict=True)):
                guard = None
            elif _lanes(position) == 1:
                guard = guard.any()
            request = Request(inst, position, guard)
        if request in self._known and k.sees(self._known[request][1]):
            return self._known[request][0]
        stage = self._accesses.stages.get(inst)
        staged = stage and guard is None and _lanes(indexing.without(position, stage.free)) == 1
        values = yield from (self._staged(request) if staged else self._compute(request))
        self._known[request] = values, k.earliest(*values, *position, guard)
        return values

    def _store(self, request: Request, values: Values) -> None:
        k, (inst, position, guard) = self._kernel, request
        if guard is None and inst in self._outputs:
            shapes = [shape for _, shape in inst.shape.leaves()]
            with k.within(k.earliest(*values, *position)):
                for buffer, shape, value in zip(self._outputs[inst], shapes, values, strict=True):
                    buffer[indexing.memory_offset(shape, position)] = value

    def _compute(self, request: Request) -> Steps:
        k, (inst, position, guard) = self._kernel, request
        values: Values
        if inst in self._inputs:
            values = [self._inputs[inst].load(indexing.memory_offset(inst.shape, position), guard)]
        elif inst.opcode == "constant":
            values = [reducers.scalar(k, inst)]
        elif inst.opcode == "iota":
            values = [self._iota(position[inst.attr("iota_dimension")], inst.dtype)]
        elif inst.opcode in indexing.REDUCTIONS:
            with k.within(k.earliest(*position, guard)):
                by_lane = inst in self._accesses.lane_by_lane and guard is None
                values = yield from (self._lane_by_lane if by_lane else self._reduce)(request)
        else:
            values = yield from self._combine(request)
        self._store(request, values)
        return values

    def _iota(self, index: Index, dtype: hlo.DType) -> Value:
        k, split = self._kernel, index.split_lanes()
        counting = hlo.DType.S32 if index.high < 1 << 31 else INDEX
        if split is None:
            return elementwise.convert(k.value(index).to(counting), dtype)
        return elementwise.convert(
            k.value(split[0]).to(counting) + k.vector(split[1], counting), dtype
        )

    def _combine(self, request: Request) -> Steps:
        inst, position, guard = request
        starts: list[Value] = []
        for read in indexing.start_reads(inst, position):
            starts += yield Request(read.operand, read.position, guard)
        reads = indexing.reads(inst, position, self._clamped(starts, indexing.inner_extents(inst)))
        if indexing.is_pointwise(inst) or inst.opcode == "bitcast":
            operands: list[Value] = []
            for read in reads:
                operands += yield Request(read.operand, read.position, guard)
            return [elementwise.compute(inst, operands)]
        # All other ops pick the first of their reads that exists.
        reads = [read for read in reads if not any(b.never_holds for b in read.bounds)]
        last = next((i for i, read in enumerate(reads) if not read.bounds), len(reads) - 1)
        value = None
        for read in reversed(reads[: last + 1]):
            (value,) = yield from self._read(read, guard, value)
        return [self._kernel.constant(0, register_type(inst.dtype)) if value is None else value]

    def _read(self, read: Read, guard: Value | None, otherwise: Value | None) -> Steps:
        if otherwise is not None and any(bound.never_holds for bound in read.bounds):
            return [otherwise]
        inside = condition(self._kernel, read.bounds)
        if inside is not None:
            guard = inside if guard is None else guard & inside
        (value,) = yield Request(read.operand, read.position, guard)
        if inside is None or otherwise is None:
            return [value]
        return [self._kernel.select(inside, value, otherwise)]

    def _clamped(self, starts: Values, extents: Sequence[int]) -> Position:
        k, clamped = self._kernel, []
        for start, extent in zip(starts, extents, strict=True):
            if start.number is not None:
                clamped.append(Index(min(max(int(start.number), 0), extent - 1)))
                continue
            wide = (
                k.maximum(start.to(INDEX), 0) if start.dtype.is_signed else start.to(hlo.DType.U64)
            )
            clamped.append(k.bind(k.minimum(wide, extent - 1), 0, extent - 1))
        return tuple(clamped)

    def _staged(self, request: Request) -> Steps:
        k, (inst, position, _) = self._kernel, request
        free, counters = self._accesses.stages[inst]
        kept, extents = indexing.without(position, free), [c.extent for c in counters]
        if (inst, kept) not in self._stages or not k.sees(self._stages[inst, kept][1]):
            buffer = Buffer.on_stack(k, register_type(inst.dtype), math.prod(extents))
            nest = self._nest(counters)
            level = max(reversed(nest.levels), key=lambda x: x.extent >= self._lanes)
            level.width = vector_width(level.extent, self._lanes, 2)
            with k.within(k.earliest(*kept)):
                for row in nest.positions(k):
                    whole = indexing.place(len(position), dict(zip(free, row, strict=True)), kept)
                    (buffer[flatten(row, extents)],) = yield from self._compute(
                        Request(inst, whole)
                    )
                self._stages[inst, kept] = buffer, k.scope
        return [self._stages[inst, kept][0][flatten([position[d] for d in free], extents)]]

    def _lane_by_lane(self, request: Request) -> Steps:
        """Reduce for one lane at a time, which leaves the vectors free to run along its row."""
        k, (inst, position, _) = self._kernel, request
        varying = {var for index in position for var in index.variables if var.lanes > 1}
        if not varying or not all(isinstance(var, Lane) for var in varying):
            return (yield from self._reduce(request))
        count, types = _lanes(position), (register_type(s.dtype) for _, s in inst.shape.leaves())
        results = [Buffer.on_stack(k, dtype, count) for dtype in types]
        with k.loop(count) as lane:
            own = tuple(index.substitute(dict.fromkeys(varying, lane)) for index in position)
            values = yield from self._reduce(Request(inst, own))
            for result, value in zip(results, values, strict=True):
                result[lane] = value
        return [result[all_lanes(count)] for result in results]

    def _reduce(self, request: Request) -> Steps:
        k, (inst, position, guard) = self._kernel, request
        initial: list[Value] = []
        if inst.opcode in ("dot", "convolution"):
            reducer = Reducer(k, hlo.scalar_computation("add", inst.dtype))
            initial.append(k.constant(0, register_type(inst.dtype)))
        else:
            reducer = Reducer(k, inst.attr("to_apply"))
            for x in inst.operands[len(inst.operands) // 2 :]:
                initial += yield Request(x, ())
        lanes, steps, merge = self.sweep(request)
        identity = reducer.identity(initial)
        totals = [k.variable(x.splat(lanes)) for x in identity]
        for counters, counts in steps:
            reads, width = indexing.reads(inst, position, counters), _lanes(position + counters)
            so_far: Values = [total.value for total in totals]
            if inst.opcode in ("dot", "convolution"):
                so_far = yield from self._multiply_add(reads, guard, reducer, so_far[0], width)
            else:
                values: list[Value] = []
                for read, otherwise in zip(reads, identity, strict=False):
                    values += yield from self._read(read, guard, otherwise)
                so_far = reducer.absorb(so_far, *_padded(values, width, identity, lanes))
            for total, value in zip(totals, so_far, strict=True):
                total.value = value if counts is None else k.select(counts, value, total.value)
        results: Values = [total.value for total in totals]
        results = results if _lanes(position) > 1 else reducer.across_lanes(results)
        return reducer.finish(initial, merge(reducer, results))

    def _multiply_add(
        self, reads: Sequence[Read], guard: Value | None, reducer: Reducer, total: Value, lanes: int
    ) -> Steps:
        k, factors = self._kernel, []
        for read in reads:
            (value,) = yield from self._read(
                read, guard, k.constant(0, register_type(read.operand.dtype))
            )
            factors.append(elementwise.convert(value, total.dtype))
        if total.dtype.is_float and lanes == total.lanes:
            return [k.fma(factors[0], factors[1], total)]
        product, zero = elementwise.apply("multiply", *factors), k.constant(-0.0, total.dtype)
        return reducer.absorb([total], *_padded([product], lanes, [zero], total.lanes))

    def _reduction_nest(self, inst: hlo.Instruction, outer_lanes: int) -> tuple[Nest, int]:
        """Plan a reduction's loops, and say how many lanes its partial results have."""
        nest = self._nest(self._accesses.inner[inst])
        nest.levels.sort(
            key=lambda x: -max((abs(x.stride(i) or 0) for i in self._loads), default=0)
        )
        count = math.prod(level.extent for level in nest.levels)
        if outer_lanes > 1 or count < 4:
            for level in nest.levels:
                level.unrolled = count <= _LONGEST_UNROLLED and self._may_unroll
            return nest, outer_lanes
        level = max(
            reversed(nest.levels),
            key=lambda x: (min(x.extent, self._lanes), sum(x.stride(i) == 1 for i in self._loads)),
        )
        vectors = min(max(level.extent // (2 * self._lanes), 1), _ACCUMULATORS)
        level.width = min(_power_of_two(level.extent), self._lanes << vectors.bit_length() - 1)
        level.unrolled = count <= 4 * level.width and self._may_unroll
        return nest, level.width

    @functools.cached_property
    def _may_unroll(self) -> bool:
        """Unrolled reductions multiply the code of those nested in them."""
        return len(self._accesses.inner) <= 2 or self._accesses.work() <= _TINY_WORK

    def _nest(self, counters: Sequence[Counter]) -> Nest:
        return Nest.merging(counters, self._simple_indices)

    @functools.cached_property
    def _loads(self) -> list[Index]:
        return list(self._accesses.loads())

    @functools.cached_property
    def _simple_indices(self) -> list[Index]:
        return [*self._loads, *self._accesses.landmarks()]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _padded(values: Values, lanes: int, identity: Values, most: int) -> tuple[Values, int]:
    """Fill a short last vector up to a width that the machine has."""
    width = min(_power_of_two(lanes), most)
    if width == lanes:
        return values, lanes
    pairs = zip(values, identity, strict=True)
    return [concatenate([x.splat(lanes), fill.splat(width - lanes)]) for x, fill in pairs], width


def _lanes(position: Position) -> int:
    return max((index.lanes for index in position), default=1)


def condition(k: Kernel, bounds: Iterable[Bound]) -> Value | None:
    """Whether all the bounds hold, or None if they always do."""
    tests = []
    for index, limit in (bound for bound in bounds if not bound.always_holds):
        narrow = index.lanes > 1 and max(-index.low, index.high, limit) < 1 << 31
        tests.append(k.value(index).to(hlo.DType.U32 if narrow else hlo.DType.U64) < limit)
    return functools.reduce(Value.__and__, tests) if tests else None
