"""Random arguments on which a program computes something worth comparing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hloom import hlo
from hloom.errors import HloomError
from hloom.evaluator.engine import reached
from hloom.evaluator.values import TOKEN, Value, convert

_NEED_POSITIVE = {"log", "log2", "rsqrt", "sqrt"}
_REARRANGING = {
    "bitcast",
    "broadcast",
    "convert",
    "copy",
    "reshape",
    "reverse",
    "slice",
    "transpose",
}


class Role(NamedTuple):
    """What a value's users need of it if their results are to stay finite."""

    positive: bool = False
    """Its root or logarithm is taken, as with a variance."""
    fan_in: int = 1
    """It is a weight in sums of this many products."""


def random_arguments(target: hlo.Module | hlo.Computation, seed: int = 0) -> list[Value]:
    """Draw a value for each parameter. The same seed gives the same values.

    Floats are normally distributed, but weights are scaled down as in an untrained network, and
    what a root or logarithm is taken of lies near 1. Integers are small, so that they can serve as
    indices and trip counts.
    """
    computation = target.entry if isinstance(target, hlo.Module) else target
    generator, roles = np.random.default_rng(seed), _roles(computation)
    try:
        return [_draw(generator, p.shape, roles.get(p, Role())) for p in computation.parameters]
    except MemoryError as error:
        raise HloomError(f"out of memory for {computation.name}'s arguments: {error}") from None


def _draw(generator: np.random.Generator, shape: hlo.Shape, role: Role) -> Value:
    dtype, dims = shape.dtype, shape.dims
    if shape.is_tuple:
        return tuple(_draw(generator, part, role) for part in shape.elements)
    if not shape.is_array:
        return TOKEN
    if dtype.is_complex:
        values = generator.standard_normal((*dims, 2)) @ np.array([1, 1j])
    elif dtype.is_float and (role.positive or dtype is hlo.DType.F8E8M0FNU):
        values = generator.uniform(0.5, 1.5, dims)
    elif dtype.is_float:
        values = generator.normal(0, 1 / math.sqrt(role.fan_in), dims)
    elif dtype.is_integer:
        values = generator.integers(-8 if dtype.is_signed else 0, 8, dims)
    else:
        values = generator.integers(0, 2, dims)
    return convert(np.asarray(values), dtype)


def _roles(entry: hlo.Computation) -> dict[hlo.Instruction, Role]:
    roles: dict[hlo.Instruction, Role] = {}
    for computation in reached([entry]):
        for inst in reversed(list(computation.post_order())):
            for operand, role in _operand_roles(inst, roles):
                known = roles.get(operand, Role())
                roles[operand] = Role(
                    known.positive or role.positive, max(known.fan_in, role.fan_in)
                )
    return roles


def _operand_roles(
    inst: hlo.Instruction, roles: dict[hlo.Instruction, Role]
) -> Iterator[tuple[hlo.Instruction, Role]]:
    own, operands = roles.get(inst, Role()), inst.operands
    if inst.opcode in _REARRANGING:
        yield operands[0], own
    elif inst.opcode in _NEED_POSITIVE:
        yield operands[0], Role(positive=True)
    elif inst.opcode == "batch-norm-inference":
        yield operands[4], Role(positive=True)
    elif inst.opcode == "batch-norm-grad":
        yield operands[3], Role(positive=True)
    elif inst.opcode in ("add", "multiply") and own.positive and operands[0] is not operands[1]:
        yield from ((operand, Role(positive=True)) for operand in operands)
    elif inst.opcode in ("dot", "convolution"):
        dims = operands[1].shape.dims
        if inst.opcode == "dot":
            summed = inst.attr("rhs_contracting_dims")
        else:
            summed = (inst.attr("dim_labels").kernel_input, *inst.attr("dim_labels").kernel_spatial)
        yield operands[1], Role(fan_in=math.prod(dims[d] for d in summed))
    elif inst.opcode in ("call", "fusion"):
        for operand, parameter in zip(
            operands, inst.called_computations[0].parameters, strict=True
        ):
            yield operand, roles.get(parameter, Role())
