"""What the computation of a reduction does."""

from __future__ import annotations

from hloom.errors import UnsupportedError
from hloom.hlo import builders, ops
from hloom.hlo.dtypes import DType
from hloom.hlo.graph import Computation, Instruction


def reducer_opcode(reducer: Computation) -> str | None:
    """The op, if all that a computation does is apply a commutative one to its two parameters."""
    root, op = reducer.root, ops.OPS.get(reducer.root.opcode)
    is_plain = len(reducer.parameters) == 2 and set(root.operands) == set(reducer.parameters)
    return root.opcode if is_plain and op and op.commutative else None


def reducer_for(collective: Instruction, dtype: DType) -> Computation:
    """Its `to_apply` for one operand. XLA combines operands of several types under one."""
    reducer: Computation = collective.attr("to_apply")
    if reducer.root.dtype is dtype:
        return reducer
    if opcode := reducer_opcode(reducer):
        return builders.scalar_computation(opcode, dtype)
    raise UnsupportedError(f"{collective.name}: {reducer.name} does not apply to {dtype}")
