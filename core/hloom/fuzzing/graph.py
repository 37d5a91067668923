"""A random computation while it grows."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hloom import hlo
from hloom.fuzzing.bounds import SMALL, Bounds
from hloom.hlo import DType, Instruction, Shape

_SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33, 40, 64, 100, 257, 1024, 4100]
_DTYPES = [
    *[DType.F32] * 12, *[DType.S32] * 3, DType.F64, DType.F64, DType.F16, DType.BF16,
    DType.S8, DType.S16, DType.S64, DType.U8, DType.U16, DType.U32, DType.U64,
]  # fmt: skip
_LARGEST_KEPT = 100  # Beyond this a float is wrapped, so that the next op has room to grow it.

Grow = Callable[["Graph", Instruction], Instruction | None]
"""Builds on a value and returns the new one, or None if that value does not suit."""


class Op(NamedTuple):
    grow: Grow
    weight: float
    least_rank: int
    takes_empty: bool
    portable: bool


_OPS: list[Op] = []


def op(
    weight: float = 1, *, least_rank: int = 0, takes_empty: bool = True, portable: bool = True
) -> Callable[[Grow], Grow]:
    def register(grow: Grow) -> Grow:
        _OPS.append(Op(grow, weight, least_rank, takes_empty, portable))
        return grow

    return register


class Style(NamedTuple):
    """What one module is like. Modules that each lean one way find more than uniform ones."""

    dtypes: Sequence[DType]
    largest: int
    sizes: Sequence[int]
    odd_layouts: float
    odd_values: float
    weights: dict[Op, float]
    portable: bool

    @staticmethod
    def draw(rng: random.Random, largest: int | None, *, portable: bool) -> Style:
        usual = rng.choice([60, 60, 60, 600, 600, 600, 6000, 6000, 40_000, 200_000])
        largest = largest or usual
        return Style(
            dtypes=rng.choices(_DTYPES, k=3),
            largest=largest,
            sizes=[n for n in _SIZES if n * 4 <= largest or n == 1] + [0] * (rng.random() < 0.1),
            odd_layouts=rng.choice([0, 0, 0.15, 0.6]) * (not portable),
            odd_values=rng.choice([0, 0, 0.002, 0.05]),
            weights={
                each: each.weight * rng.choice([0.1, 0.1, 1, 4])
                for each in _OPS
                if each.portable or not portable
            },
            portable=portable,
        )


class Graph:
    def __init__(
        self, rng: random.Random, style: Style, values: Iterable[Instruction] = (), depth: int = 0
    ) -> None:
        self.rng, self.style, self.depth = rng, style, depth
        self.values = list(values)
        self.arguments: dict[Instruction, NDArray[Any]] = {}
        self.bounds = Bounds()

    def grow(self, count: int) -> list[Instruction]:
        """Try to add so many values, and return all that there are."""
        for _ in range(count):
            x = self.rng.choice(self.values[-3:] if self.chance(0.8) else self.values)
            weights = {
                each: weight
                for each, weight in self.style.weights.items()
                if x.shape.rank >= each.least_rank and (x.shape.size or each.takes_empty)
            }
            (chosen,) = self.rng.choices(list(weights), list(weights.values()))
            y = chosen.grow(self, x)
            if y is None or y in self.values or not self.fits(y.shape.dims):
                continue
            if y.opcode not in ("get-tuple-element", "fusion"):
                y.shape = self.laid_out(y.shape)
            if self.bounds.is_exact(y) and (y.shape.size or 0 in self.style.sizes):
                is_large = y.dtype.is_float and self.bounds[y] > _LARGEST_KEPT
                self.values.append(self.small(y) if is_large else y)
        return self.values

    def computation(
        self, name: str, root: Instruction, others: Iterable[Instruction]
    ) -> hlo.Computation:
        computation = hlo.Computation(name, root, others)
        order = [x for x in computation.post_order() if x.operands]
        while not self.style.portable and len(order) > 1 and self.chance(0.1):
            first, second = sorted(self.rng.sample(range(len(order)), 2))
            order[second].run_after(order[first])
        return computation

    # Choices

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def size(self, most: int = 1 << 30) -> int:
        return self.rng.choice([n for n in self.style.sizes if n <= most])

    def dims(self) -> list[int]:
        """The largest of a few draws that fit."""
        draws = ([self.size() for _ in range(self.rng.randint(0, 4))] for _ in range(6))
        fitting = (dims for dims in draws if math.prod(dims) <= self.style.largest)
        return max(fitting, key=lambda dims: math.prod(n or 1 for n in dims), default=[])

    def fits(self, dims: Sequence[int]) -> bool:
        return len(dims) <= 5 and math.prod(n or 1 for n in dims) <= 4 * self.style.largest

    def order(self, rank: int) -> list[int]:
        return self.rng.sample(range(rank), rank)

    def subset(self, rank: int) -> list[int]:
        return sorted(self.rng.sample(range(rank), self.rng.randint(0, rank)))

    def laid_out(self, shape: Shape) -> Shape:
        if shape.is_tuple:
            return Shape.tuple_of(map(self.laid_out, shape.elements))
        if self.chance(self.style.odd_layouts):
            return shape.with_layout(self.order(shape.rank))
        return shape.with_default_layout()

    # Values

    def like(self, dims: Sequence[int], dtype: DType) -> Instruction:
        """An earlier value of this shape, or a new one."""
        shape = Shape.array(dtype, dims)
        earlier = [x for x in self.values if x.shape.is_compatible(shape)]
        if earlier and self.chance(0.6):
            return self.rng.choice(earlier)
        if self.chance(0.15):
            return hlo.full(shape, self.rng.choice([0, 1, 2]))
        return self.given(dims, dtype, -3, SMALL)

    def indices(self, dims: Sequence[int], limit: int, dtype: DType) -> Instruction:
        """Indices into so many elements, a few of which are out of range."""
        earlier = [x for x in self.values if x.shape.dims == tuple(dims)]
        if earlier and self.chance(0.3):
            return hlo.convert(self.rng.choice(earlier), dtype)
        return self.given(dims, dtype, -1, limit + 1)

    def given(self, dims: Sequence[int], dtype: DType, low: int, high: int) -> Instruction:
        """A parameter or a constant that holds numbers of a range, and the odd extreme one."""
        draw = np.random.default_rng(self.rng.getrandbits(32))
        array = np.array(draw.integers(low, high, dims), np.int64).astype(dtype.numpy)
        if dtype.is_float:
            odd = np.array([np.nan, np.inf, -np.inf, -0.0, -0.0], dtype.numpy)
        else:
            limits = np.iinfo(dtype.numpy)
            odd = np.array([limits.min, limits.max, limits.min + 1, dtype.bits], dtype.numpy)
        is_odd = draw.random(dims) < self.style.odd_values
        array = np.where(is_odd, draw.choice(odd, dims), array)
        if self.depth or self.chance(0.25):
            return hlo.constant(array)
        shape = self.laid_out(Shape.array(dtype, dims))
        self.arguments[parameter := hlo.parameter(len(self.arguments), shape)] = array
        return parameter

    def small(self, x: Instruction) -> Instruction:
        """A value that depends on all of `x`, and is no larger than `SMALL`."""
        if self.bounds[x] <= SMALL or not self.bounds.is_exact(x):
            return x
        modulus = hlo.full_like(x, SMALL)
        if x.dtype.is_float and self.chance(0.5):
            y = hlo.remainder(x, modulus)
        elif x.dtype.is_float:  # Unlike a remainder, this gives the NaNs no chance to spread.
            whole = hlo.convert(x, DType.S32)
            y = hlo.convert(hlo.remainder(whole, hlo.full_like(whole, SMALL)), x.dtype)
        else:
            y = hlo.remainder(x, modulus)
        self.bounds.known[y] = SMALL
        return y

    def finite(self, x: Instruction) -> Instruction:
        if not (x.dtype.is_float and self.style.odd_values):
            return x
        return hlo.select(hlo.make("is-finite", x), x, hlo.zeros_like(x))

    def tame(self, x: Instruction) -> Instruction:
        """As `small`, but only for floats."""
        return self.small(x) if x.dtype.is_float else x
