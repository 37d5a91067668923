"""Merge products that share their left operand, such as attention's `x @ q`, `x @ k`, `x @ v`.

The right operands are joined, which costs nothing where they are constants.
"""

import collections

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("merge-products", merge_products)


def merge_products(module: hlo.Module) -> None:
    """Turn sibling products into one wide product and slices of it."""
    for computation in module.executed_computations:
        for dots in siblings(computation):
            first, last = dots[0], dots[0].shape.rank - 1
            joined = hlo.concatenate([dot.operands[1] for dot in dots], dimension=1)
            wide = hlo.rebuild(first, first.operands[0], joined)
            parts = hlo.split(wide, [dot.shape.dims[last] for dot in dots], dimension=last)
            for dot, part in zip(dots, parts, strict=True):
                dot.replace_with(part)


def siblings(computation: hlo.Computation) -> list[list[hlo.Instruction]]:
    # Products with equally many products before them cannot depend on one another.
    depths: dict[hlo.Instruction, int] = {}
    groups = collections.defaultdict(list)
    for inst in computation.post_order():
        depths[inst] = max((depths[x] for x in inst.predecessors), default=0)
        if multiplies_by_matrix(inst):
            depths[inst] += 1
            groups[inst.operands[0], depths[inst], *sorted(inst.attrs.items())].append(inst)
    return [dots for dots in groups.values() if len(dots) > 1]


def multiplies_by_matrix(inst: hlo.Instruction) -> bool:
    return (
        inst.opcode == "dot"
        and inst.operands[1].shape.rank == 2
        and inst.attr("rhs_contracting_dims") == (0,)
        and not inst.attr("rhs_batch_dims")
        and all(x.dtype is inst.dtype for x in inst.operands)
    )
