"""Reduce long outer dimensions in two stages: blocks first, and then the blocks' results."""

from __future__ import annotations

import math

import hloom
from hloom import hlo

_IDENTITIES = {"add": -0.0, "multiply": 1}
_IDEMPOTENT = ("maximum", "minimum", "and", "or")
_FEWEST_STEPS = 16  # In a block. The blocks' results are extra memory traffic.
_FEWEST_BLOCKS = 4


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "reduction_block_size",
        default=16384,
        minimum=1,
        help="The elements that one block of a long reduction reads.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("reduction-splitter", split_reductions)


def split_reductions(module: hlo.Module, flags: hloom.Flags) -> None:
    """Cut reductions along outer dimensions into blocks, which threads can share."""
    for computation in module.executed_computations:
        for inst in computation.post_order():
            # Narrow floats are summed in f32, and storing the blocks' sums would round them.
            if (
                inst.opcode == "reduce"
                and inst.shape.is_array
                and (inst.dtype.bits >= 32 or not inst.dtype.is_float)
            ):
                _split(inst, flags.reduction_block_size)


def _split(reduce: hlo.Instruction, block_size: int) -> None:
    (x, initial), reducer = reduce.operands, reduce.attr("to_apply")
    opcode = reducer.root.opcode if set(reducer.root.operands) == set(reducer.parameters) else None
    if opcode not in (*_IDENTITIES, *_IDEMPOTENT):
        return
    order = x.shape.layout[::-1]
    dims = [x.shape.dims[d] for d in order]
    reduced = [d in reduce.attr("dimensions") for d in order]
    outer = next((i for i, size in enumerate(dims) if size > 1 and not reduced[i]), len(dims))
    # What few rows lie outside the first reduced dimension do not keep threads busy.
    if x.shape.size < _FEWEST_BLOCKS * block_size or not any(reduced[:outer]):
        return
    length = math.prod(dims[:outer])
    steps = max(
        block_size * length // x.shape.size,
        _FEWEST_STEPS * length * reduce.shape.size // x.shape.size,
        1,
    )
    divisors = (
        n for n in range(steps, min(8 * steps, length // _FEWEST_BLOCKS) + 1) if length % n == 0
    )
    if (steps := next(divisors, 0)) == 0:
        return

    blocked = [length // steps, steps, *dims[outer:]]
    inner = [1, *(i + 2 for i, is_reduced in enumerate(reduced[outer:]) if is_reduced)]
    start = hlo.constant(_IDENTITIES[opcode], x.dtype) if opcode in _IDENTITIES else initial
    blocks = hlo.reduce(hlo.bitcast(x, hlo.Shape.array(x.dtype, blocked)), start, inner, reducer)
    total = hlo.reduce(blocks, initial, [0], reducer)
    kept = [d for d in order if d not in reduce.attr("dimensions")]
    squeezed = hlo.reshape(total, [x.shape.dims[d] for d in kept])
    back = [kept.index(d) for d in sorted(kept)]
    reduce.replace_with(hlo.make("transpose", squeezed, shape=reduce.shape, dimensions=back))
