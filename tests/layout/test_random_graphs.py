"""Seeded random programs, in random layouts, keep their values and come out consistent."""

import math
import random

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments

F32 = hlo.DType.F32
CLEAN_UP = [{"algsimp": {"layout_sensitive": True}}, {"cse": {"layout_sensitive": True}}, "dce"]


class Generator:
    """Each `op_` method builds on `x` and returns the new value, or None if `x` does not suit."""

    def __init__(self, rng, values, depth=0):
        self.rng, self.values, self.depth = rng, list(values), depth

    def grow(self, count):
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        ops += [self.op_convolution, self.op_add] * 3
        for _ in range(count):
            value = self.rng.choice(ops)(self.rng.choice(self.values[-3:]))
            if value is not None and value.shape.size <= 2000:
                value.shape = scrambled(self.rng, value.shape)
                self.values.append(value)
        return self.values[-1]

    def like(self, dims):
        """A value of these sizes: an earlier one if possible."""
        earlier = [x for x in self.values if x.shape.dims == tuple(dims)]
        if earlier and self.rng.random() < 0.8:
            return self.rng.choice(earlier)
        data = np.random.default_rng(self.rng.getrandbits(32)).uniform(-1, 1, dims)
        return hlo.constant(data, F32)

    def order(self, rank):
        return self.rng.sample(range(rank), rank)

    def body(self, shapes):
        """A computation from a tuple of these shapes to another."""
        state = hlo.parameter(0, scrambled(self.rng, hlo.Shape.tuple_of(shapes)))
        parts = [hlo.get_tuple_element(state, i) for i in range(len(shapes))]
        inner = Generator(self.rng, parts[1:], self.depth + 1)
        inner.grow(5)
        count = hlo.add(parts[0], hlo.constant(1, F32))
        results = (hlo.add(inner.like(x.dims), inner.like(x.dims)) for x in shapes[1:])
        return hlo.Computation("body", hlo.tuple(count, *results), [state])

    def state(self, x):
        return hlo.tuple(hlo.constant(0, F32), x, self.rng.choice(self.values))

    def op_add(self, x):
        return hlo.add(x, self.like(x.shape.dims))

    def op_clamp(self, x):
        return hlo.clamp(hlo.constant(-2, F32), x, hlo.full_like(x, 2))

    def op_identity(self, x):
        return hlo.divide(hlo.multiply(x, hlo.full_like(x, 1)), hlo.full_like(x, 2))

    def op_iota(self, x):
        return hlo.subtract(x, hlo.iota(x.shape, self.rng.randrange(x.shape.rank)))

    def op_copy(self, x):
        return hlo.get_tuple_element(hlo.copy(self.state(hlo.copy(x))), 1)

    def op_barrier(self, x):
        return hlo.get_tuple_element(hlo.make("opt-barrier", self.state(x)), 1)

    def op_transpose(self, x):
        return hlo.transpose(x, self.order(x.shape.rank))

    def op_reshape(self, x):
        dims, d = list(x.shape.dims), self.rng.randrange(x.shape.rank)
        if x.shape.rank < 5 and self.rng.random() < 0.5:
            factor = math.gcd(dims[d], 2)
            return hlo.reshape(x, [*dims[:d], factor, dims[d] // factor, *dims[d + 1 :]])
        return hlo.reshape(x, [*dims[:d], math.prod(dims[d : d + 2]), *dims[d + 2 :]])

    def op_bitcast(self, x):
        dims = [x.shape.dims[d] for d in self.order(x.shape.rank)]
        return hlo.bitcast(x, hlo.Shape.array(F32, dims))

    def op_broadcast(self, x):
        dims, d = list(x.shape.dims), self.rng.randint(0, x.shape.rank)
        dims.insert(d, self.rng.randint(1, 3))
        kept = [i for i in range(len(dims)) if i != d]
        return hlo.broadcast(x, dims, kept) if len(dims) <= 5 else None

    def op_reduce(self, x):
        d = self.rng.randrange(x.shape.rank)
        return hlo.reduce(x, hlo.constant(0, F32), [d], "add") if x.shape.rank > 2 else None

    def op_slice(self, x):
        return hlo.slice(x, [(self.rng.randrange(min(n, 2)), n) for n in x.shape.dims])

    def op_pad(self, x):
        padding = [(self.rng.randint(0, 1), 0) for _ in x.shape.dims]
        return hlo.pad(hlo.reverse(x, [0]), hlo.constant(1, F32), padding)

    def op_concatenate(self, x):
        return hlo.concatenate([x, self.like(x.shape.dims)], self.rng.randrange(x.shape.rank))

    def op_update(self, x):
        zeros, ones = ([hlo.constant(n, hlo.DType.S32)] * x.shape.rank for n in (0, 1))
        part = hlo.dynamic_slice(self.like(x.shape.dims), ones, [-(-n // 2) for n in x.shape.dims])
        return hlo.dynamic_update_slice(x, part, zeros)

    def op_pool(self, x):
        window = [hlo.WindowDim(min(n, self.rng.randint(1, 2))) for n in x.shape.dims]
        add = hlo.scalar_computation("add", F32)
        return hlo.make("reduce-window", x, hlo.constant(0, F32), window=window, to_apply=add)

    def op_gather(self, x):
        d = self.rng.randrange(x.shape.rank)
        return hlo.make(
            "gather",
            x,
            hlo.constant([[1], [0], [2]], hlo.DType.S32),
            offset_dims=[i for i in range(x.shape.rank) if i != d],
            collapsed_slice_dims=[d],
            start_index_map=[d],
            index_vector_dim=1,
            slice_sizes=[1 if i == d else n for i, n in enumerate(x.shape.dims)],
        )

    def op_dot(self, x):
        d = self.rng.randrange(x.shape.rank)
        return hlo.tanh(hlo.dot(x, self.like([x.shape.dims[d], 3]), [d], [0]))

    def op_convolution(self, x):
        rank = x.shape.rank
        if rank < 3:
            return None
        inputs, kernel, outputs = ((o[0], o[1], tuple(o[2:])) for o in map(self.order, [rank] * 3))
        window = [hlo.WindowDim(self.rng.choice([1, 3]), low=1, high=1) for _ in inputs[2]]
        sizes = x.shape.dims[inputs[1]], self.rng.randint(1, 4), *(w.size for w in window)
        dims = [n for _, n in sorted(zip((*kernel[:2], *kernel[2]), sizes, strict=True))]
        labels = hlo.ConvDims(*inputs, *kernel, *outputs)
        return hlo.tanh(hlo.convolution(x, self.like(dims), window, labels))

    def op_fusion(self, x):
        inside = hlo.parameter(0, x.shape)
        body = hlo.Computation("fused", self.op_transpose(hlo.negate(inside)))
        return hlo.copy(hlo.make("fusion", x, kind="kLoop", calls=body))

    def op_control_flow(self, x):
        """A loop, a branch and a call, which may share their computations."""
        if self.depth > 1:
            return None
        state = self.state(x)
        bodies = [self.body(state.shape.elements) for _ in range(2)]
        count = hlo.get_tuple_element(hlo.parameter(0, scrambled(self.rng, state.shape)), 0)
        condition = hlo.Computation("more", hlo.compare(count, hlo.constant(2, F32), "LT"))
        for kind in self.rng.sample(["while", "conditional", "call"], self.rng.randint(1, 2)):
            self.rng.shuffle(bodies)
            if kind == "while":
                state = hlo.make("while", state, condition=condition, body=bodies[0])
            elif kind == "conditional":
                choice = hlo.constant(self.rng.random() < 0.5)
                state = hlo.make("conditional", choice, state, state, branch_computations=bodies)
            else:
                state = hlo.call(bodies[0], state)
        return hlo.get_tuple_element(state, self.rng.randint(1, 2))


def scrambled(rng, shape):
    if shape.is_tuple:
        return hlo.Shape.tuple_of(scrambled(rng, part) for part in shape.elements)
    return shape.with_layout(rng.sample(range(shape.rank), shape.rank))


def random_module(seed):
    rng = random.Random(seed)
    dims = [rng.randint(1, 4) for _ in range(rng.randint(3, 4))]
    parameters = [hlo.parameter(i, scrambled(rng, hlo.Shape.array(F32, dims))) for i in range(2)]
    generator = Generator(rng, parameters)
    root = hlo.tuple(generator.grow(16), *rng.sample(generator.values, 2))
    module = hlo.Module("random", hlo.Computation("main", root, parameters))
    if seed % 4:
        shapes = tuple(scrambled(rng, x.shape) for x in parameters)
        module.entry_layout = hlo.Signature(shapes, scrambled(rng, root.shape))
    return module


@pytest.mark.parametrize("seed", range(100))
def test_on_the_evaluator(seed):
    module = random_module(seed)
    arguments = random_arguments(module, seed)
    want = hloom.evaluate(module, *arguments)
    backend, flags = [("cpu", {}), ("gpu", {}), ("cpu", {"conv_layout": "nchw"})][seed % 3]
    result = hloom.optimize(module, ["conv-rewriter"], backend=backend)
    for passes in (["layout-assignment"], CLEAN_UP, ["layout-assignment"]):
        result = hloom.optimize(result, [*passes, "layout-verifier"], backend=backend, flags=flags)
        assert mismatch(hloom.compile(result, "interpreter")(*arguments), want) is None
        assert module.entry_layout in (None, result.entry_layout)


@pytest.mark.parametrize("seed", range(100, 125))
def test_on_the_cpu(seed):
    module = random_module(seed)
    arguments = random_arguments(module, seed)
    assert mismatch(hloom.compile(module)(*arguments), hloom.evaluate(module, *arguments)) is None
