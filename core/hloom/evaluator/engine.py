"""The table of op functions, and the loop that runs a computation with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hloom.evaluator.values import Array, Value
from hloom.hlo import Computation, Instruction, post_order

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}
"""For each opcode, `function(inst, *operands)`. It never writes to an operand, and may return a
view of one."""

POINTWISE = {"parameter"}
"""The opcodes whose function, given arrays where the HLO has scalars, acts on each element."""


def op(*opcodes: str, pointwise: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPS.update(dict.fromkeys(opcodes, function))
        if pointwise:
            POINTWISE.update(opcodes)
        return function

    return register


def run(computation: Computation, arguments: Sequence[Any]) -> Any:
    """Compute the root's value, dropping each other value once its last user has read it."""
    values: dict[Instruction, Value] = {}
    readers: dict[Instruction, int] = {}
    for inst in computation.post_order():
        if inst.opcode == "parameter":
            values[inst] = arguments[inst.attr("number")]
        else:
            values[inst] = compute(inst, [values[x] for x in inst.operands])
        readers[inst] = len(inst.users) + inst.is_root
        for operand in set(inst.operands):
            readers[operand] -= 1
            if not readers[operand]:
                del values[operand]
    return values[computation.root]


def compute(inst: Instruction, operands: Sequence[Any]) -> Value:
    value = OPS[inst.opcode](inst, *operands)
    return value if isinstance(value, tuple) else np.asarray(value)  # NumPy may return a scalar.


def vectorized(computation: Computation) -> Callable[..., list[Array]]:
    """Turn a computation on scalars into a function from arrays of one shape to a list of them."""
    results = computation.root.shape
    dtypes = [leaf.dtype.numpy for _, leaf in results.leaves()]

    def call(*arguments: Array) -> list[Array]:
        result = run(computation, arguments)
        return list(result) if results.is_tuple else [result]

    def all_at_once(*arrays: Array) -> list[Array]:
        return [np.broadcast_to(result, arrays[0].shape) for result in call(*arrays)]

    def one_by_one(*arrays: Array) -> list[Array]:
        outputs = [np.empty(arrays[0].shape, dtype) for dtype in dtypes]
        for index in np.ndindex(arrays[0].shape):
            scalars = call(*(np.asarray(x[index]) for x in arrays))
            for output, scalar in zip(outputs, scalars, strict=True):
                output[index] = scalar
        return outputs

    is_pointwise = all(
        inst.opcode in POINTWISE and not any(leaf.dims for _, leaf in inst.shape.leaves())
        for callee in reached([computation])
        for inst in callee.instructions
    )
    return all_at_once if is_pointwise else one_by_one


def reached(computations: Sequence[Computation]) -> list[Computation]:
    """List these computations and all that they call, callees first."""
    return post_order(computations, lambda computation: computation.callees)
