"""Dots and convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hloom import hlo
from hloom.fuzzing.graph import Graph, op
from hloom.hlo import DType, Instruction, Shape

_MOST_PRODUCTS = 20_000_000


def _widened(g: Graph, product: Instruction) -> Instruction:
    """Give a product of narrow numbers a wider result, always if it needs one."""
    dtype = product.dtype
    if dtype.bits >= 32 or dtype.is_unsigned or (dtype.is_integer and g.chance(0.5)):
        return product
    return product.clone(shape=product.shape.with_dtype(DType.F32 if dtype.is_float else DType.S32))


@op(2.5)
def dot(g: Graph, x: Instruction) -> Instruction | None:
    shared = g.order(x.shape.rank)[: g.rng.choice([0, 1, 1, 1, 2, 2, 3])]
    free = [g.size() for _ in range(g.rng.choice([0, 1, 1, 1, 2]))]
    sizes = [x.shape.dims[d] for d in shared] + free
    if not g.fits(sizes) or x.shape.size * math.prod(free) > _MOST_PRODUCTS:
        return None
    order, summed = g.order(len(sizes)), g.rng.randint(1, 2)
    y, places = g.like([sizes[i] for i in order], x.dtype), map(order.index, range(len(shared)))
    (a, left), (b, right) = g.rng.sample([(g.tame(x), shared), (g.tame(y), list(places))], 2)
    batch = {"lhs_batch_dims": left[summed:], "rhs_batch_dims": right[summed:]}
    return _widened(g, hlo.dot(a, b, left[:summed], right[:summed], **batch))


@op(2.5, takes_empty=False)
def convolution(g: Graph, x: Instruction) -> Instruction | None:
    """A convolution, often with what follows one in a network."""
    if x.shape.rank < 3 or g.chance(0.3):
        dims = [g.size(3), g.size(40), g.size(17), g.size(40)]
        if not g.fits(dims):
            return None
        x = g.like(dims, x.dtype)
    inputs, kernel, outputs = (_roles(g, x.shape.rank) for _ in range(3))
    batch, features, *image = (x.shape.dims[d] for d in inputs)
    is_usual = g.chance(0.5)
    window = [hlo.WindowDim(3, low=1, high=1) if is_usual else _window(g, n) for n in image]
    groups = _divisor(g, features) if g.chance(0.3) else 1
    batches = _divisor(g, batch) if groups == 1 and g.chance(0.15) else 1
    filters = groups * batches * g.size(40 if groups * batches == 1 else 3)
    sizes = [features // groups, filters, *(w.size for w in window)]
    if math.prod(sizes) * batch * math.prod(image) > _MOST_PRODUCTS:
        return None
    weights = g.tame(g.like([n for _, n in sorted(zip(kernel, sizes, strict=True))], x.dtype))
    y = hlo.convolution(
        g.tame(x),
        g.finite(weights),  # Padding times an infinity may be 0 or NaN.
        window,
        hlo.ConvDims(*_split(inputs), *_split(kernel), *_split(outputs)),
        feature_group_count=groups,
        batch_group_count=batches,
    )
    y = _widened(g, y)
    if not g.fits(y.shape.dims):
        return None
    y = _epilogue(g, y, outputs[1])
    # Winograd's transforms hold fractions, which this takes back out.
    return hlo.make("round-nearest-even", y) if y.dtype.is_float else y


def _roles(g: Graph, rank: int) -> list[int]:
    return g.rng.choice([[0, rank - 1, *range(1, rank - 1)], list(range(rank)), g.order(rank)])


def _split(roles: Sequence[int]) -> tuple[int, int, tuple[int, ...]]:
    return roles[0], roles[1], tuple(roles[2:])


def _divisor(g: Graph, n: int) -> int:
    return g.rng.choice([d for d in (2, 3, 4, n) if d and n % d == 0] or [1])


def _window(g: Graph, size: int) -> hlo.WindowDim:
    pick = g.rng.choice
    return hlo.WindowDim(
        size=pick([1, 1, 2, 3, 3, 5, max(min(size, 20), 1)]),
        stride=pick([1, 1, 2, 3]),
        low=pick([0, 1, 2, -(size // 3)]),
        high=pick([0, 1, 2, -(size // 3)]),
        base_dilation=pick([1, 1, 1, 2]),
        dilation=pick([1, 1, 1, 2]),
        reversed=g.chance(0.2),
    )


def _epilogue(g: Graph, y: Instruction, feature: int) -> Instruction:
    dims = y.shape.dims
    if g.chance(0.5):
        y = hlo.add(y, hlo.broadcast(g.like([dims[feature]], y.dtype), dims, [feature]))
    if g.chance(0.3):
        y = hlo.add(g.like(dims, y.dtype), y)
    return hlo.maximum(y, hlo.full(Shape.array(y.dtype, dims), 0)) if g.chance(0.4) else y
