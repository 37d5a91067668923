"""A counted loop, for ops that are themselves iterative."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.ops.arrays import expanded, reshaped, without


def repeated(
    name: str, count: int, state: Sequence[Instruction], step: Callable[..., Sequence[Instruction]]
) -> list[Instruction]:
    """Apply `state = step(number, *state)` so many times. All that it reads must be in `state`."""
    first = hlo.tuple(hlo.constant(0, DType.S32), *state)

    def parts(packed: Instruction) -> list[Instruction]:
        return [hlo.get_tuple_element(packed, i) for i in range(len(first.operands))]

    number, *values = parts(hlo.parameter(0, first.shape))
    body = hlo.Computation(
        f"{name}.body", hlo.tuple((Term(number) + 1).inst, *step(number, *values))
    )
    goes_on = Term(parts(hlo.parameter(0, first.shape))[0]) < count
    condition = hlo.Computation(f"{name}.condition", goes_on.inst)
    return parts(hlo.make("while", first, condition=condition, body=body))[1:]


def _starts(x: Instruction, index: Instruction, axis: int) -> list[Instruction]:
    zero = hlo.constant(0, index.dtype)
    return [reshaped(index, ()) if d == axis else zero for d in range(x.shape.rank)]


def item_at(x: Instruction, index: Instruction, axis: int = 0) -> Instruction:
    element = without(x.shape.dims, [axis])
    if not x.shape.dims[axis]:  # Only a loop that never runs can ask for this.
        return hlo.full(Shape.array(x.dtype, element), 0)
    sizes = [1 if d == axis else size for d, size in enumerate(x.shape.dims)]
    return hlo.reshape(hlo.dynamic_slice(x, _starts(x, index, axis), sizes), element)


def with_item_at(x: Instruction, index: Instruction, item: Instruction) -> Instruction:
    if not x.shape.dims[0]:
        return x
    return hlo.dynamic_update_slice(x, expanded(item, 0), _starts(x, index, 0))
