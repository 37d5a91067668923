"""Reduce long outer dimensions in two stages: blocks first, and then the blocks' results."""

from __future__ import annotations

import math

import hloom
from hloom import hlo
from hloom.codegen import indexing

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
    smallest = _FEWEST_BLOCKS * flags.reduction_block_size
    for computation in module.executed_computations:
        for inst in computation.post_order():
            if inst.opcode not in ("reduce", "dot") or inst.operands[0].shape.size < smallest:
                continue
            # Narrow floats are summed in f32, and storing the blocks' sums would round them.
            if inst.shape.is_array and (inst.dtype.bits >= 32 or inst.dtype.is_integer):
                reduce = inst if inst.opcode == "reduce" else _as_reduce(inst)
                if reduce and (split := _split(reduce, flags.reduction_block_size)):
                    inst.replace_with(split)


def _as_reduce(dot: hlo.Instruction) -> hlo.Instruction | None:
    """Spell out an inner product."""
    x, y = dot.operands
    summed = dot.attr("lhs_contracting_dims")
    is_inner = not dot.shape.rank and summed == dot.attr("rhs_contracting_dims")
    if not is_inner or not x.dtype is y.dtype is dot.dtype or indexing.is_product(dot):
        return None
    return hlo.reduce(hlo.multiply(x, y), hlo.constant(0, dot.dtype), sorted(summed), "add")


def _split(reduce: hlo.Instruction, block_size: int) -> hlo.Instruction | None:
    (x, initial), reducer = reduce.operands, reduce.attr("to_apply")
    opcode = reducer.root.opcode if set(reducer.root.operands) == set(reducer.parameters) else None
    order = x.shape.layout[::-1]
    dims = [x.shape.dims[d] for d in order]
    is_reduced = [d in reduce.attr("dimensions") for d in order]
    outer = next((i for i, size in enumerate(dims) if size > 1 and not is_reduced[i]), len(dims))
    length = math.prod(dims[:outer])
    block = max(block_size, _FEWEST_STEPS * reduce.shape.size)
    fewest = -(-block * length // x.shape.size)
    if opcode not in (*_IDENTITIES, *_IDEMPOTENT) or length < _FEWEST_BLOCKS * fewest:
        return None
    # Blocks that divide the length leave no remainder, which would need a kernel of its own.
    lengths = range(fewest, min(8 * fewest, length // _FEWEST_BLOCKS) + 1)
    steps = next((n for n in lengths if length % n == 0), fewest)

    inner = [i for i, flag in enumerate(is_reduced[outer:], 1) if flag]
    start = hlo.constant(_IDENTITIES[opcode], x.dtype) if opcode in _IDENTITIES else initial
    rows = hlo.bitcast(x, hlo.Shape.array(x.dtype, [length, *dims[outer:]]))
    whole, others = length - length % steps, [(0, size) for size in dims[outer:]]
    head = rows if whole == length else hlo.slice(rows, [(0, whole), *others])
    blocks = hlo.bitcast(head, hlo.Shape.array(x.dtype, [whole // steps, steps, *dims[outer:]]))
    partials = hlo.reduce(blocks, start, [1, *(i + 1 for i in inner)], reducer)
    total = hlo.reduce(partials, initial, [0], reducer)
    if whole < length:
        rest = hlo.slice(rows, [(whole, length), *others])
        total = hlo.make(opcode, total, hlo.reduce(rest, start, [0, *inner], reducer))

    kept = [d for d in order if d not in reduce.attr("dimensions")]
    total = hlo.reshape(total, [x.shape.dims[d] for d in kept])
    back = [kept.index(d) for d in sorted(kept)]
    return hlo.make("transpose", total, shape=reduce.shape, dimensions=back)
