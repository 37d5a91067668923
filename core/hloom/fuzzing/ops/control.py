"""Tuples, and ops that call a computation on whole arrays."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.fuzzing.graph import Graph, op
from hloom.hlo import DType, Instruction, Shape

_DEEPEST = 2


def _state(g: Graph, x: Instruction) -> Instruction:
    """A counter and a few values, some of which can take each other's place."""
    values = [x, g.like(x.shape.dims, x.dtype), g.rng.choice(g.values)][: g.rng.randint(1, 3)]
    counter = hlo.constant(0, DType.S32)
    if g.chance(0.7):  # So that passes cannot count the rounds.
        counter = hlo.and_(g.indices([], 4, DType.S32), hlo.full_like(counter, 1))
    return hlo.tuple(counter, *map(g.tame, values))


def _parts(state: Instruction) -> list[Instruction]:
    return [hlo.get_tuple_element(state, i) for i in range(len(state.shape.elements))]


def _step(g: Graph, shape: Shape) -> hlo.Computation:
    """A computation from a state to the next."""
    state = hlo.parameter(0, g.laid_out(shape))
    counter, *parts = _parts(state)
    inner = Graph(g.rng, g.style, [counter, *parts], g.depth + 1)
    inner.grow(g.rng.randint(0, 6))
    following = [inner.tame(_successor(inner, x)) for x in parts]
    root = hlo.tuple(hlo.add(counter, hlo.full_like(counter, 1)), *following)
    return inner.computation("step", root, [state])


def _successor(g: Graph, x: Instruction) -> Instruction:
    """A value of the same shape as `x`, which if need be holds a part of the latest value."""
    alike, last = [y for y in g.values if y.shape.is_compatible(x.shape)], g.values[-1]
    if g.chance(0.6) or last.dtype is not x.dtype or not x.shape.size or not last.shape.size:
        return g.rng.choice([*alike, alike[-1]])
    flat, missing = hlo.reshape(last, [last.shape.size]), x.shape.size - last.shape.size
    return hlo.reshape(hlo.pad(flat, hlo.constant(1, x.dtype), [(0, missing)]), x.shape.dims)


def _finish(g: Graph, state: Instruction) -> Instruction:
    _, first, *others = _parts(state)
    g.values += [x for x in others if g.chance(0.6)]
    return first


def _loop(g: Graph, state: Instruction, steps: Sequence[hlo.Computation]) -> Instruction:
    tested = hlo.parameter(0, g.laid_out(state.shape))
    limit = hlo.constant(g.rng.randint(0, 4), DType.S32)
    condition = hlo.Computation("more", hlo.compare(_parts(tested)[0], limit, "LT"))
    return hlo.make("while", state, condition=condition, body=steps[0])


def _branch(g: Graph, state: Instruction, steps: Sequence[hlo.Computation]) -> Instruction:
    selector = g.indices([], len(steps), DType.S32)
    if len(steps) == 2 and g.chance(0.5):
        selector = hlo.compare(selector, hlo.zeros_like(selector), "GT")
    return hlo.make("conditional", selector, *[state] * len(steps), branch_computations=steps)


def _call(g: Graph, state: Instruction, steps: Sequence[hlo.Computation]) -> Instruction:
    return hlo.call(steps[-1], state)


@op(2)
def control_flow(g: Graph, x: Instruction) -> Instruction | None:
    """Loops, branches and calls, which may share their computations."""
    if g.depth >= _DEEPEST:
        return None
    state = _state(g, x)
    kinds = g.rng.choices([_loop, _loop, _branch, _call], k=g.rng.choice([1, 1, 2]))
    count = g.rng.randint(1, 3) if _branch in kinds else 1
    steps = [_step(g, state.shape) for _ in range(count)]
    for kind in kinds:
        state = kind(g, state, steps)
    return _finish(g, state)


@op(0.5)
def barrier(g: Graph, x: Instruction) -> Instruction:
    state = _state(g, x)
    return _finish(g, hlo.make("opt-barrier", state) if g.chance(0.7) else state)


@op(0.5, portable=False)
def fusion(g: Graph, x: Instruction) -> Instruction | None:
    """A fusion of any ops at all, whether or not one kernel could hold them."""
    if g.depth >= _DEEPEST:
        return None
    operands = [g.tame(x), g.tame(g.like(x.shape.dims, x.dtype))]
    parameters = [hlo.parameter(number, y.shape) for number, y in enumerate(operands)]
    inner = Graph(g.rng, g.style, parameters, _DEEPEST)
    *others, last = inner.grow(g.rng.randint(1, 5))
    root = inner.tame(last)
    if g.chance(0.5):
        root = hlo.tuple(hlo.constant(0, DType.S32), root, inner.tame(g.rng.choice(others)))
    body = hlo.Computation("fused", root, parameters)
    fused = hlo.make("fusion", *operands, shape=root.shape, kind="kLoop", calls=body)
    return _finish(g, fused) if root.shape.is_tuple else fused
