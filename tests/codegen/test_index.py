"""Random expressions are built twice, from indices and from arrays of integers, and compared."""

import math
import random

import numpy as np
import pytest

from hloom.codegen.index import Division, Index, Var, flatten, lanes, offset, unflatten

FACTORS = [-16, -8, -3, -2, -1, 0, 1, 1, 2, 3, 4, 6, 8, 12, 16, 24, 64]
DIVISORS = [1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 64]
seeds = pytest.mark.parametrize("seed", range(10))
ROUNDS = 200


class World:
    """A few variables and the lane, with every combination of their values."""

    def __init__(self, rng):
        self.rng = rng
        lows = [rng.choice([0, 0, 0, 1, -3, 5]) for _ in range(2)]
        self.vars = [Var(low, low + rng.choice([0, 1, 3, 7, 11, 40])) for low in lows]
        self.vars += lanes(rng.choice([2, 3, 4, 8])).variables
        grids = np.meshgrid(*[np.arange(v.low, v.high + 1) for v in self.vars], indexing="ij")
        self.values = dict(zip(self.vars, grids, strict=True))

    def expression(self, depth=4):
        """An index, and what it must be worth at each point."""
        rng = self.rng
        if depth == 0:
            var = rng.choice(self.vars)
            return Index.of(var), self.values[var]
        a, b = self.expression(depth - 1), self.expression(rng.randrange(depth))
        factor, divisor, constant = rng.choice(FACTORS), rng.choice(DIVISORS), rng.randint(-20, 20)
        operation = rng.choice(
            [
                lambda x, y: x * factor + y,
                lambda x, y: x - factor * y,
                lambda x, _: x + constant,
                lambda x, _: constant - x,
                lambda x, _: x // divisor,
                lambda x, _: x % divisor,
            ]
        )
        return operation(a[0], b[0]), operation(a[1], b[1])

    def check(self, index, want):
        got = evaluate(index, self.values)
        assert np.all(got == want), index


def evaluate(index, values):
    """Also check what emitting relies on: ranges hold, and no dividend is negative."""
    total = index.constant
    for atom, factor in index.terms:
        if isinstance(atom, Division):
            assert atom.dividend.low >= 0
            value = divmod(evaluate(atom.dividend, values), atom.divisor)[atom.remainder]
        else:
            value = values[atom]
        assert atom.low <= value.min() <= value.max() <= atom.high
        total = total + factor * value
    assert index.low <= np.min(total) <= np.max(total) <= index.high
    return total


def worlds(seed):
    rng = random.Random(seed)
    return (World(rng) for _ in range(ROUNDS))


@seeds
def test_arithmetic(seed):
    for world in worlds(seed):
        world.check(*world.expression(depth=5))


@seeds
def test_offset_of_quotients_and_remainders(seed):
    for world in worlds(seed):
        (x, xs), (y, ys) = world.expression(3), world.expression(1)
        n, unit = world.rng.choice(DIVISORS), world.rng.choice(FACTORS)
        strides = [n * unit * world.rng.choice([1, 1, 2, -1]), unit, world.rng.choice(FACTORS)]
        want = sum(v * stride for v, stride in zip([*divmod(xs, n), ys], strides, strict=True))
        world.check(offset([*divmod(x, n), y], strides), want)


@seeds
def test_unflatten_and_flatten(seed):
    for world in worlds(seed):
        dims = world.rng.choices(DIVISORS, k=world.rng.randint(1, 4))
        rank, ranks = (x % math.prod(dims) for x in world.expression(3))
        position = unflatten(rank, dims)
        for index, want in zip(position, np.unravel_index(ranks, dims), strict=True):
            world.check(index, want)
        world.check(flatten(position, dims), ranks)


@seeds
def test_substitute(seed):
    for world in worlds(seed):
        (index, _), var = world.expression(), world.rng.choice(world.vars)
        span = var.high - var.low + 1
        other, others = (x % span + var.low for x in world.expression(2))
        world.check(index.substitute({var: other}), evaluate(index, world.values | {var: others}))


@seeds
def test_split_lanes_and_stride(seed):
    splits = strides = 0
    for world in worlds(seed):
        index, want = world.expression(3)
        if split := index.split_lanes():
            splits += 1
            base, own = split
            assert (base.lanes, len(own)) == (1, index.lanes)
            assert np.all(evaluate(base, world.values) + np.array(own) == want)
        if (stride := index.stride(world.vars[0])) is not None:
            strides += 1
            assert np.all(np.diff(want, axis=0) == stride)
    assert min(splits, strides) > ROUNDS / 2


i, j, n = (Index.of(Var(0, size - 1)) for size in (100, 8, 360))


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (i + j - i, j),
        (divmod(8 * i + j, 8), (i, j)),
        (divmod(8 * i + 7 - j, 8), (i, 7 - j)),
        (divmod(j - 8, 8), (Index(-1), j)),
        (divmod(8 * i + lanes(8), 64), (i // 8, i % 8 * 8 + lanes(8))),
        (n // 3 // 4, n // 12),
        (n % 12 % 4, n % 4),
        (n % 12 // 4, n // 4 % 3),
        (unflatten(flatten((i, j), (100, 8)), (100, 2, 4)), (i, j // 4, j % 4)),
        (flatten(unflatten(n, (3, 4, 5, 6)), (3, 4, 5, 6)), n),
        (offset(unflatten(n, (60, 6)), (-12, -2)), -2 * n),
        ((3 * i - 2 * lanes(3)).split_lanes(), (3 * i, (0, -2, -4))),
        ((i + lanes(4) // 2).split_lanes(), (i, (0, 0, 1, 1))),
        (((i + lanes(4)) // 3).split_lanes(), None),
    ],
)
def test_simplification(got, want):
    assert got == want
