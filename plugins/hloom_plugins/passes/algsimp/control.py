"""Control flow that is decided at compile time."""

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, match
from hloom_plugins.passes.bitcasts import stand_in

rules = hloom.Rules()


@rules.add(match.op("conditional"))
def constant_conditional(root: Instruction) -> Instruction | None:
    selector, *arguments = root.operands
    if (value := match.splat_value(selector)) is None:
        return None
    index = int(not value) if selector.dtype is DType.PRED else int(value)
    taken = index if 0 <= index < len(arguments) else -1
    branch: hlo.Computation = root.attr("branch_computations")[taken]
    if any(inst.control_predecessors for inst in branch.instructions):
        return None

    twins: dict[Instruction, Instruction] = {}
    for inst in branch.post_order():
        if inst.opcode == "parameter":
            twins[inst] = stand_in(arguments[taken], inst)
        else:
            twins[inst] = inst.clone(twins[x] for x in inst.operands)
    return twins[branch.root]
