"""Random numbers. They follow TensorFlow's distributions, but not its sequences."""

from __future__ import annotations

from hloom import hlo
from hloom.hlo import Instruction, Shape
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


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
