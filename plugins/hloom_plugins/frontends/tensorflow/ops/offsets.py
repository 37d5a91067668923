"""Reason about indices that are known only in part, such as the bounds of `x[i : i + 2, 0]`."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import unstacked

_Sum = dict[Instruction | None, int]
"""A multiple of each unknown, and under None a number."""


def elements(op: Context, vector: Instruction) -> list[Instruction]:
    """The scalars of a vector. Those that were packed into it stay as constant as they were."""
    if op.is_constant(vector):
        return [*map(hlo.constant, op.constant(vector).ravel())]
    if vector.opcode == "concatenate":
        return [x for part in vector.operands for x in _scalars(part)]
    return _scalars(vector)


def _scalars(x: Instruction) -> list[Instruction]:
    return (
        [x.operands[0]] if x.opcode == "reshape" and not x.operands[0].shape.rank else unstacked(x)
    )


def difference(op: Context, a: Instruction, b: Instruction) -> int:
    """`a - b`, which must be known although the two need not be."""
    sums: dict[Instruction, _Sum] = {}

    def operands(x: Instruction) -> Sequence[Instruction]:
        is_linear = x.opcode in ("add", "subtract", "multiply") and not op.is_constant(x)
        return x.operands if is_linear else ()

    for x in hlo.post_order([a, b], operands):
        parts = [sums[operand] for operand in operands(x)]
        if op.is_constant(x):
            sums[x] = {None: op.int(x)}
        elif parts and x.opcode != "multiply":
            sums[x] = _added(parts[0], parts[1], 1 if x.opcode == "add" else -1)
        elif factors := [i for i, part in enumerate(parts) if part.keys() <= {None}]:
            sums[x] = _added({}, parts[1 - factors[0]], parts[factors[0]].get(None, 0))
        else:
            sums[x] = {x: 1}
    total = _added(sums[a], sums[b], -1)
    return total.get(None, 0) if total.keys() <= {None} else op.int(a) - op.int(b)


def _added(a: _Sum, b: _Sum, times: int) -> _Sum:
    total = {key: a.get(key, 0) + times * b.get(key, 0) for key in a.keys() | b.keys()}
    return {key: count for key, count in total.items() if count}
