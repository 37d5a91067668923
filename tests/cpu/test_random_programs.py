"""Seeded random graphs, compiled in several ways and compared with the evaluator.

Values are small whole numbers, wrapped after each op that can grow them, so every order of
summing gives the same result and the comparison is exact.
"""

import math
import os
import random

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.hlo import DType, Shape

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33, 40, 64]


class Graph:
    """Grows a random computation. Each `op_` method adds one op on an earlier value."""

    def __init__(self, rng, dtype, values=(), depth=0):
        self.rng, self.dtype, self.depth = rng, dtype, depth
        self.values, self.parameters = list(values), []

    def dims(self):
        while math.prod(dims := self.rng.choices(SIZES, k=self.rng.randint(0, 4))) > 60_000:
            pass
        return dims

    def layout(self, rank):
        return self.rng.sample(range(rank), rank) if self.rng.random() < 0.15 else None

    def subset(self, rank):
        return sorted(self.rng.sample(range(rank), self.rng.randint(0, rank)))

    def like(self, dims, dtype=None):
        """An earlier value of these dimensions, or a new one."""
        shape = Shape.array(dtype or self.dtype, dims, self.layout(len(dims)))
        known = [x for x in self.values if x.shape.is_compatible(shape)]
        if known and self.rng.random() < 0.7:
            return self.rng.choice(known)
        if self.depth or self.rng.random() < 0.15:
            return hlo.constant(random_array(self.rng, shape))
        self.parameters.append(hlo.parameter(len(self.parameters), shape))
        return self.parameters[-1]

    def wrapped(self, x):
        return hlo.remainder(x, hlo.full_like(x, 7))

    def grow(self, count):
        ops = [name for name in dir(self) if name.startswith("op_")] + ["op_elementwise"] * 5
        for _ in range(count):
            recent = self.values[-4:] if self.rng.random() < 0.8 else self.values
            x = self.rng.choice(recent) if recent else self.like(self.dims())
            y = getattr(self, self.rng.choice(ops))(x)
            if y is not None and 0 < y.shape.size <= 200_000:
                if (
                    not y.is_attached
                    and y is not x
                    and y.opcode not in ("parameter", "get-tuple-element")
                ):
                    y.shape = Shape.array(y.dtype, y.shape.dims, self.layout(y.shape.rank))
                self.values.append(y)
        return self

    def op_elementwise(self, x):
        y = self.like(x.shape.dims)
        return self.rng.choice([
            lambda: self.wrapped(hlo.add(x, y)),
            lambda: self.wrapped(hlo.multiply(x, y)),
            lambda: hlo.maximum(x, y),
            lambda: hlo.negate(x),
            lambda: hlo.select(hlo.compare(x, y, "LT"), hlo.abs(x), y),
        ])()  # fmt: skip

    def op_iota(self, x):
        if x.shape.rank:
            return self.wrapped(hlo.add(x, hlo.iota(x.shape, self.rng.randrange(x.shape.rank))))
        return None

    def op_broadcast(self, x):
        axis = self.rng.randint(0, x.shape.rank)
        dims = [*x.shape.dims[:axis], self.rng.choice(SIZES), *x.shape.dims[axis:]]
        return (
            hlo.broadcast(x, dims, [d for d in range(len(dims)) if d != axis])
            if len(dims) < 6
            else None
        )

    def op_reshape(self, x):
        dims, left = [], x.shape.size
        while len(dims) < 3 and self.rng.random() < 0.7:
            dims.append(self.rng.choice([n for n in SIZES if left % n == 0]))
            left //= dims[-1]
        return hlo.reshape(x, self.rng.sample([*dims, left], len(dims) + 1))

    def op_transpose(self, x):
        return hlo.transpose(x, self.rng.sample(range(x.shape.rank), x.shape.rank))

    def op_reverse(self, x):
        return hlo.reverse(x, self.subset(x.shape.rank))

    def op_slice(self, x):
        starts = [self.rng.randint(0, n // 3) for n in x.shape.dims]
        pairs = zip(starts, x.shape.dims, strict=True)
        return hlo.slice(
            x,
            [(s, n - self.rng.randint(0, n // 3), self.rng.choice([1, 1, 2, 5])) for s, n in pairs],
        )

    def op_pad(self, x):
        def edge(n):
            return self.rng.choice([0, 0, 1, 3, -(n // 3)])

        return hlo.pad(
            x,
            self.like([]),
            [(edge(n), edge(n), self.rng.choice([0, 0, 0, 1])) for n in x.shape.dims],
        )

    def op_concatenate(self, x):
        if not x.shape.rank:
            return None
        axis = self.rng.randrange(x.shape.rank)
        dims = [self.rng.choice(SIZES[:8]) if d == axis else n for d, n in enumerate(x.shape.dims)]
        return hlo.concatenate(
            self.rng.sample([x, self.like(dims), self.like(x.shape.dims)], 3), axis
        )

    def reduced(self, x, dims):
        opcode, initial = self.rng.choice([("add", 0), ("maximum", -9)])
        return self.wrapped(hlo.reduce(x, hlo.constant(initial, self.dtype), dims, opcode))

    def op_reduce(self, x):
        return self.reduced(x, self.subset(x.shape.rank))

    def op_normalize(self, x):
        dims = self.rng.choice([range(x.shape.rank)[-1:], self.subset(x.shape.rank)])
        kept = [d for d in range(x.shape.rank) if d not in dims]
        return self.wrapped(
            hlo.subtract(x, hlo.broadcast(self.reduced(x, dims), x.shape.dims, kept))
        )

    def window(self, n):
        if self.rng.random() < 0.4:
            return hlo.WindowDim()
        pick = self.rng.choice
        return hlo.WindowDim(min(n, pick([1, 2, 3])), pick([1, 2]), pick([0, 1]), pick([0, 1]))

    def op_reduce_window(self, x):
        window = [
            self.window(n)._replace(dilation=self.rng.choice([1, 1, 2])) for n in x.shape.dims
        ]
        adder, zero = hlo.scalar_computation("add", self.dtype), hlo.constant(0, self.dtype)
        return self.wrapped(hlo.make("reduce-window", x, zero, window=window, to_apply=adder))

    def op_select_and_scatter(self, x):
        window = [self.window(n) for n in x.shape.dims]
        window = [w if w.size > 1 else w._replace(low=0, high=0) for w in window]
        source = self.like([w.output_size(n) for w, n in zip(window, x.shape.dims, strict=True)])
        a, b = (hlo.parameter(i, Shape.array(self.dtype)) for i in range(2))
        select = hlo.Computation("select", hlo.compare(a, b, "GE"))
        adder, zero = hlo.scalar_computation("add", self.dtype), hlo.constant(0, self.dtype)
        return self.wrapped(
            hlo.make(
                "select-and-scatter", x, source, zero, window=window, select=select, scatter=adder
            )
        )

    def op_dot(self, x):
        dims = self.rng.sample(range(x.shape.rank), self.rng.randint(0, min(x.shape.rank, 3)))
        batch, summed = dims[2:], dims[:2]
        sizes = [x.shape.dims[d] for d in dims] + self.rng.choices(SIZES, k=self.rng.randint(0, 2))
        if math.prod(sizes) > 200_000 or x.shape.size * math.prod(sizes[len(dims) :]) > 2e7:
            return None
        order = self.rng.sample(range(len(sizes)), len(sizes))
        y, places = self.like([sizes[i] for i in order]), [order.index(i) for i in range(len(dims))]
        product = hlo.make(
            "dot", x, y, lhs_contracting_dims=summed, rhs_contracting_dims=places[:2],
            lhs_batch_dims=batch, rhs_batch_dims=places[2:],
        )  # fmt: skip
        return self.wrapped(product)

    def starts(self, x):
        return [self.like([], DType.S32) for _ in x.shape.dims]

    def op_dynamic_slice(self, x):
        return hlo.dynamic_slice(x, self.starts(x), [self.rng.randint(1, n) for n in x.shape.dims])

    def op_dynamic_update(self, x):
        part = self.op_dynamic_slice(x)
        update = self.rng.choice([hlo.negate(part), self.like(part.shape.dims)])
        return hlo.dynamic_update_slice(x, update, self.starts(x))

    def op_gather(self, x):
        if not x.shape.rank:
            return None
        axis, place = self.rng.randrange(x.shape.rank), self.rng.randrange(x.shape.rank)
        return hlo.make(
            "gather", x, self.like([self.rng.choice(SIZES)], DType.S32), index_vector_dim=1,
            offset_dims=[d for d in range(x.shape.rank) if d != place], collapsed_slice_dims=[axis],
            start_index_map=[axis], slice_sizes=[1 if d == axis else n for d, n in enumerate(x.shape.dims)],
        )  # fmt: skip

    def op_scatter(self, x):
        if not x.shape.rank:
            return None
        axis, count = self.rng.randrange(x.shape.rank), self.rng.choice(SIZES)
        updates = hlo.negate(
            self.like([count, *(n for d, n in enumerate(x.shape.dims) if d != axis)])
        )
        return self.wrapped(hlo.make(
            "scatter", x, self.like([count, 1], DType.S32), updates, index_vector_dim=1,
            update_window_dims=range(1, x.shape.rank), inserted_window_dims=[axis],
            scatter_dims_to_operand_dims=[axis], to_apply=hlo.scalar_computation("add", self.dtype),
        ))  # fmt: skip

    def inner_values(self, state):
        """Random values, in another computation, of the same shapes as those in a tuple."""
        parts = [hlo.get_tuple_element(state, i) for i in range(len(state.shape.elements))]
        inner = Graph(
            self.rng,
            self.dtype,
            [x for x in parts if x.dtype is self.dtype and x.shape.rank],
            self.depth + 1,
        )
        if inner.values:
            inner.grow(5)
        return [
            self.rng.choice([y for y in [x, *inner.values] if y.shape.is_compatible(x.shape)])
            for x in parts
        ]

    def op_while(self, x):
        if self.depth > 1:
            return None
        initial = hlo.tuple(
            x,
            self.like(x.shape.dims),
            self.rng.choice([x, *self.values]),
            hlo.constant(0, DType.U8),
        )
        state, tested = hlo.parameter(0, initial.shape), hlo.parameter(0, initial.shape)
        following = hlo.add(hlo.get_tuple_element(state, 3), hlo.constant(1, DType.U8))
        body = hlo.Computation("body", hlo.tuple(*self.inner_values(state)[:3], following))
        limit = hlo.constant(self.rng.randint(0, 3), DType.U8)
        condition = hlo.Computation(
            "condition", hlo.compare(hlo.get_tuple_element(tested, 3), limit, "LT")
        )
        loop = hlo.make("while", initial, body=body, condition=condition)
        self.values.append(hlo.get_tuple_element(loop, 1))
        return hlo.get_tuple_element(loop, 0)

    def op_conditional(self, x):
        if self.depth > 1:
            return None
        argument = hlo.tuple(x, self.like(x.shape.dims))
        states = [hlo.parameter(0, argument.shape) for _ in range(3)]
        branches = [
            hlo.Computation("branch", hlo.tuple(*self.inner_values(state)), [state])
            for state in states
        ]
        chosen = hlo.make(
            "conditional", self.like([], DType.S32), *[argument] * 3, branch_computations=branches
        )
        return hlo.get_tuple_element(chosen, self.rng.randrange(2))


def random_array(rng, shape):
    return (
        np.random.default_rng(rng.getrandbits(32))
        .integers(-3, 7, shape.dims)
        .astype(shape.dtype.numpy)
    )


def random_module(rng):
    graph = Graph(rng, rng.choice([DType.F32, DType.F32, DType.F64, DType.S32, DType.S16]))
    graph.values.append(graph.like(graph.dims()))
    values = graph.grow(rng.randint(2, 14)).values
    results = [values[-1], *rng.choices(values, k=rng.randint(0, 3))]
    return hlo.Module("random", hlo.Computation("main", hlo.tuple(*results), graph.parameters))


WAYS = [
    {},
    {"xla_enable_hlo_passes_only": ["fusion"]},
    {"xla_enable_hlo_passes_only": ["dce"]},
    {"xla_cpu_max_isa": "SSE4_2", "fusion_size_limit": 6},
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HLOOM_TEST_SEEDS", "120"))))
def test_matches_the_evaluator(seed):
    rng = random.Random(seed)
    module = random_module(rng)
    arguments = [random_array(rng, p.shape) for p in module.entry.parameters]
    untouched = [x.copy() for x in arguments]
    results = hloom.compile(module, flags=WAYS[seed % len(WAYS)])(*arguments)
    for got, want in zip(
        [*results, *arguments], [*hloom.evaluate(module, *untouched), *untouched], strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)
