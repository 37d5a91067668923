"""Ops that move elements, to places known when compiling or only when running."""

from __future__ import annotations

from hloom import hlo
from hloom.fuzzing.graph import Graph, op
from hloom.hlo import DType, Instruction, Shape

_INDEX_TYPES = [DType.S32, DType.S32, DType.S32, DType.S64, DType.U32, DType.U8]


@op()
def broadcast(g: Graph, x: Instruction) -> Instruction:
    axis, dims = g.rng.randint(0, x.shape.rank), list(x.shape.dims)
    dims.insert(axis, g.size(64))
    return hlo.broadcast(x, dims, [d for d in range(len(dims)) if d != axis])


def _regrouped(g: Graph, x: Instruction) -> list[int]:
    dims: list[int] = []
    left = x.shape.size
    while len(dims) < 3 and g.chance(0.7):
        dims.append(g.rng.choice([n for n in g.style.sizes if n and left % n == 0]))
        left //= dims[-1]
    return g.rng.sample([*dims, left], len(dims) + 1)


@op(2)
def reshape(g: Graph, x: Instruction) -> Instruction:
    return hlo.reshape(x, _regrouped(g, x))


@op(0.5, portable=False)
def bitcast(g: Graph, x: Instruction) -> Instruction:
    return hlo.bitcast(x, Shape.array(x.dtype, _regrouped(g, x)))


@op(2)
def transpose(g: Graph, x: Instruction) -> Instruction:
    return hlo.transpose(x, g.order(x.shape.rank))


@op()
def reverse(g: Graph, x: Instruction) -> Instruction:
    return hlo.reverse(x, g.subset(x.shape.rank))


@op(least_rank=1)
def slice_(g: Graph, x: Instruction) -> Instruction:
    def span(n: int) -> hlo.Span:
        start, cut = g.rng.randint(0, n // 2), g.rng.randint(0, n // 3)
        return hlo.Span(start, n - cut, g.rng.choice([1, 1, 1, 2, 5]))

    return hlo.slice(x, [span(n) if g.chance(0.6) else (0, n) for n in x.shape.dims])


@op(least_rank=1)
def pad(g: Graph, x: Instruction) -> Instruction:
    def padding(n: int) -> hlo.Padding:
        low, high = g.rng.choices([0, 0, 1, 3, -(n // 2)], k=2)
        return hlo.Padding(low, high, g.rng.choice([0, 0, 0, 0, 1, 2]))

    return hlo.pad(x, g.like([], x.dtype), map(padding, x.shape.dims))


@op(least_rank=1)
def concatenate(g: Graph, x: Instruction) -> Instruction | None:
    axis = g.rng.randrange(x.shape.rank)
    dims = [g.size(9) if d == axis else n for d, n in enumerate(x.shape.dims)]
    if not g.fits(dims):
        return None
    parts = [x, g.like(dims, x.dtype), g.like(x.shape.dims, x.dtype)][: g.rng.randint(2, 3)]
    return hlo.concatenate(g.rng.sample(parts, len(parts)), axis)


def _starts(g: Graph, x: Instruction) -> list[Instruction]:
    dtype = g.rng.choice(_INDEX_TYPES)
    return [g.indices([], n, dtype) for n in x.shape.dims]


def _part(g: Graph, x: Instruction) -> list[int]:
    return [g.rng.choice([n, g.rng.randint(min(n, 1), n)]) for n in x.shape.dims]


@op(least_rank=1)
def dynamic_slice(g: Graph, x: Instruction) -> Instruction:
    return hlo.dynamic_slice(x, _starts(g, x), _part(g, x))


@op(1.5, least_rank=1)
def dynamic_update(g: Graph, x: Instruction) -> Instruction:
    dims, starts = _part(g, x), _starts(g, x)
    own = hlo.dynamic_slice(x, starts if g.chance(0.5) else _starts(g, x), dims)
    other = g.like(dims, x.dtype)
    return hlo.dynamic_update_slice(x, g.rng.choice([own, other, hlo.add(own, other)]), starts)


class _Windows:
    """A batch of windows into an array, as gather and scatter describe them."""

    def __init__(self, g: Graph, x: Instruction) -> None:
        dims, order = x.shape.dims, g.order(x.shape.rank)
        self.paired = [order.pop()] if len(order) > 1 and g.chance(0.2) else []
        self.indexed = order[: g.rng.randint(1, 2)]
        self.single = sorted(d for d in self.indexed if g.chance(0.7))
        part = _part(g, x)
        self.sizes = [1 if d in self.single + self.paired else part[d] for d in range(len(dims))]
        window = [n for d, n in enumerate(self.sizes) if d not in self.single + self.paired]
        batch = [*(dims[d] for d in self.paired), g.size(64)]
        rank = len(window) + len(batch)
        self.window_dims = sorted(g.rng.sample(range(rank), len(window)))
        windows, batches = iter(window), iter(batch)
        self.dims = [next(windows if d in self.window_dims else batches) for d in range(rank)]
        self.vector_dim = len(batch)
        vector = [len(self.indexed)] if len(self.indexed) > 1 or g.chance(0.5) else []
        self.indices = g.indices(batch + vector, dims[order[0]], g.rng.choice(_INDEX_TYPES))


@op(least_rank=1, takes_empty=False)
def gather(g: Graph, x: Instruction) -> Instruction:
    w = _Windows(g, x)
    return hlo.make(
        "gather",
        x,
        w.indices,
        offset_dims=w.window_dims,
        collapsed_slice_dims=w.single,
        start_index_map=w.indexed,
        operand_batching_dims=w.paired,
        start_indices_batching_dims=range(len(w.paired)),
        index_vector_dim=w.vector_dim,
        slice_sizes=w.sizes,
    )


@op(least_rank=1, takes_empty=False)
def scatter(g: Graph, x: Instruction) -> Instruction | None:
    w = _Windows(g, x)
    if not g.fits(w.dims):
        return None
    updates = g.like(w.dims, x.dtype)
    return hlo.make(
        "scatter",
        x,
        w.indices,
        hlo.add(updates, updates) if g.chance(0.5) else updates,
        update_window_dims=w.window_dims,
        inserted_window_dims=w.single,
        scatter_dims_to_operand_dims=w.indexed,
        input_batching_dims=w.paired,
        scatter_indices_batching_dims=range(len(w.paired)),
        index_vector_dim=w.vector_dim,
        to_apply=hlo.scalar_computation(g.rng.choice(["add", "add", "maximum"]), x.dtype),
    )
