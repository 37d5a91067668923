"""XLA splits an op that may overlap with others into a `-start` and a `-done`. This joins them."""

from __future__ import annotations

from hloom.errors import UnsupportedError
from hloom.hlo import builders, ops
from hloom.hlo.graph import Instruction
from hloom.hlo.module import Module

_OF_THE_START = "async_execution_thread", "output_to_operand_aliasing", "sharding"


def async_ends(module: Module) -> list[Instruction]:
    """The `-done` of each pair that `join_async` can join."""
    unknown = (x for c in module.computations for x in c.instructions if x.opcode not in ops.OPS)
    return [x for x in unknown if _stem(x, "-done") in (*ops.OPS, "async")]


def join_async(done: Instruction) -> None:
    """Put the plain op in place of a `-done`, its `-start`, and any `-update` between them."""
    stem, chain = _stem(done, "-done"), [done]
    while len(chain[-1].operands) == 1 and _stem(chain[-1].operands[0], "-update") == stem:
        chain.append(chain[-1].operands[0])
    start, *others = chain[-1].operands or [done]
    chain.append(start)
    if others or _stem(start, "-start") != stem or any(len(x.users) > 1 for x in chain[1:]):
        raise UnsupportedError(f"{done.name} must be the only reader of one {stem}-start")
    if stem == "async":
        opcode, attrs = "call", {"to_apply": start.attr("calls")}
    else:
        opcode, attrs = stem, {k: v for k, v in start.attrs.items() if k not in _OF_THE_START}
    joined = builders.make(opcode, *start.operands, shape=done.shape, **attrs)
    joined.name, joined.metadata = start.name, start.metadata
    # What waits for the start need not wait for the end, and could then come before it.
    earlier = [x for inst in chain for x in inst.control_predecessors if x not in chain]
    for inst in chain[1:]:
        inst.drop_control_dependencies()
    done.replace_with(joined)
    for inst in chain[1:]:
        joined.computation.remove(inst)
    for inst in earlier:
        joined.run_after(inst)


def _stem(inst: Instruction, suffix: str) -> str:
    return inst.opcode.removesuffix(suffix) if inst.opcode.endswith(suffix) else ""
