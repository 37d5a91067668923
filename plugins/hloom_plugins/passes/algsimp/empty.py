"""Arrays without elements."""

import hloom
from hloom import hlo
from hloom.hlo import Instruction, match

rules = hloom.Rules()
x, value = match.variables("x value")
nothing = match.where(lambda inst: 0 in inst.shape.dims)


@rules.add(nothing)
def empty_result(root: Instruction) -> Instruction | None:
    if root.opcode in ("parameter", "constant") or match.splat_value(root) is not None:
        return None
    return hlo.zeros_like(root)


@rules.add(match.op(("dot", "convolution")))
def empty_sum(root: Instruction) -> Instruction | None:
    return hlo.zeros_like(root) if any(0 in x.shape.dims for x in root.operands) else None


@rules.add(match.op(("pad", "reduce"), nothing, value))
def only_the_fill_value(root: Instruction, value: Instruction) -> Instruction:
    return hlo.broadcast(value, root.shape.dims, dimensions=())


@rules.add(match.concatenate())
def drop_empty_pieces(root: Instruction) -> Instruction | None:
    pieces = [piece for piece in root.operands if piece.shape.size]
    return root.clone(pieces) if 0 < len(pieces) < len(root.operands) else None


@rules.add(match.op("dynamic-update-slice"))
def empty_update(root: Instruction) -> Instruction | None:
    return None if root.operands[1].shape.size else root.operands[0]


@rules.add(match.op("scatter", x, match.anything, nothing))
def empty_scatter(x: Instruction) -> Instruction:
    return x
