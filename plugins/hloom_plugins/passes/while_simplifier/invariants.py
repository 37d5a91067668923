"""Which of a body's instructions are better computed once, before the loop."""

from __future__ import annotations

from collections.abc import Container

from hloom import hlo
from hloom.hlo import Instruction

_FREE = frozenset({
    "broadcast", "constant", "copy", "get-tuple-element", "iota", "reshape", "reverse", "slice",
    "transpose", "tuple",
})  # fmt: skip
_HEAVY = frozenset({"convolution", "dot"})
_MAY_NOT_RETURN = frozenset({"call", "conditional", "custom-call", "fusion", "while"})
_PINNED = frozenset({"after-all", "opt-barrier", "parameter"})


def worth_hoisting(
    body: hlo.Computation, unchanging: Container[Instruction], *, is_sure_to_run: bool
) -> set[Instruction]:
    """Find real work on `unchanging` reads, whose result is no larger than what it is made of."""
    chosen = set()
    stored: dict[Instruction, int] = {}  # For each invariant, the bytes that it comes from.
    for inst in body.post_order():
        if inst in unchanging or inst.opcode == "constant":
            stored[inst] = inst.shape.byte_size
        elif all(x in stored for x in inst.operands) and _may_move(inst, is_sure_to_run):
            size, sources = inst.shape.byte_size, sum(stored[x] for x in set(inst.operands))
            maker = inst.operands[0] if inst.opcode == "get-tuple-element" else inst
            pays = size <= sources or inst.shape.size == 1 or maker.opcode in _HEAVY
            if pays and inst.shape.is_array and maker.opcode not in _FREE:
                chosen.add(inst)
            stored[inst] = size if inst in chosen else min(size, sources)
    return chosen


def _may_move(inst: Instruction, is_sure_to_run: bool) -> bool:
    if inst.opcode in _PINNED or inst.has_side_effects:
        return False
    return is_sure_to_run or inst.opcode not in _MAY_NOT_RETURN
