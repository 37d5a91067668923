"""Random numbers. Stateless ops give TensorFlow's own; the others only its distributions."""

from __future__ import annotations

import math

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    cut,
    limits,
    padded,
    require,
    reshaped,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_SEED_KEY = 0x02461E29_3EC8F720
"""The key under which TensorFlow scrambles a seed."""
_PHILOX = 1, 3
"""Its own number, and the one that leaves the choice to the device."""


def _drawn(distribution: str, dims: Ints, a: Instruction, b: Instruction) -> Instruction:
    return hlo.make("rng", a, b, shape=Shape.array(a.dtype, dims), distribution=distribution)


@BUILT_IN.lowers("RandomUniform RandomStandardNormal")
def standard(op: Context, shape: Instruction) -> Instruction:
    distribution = "rng_uniform" if op.type == "RandomUniform" else "rng_normal"
    return _drawn(
        distribution, op.ints(shape), *(hlo.constant(x, op.dtype("dtype")) for x in (0, 1))
    )


@BUILT_IN.lowers("RandomUniformInt")
def integers(op: Context, shape: Instruction, low: Instruction, high: Instruction) -> Instruction:
    return _drawn("rng_uniform", op.ints(shape), low, high)


def _bits(key: Instruction, counter: Instruction, dims: Ints, dtype: DType = DType.U32) -> Term:
    state = hlo.concatenate([key, counter], 0)
    shape = Shape.tuple_of([state.shape, Shape.array(dtype, dims)])
    drawn = hlo.make("rng-bit-generator", state, shape=shape, algorithm="rng_philox")
    return Term(hlo.get_tuple_element(drawn, 1))


@BUILT_IN.lowers("StatelessRandomGetKeyCounter", outputs=("key", "counter"))
def key_and_counter(op: Context, seed: Instruction) -> list[Instruction]:
    key = hlo.constant([_SEED_KEY], DType.U64)
    mixed = _bits(key, Term(seed).to(DType.S64).view(DType.U64).inst, [2], DType.U64).inst
    return [cut(mixed, {0: (0, 1)}), padded(cut(mixed, {0: (1, 2)}), {0: (1, 0)})]


def _uniform(key: Instruction, counter: Instruction, dims: Ints, dtype: DType) -> Term:
    """Random bits fill the mantissa of a number between 1 and 2."""
    word, count = DType[f"U{dtype.bits}"], int(limits(dtype).nmant)
    if dtype is DType.F64:
        high, low = _bits(key, counter, [*dims, 2]).to(word).unstacked()
        bits = high << 32 | low
    else:
        bits = _bits(key, counter, dims).to(word)
    return (bits & (1 << count) - 1 | Term(hlo.constant(1, dtype)).view(word)).view(dtype) - 1


def _normal(key: Instruction, counter: Instruction, dims: Ints, dtype: DType) -> Term:
    """Box and Muller's method, which gives two numbers at a time."""
    size, wide = math.prod(dims), dtype if dtype.bits >= 32 else DType.F32
    u, v = _uniform(key, counter, [(size + 1) // 2, 2], wide).unstacked()
    radius, angle = (-2 * u.apply("maximum", 1e-7).apply("log")).apply("sqrt"), v * math.tau
    pairs = Term.stack([angle.apply("sine") * radius, angle.apply("cosine") * radius]).inst
    return Term(reshaped(cut(reshaped(pairs, [pairs.shape.size]), {0: (0, size)}), dims)).to(dtype)


@BUILT_IN.lowers(
    " ".join(
        f"StatelessRandom{kind}{version}"
        for kind in ("Normal", "Uniform", "UniformInt")
        for version in ("", "V2")
    )
)
def stateless(op: Context, shape: Instruction, *inputs: Instruction) -> Instruction:
    if op.type.endswith("V2"):
        key, counter, algorithm, *bounds = inputs
        require(op.int(algorithm) in _PHILOX, "only the Philox generator is supported")
    else:
        (key, counter), bounds = key_and_counter(op, inputs[0]), list(inputs[1:])
    dims, dtype = op.ints(shape), op.dtype("dtype", DType.F32)
    if not bounds:
        return (_normal if "Normal" in op.type else _uniform)(key, counter, dims, dtype).inst
    low, high = (Term(x).view(DType[f"U{dtype.bits}"]) for x in bounds)
    return (low + _bits(key, counter, dims, low.dtype) % (high - low)).view(dtype).inst
