"""The order in which a computation's instructions run."""

from __future__ import annotations

from hloom import hlo


def schedule(computation: hlo.Computation) -> list[hlo.Instruction]:
    """Order instructions depth first, so that a value is used soon after it is made.

    An instruction that frees more memory than it takes runs as soon as it can.
    """
    height: dict[hlo.Instruction, int] = {}
    for inst in computation.post_order():
        height[inst] = 1 + max((height[x] for x in inst.operands), default=0)

    def inputs(inst: hlo.Instruction) -> list[hlo.Instruction]:
        # The longest chain first, so that short ones do not hold their results while it runs.
        return sorted((*inst.operands, *inst.control_predecessors), key=lambda x: -height[x])

    effects = [inst for inst in height if inst.has_side_effects]
    planned = hlo.post_order([*effects, computation.root], inputs)
    waiting = {inst: {x for x in inputs(inst) if x.predecessors} for inst in planned}

    def frees_memory(inst: hlo.Instruction) -> bool:
        sizes = (x.shape.byte_size for x in set(inst.operands) if x.operands)
        return inst.opcode == "get-tuple-element" or inst.shape.byte_size * 2 <= sum(sizes)

    order: dict[hlo.Instruction, None] = {}
    for first in planned:
        ready = [] if first in order else [first]
        while ready:
            inst = ready.pop()
            order |= dict.fromkeys((*inputs(inst), inst))
            for user in (*inst.users, *inst.control_successors):
                if user in waiting and inst in waiting[user]:
                    waiting[user].remove(inst)
                    if not waiting[user] and frees_memory(user):
                        ready.append(user)
    return list(order)
