"""Elementwise ops move ahead of broadcasts, to do less work, and of reshapes, which then cancel."""

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Shape, match
from hloom_plugins.passes.algsimp.dimensions import squeezed
from hloom_plugins.passes.algsimp.reshaping import reshaped

rules = hloom.Rules()
_VIEWS = frozenset({"reshape", "broadcast"})
_ELEMENTWISE = [opcode for opcode, traits in hlo.OPS.items() if traits.elementwise]


def _elementwise_of(operand: match.Pattern) -> match.Pattern:
    arities = (match.op(_ELEMENTWISE, *[operand] * count) for count in (1, 2, 3))
    return match.either(*arities).where(lambda inst: inst.is_elementwise)


@rules.add(_elementwise_of(match.broadcast()))
def compute_before_broadcast(root: Instruction) -> Instruction | None:
    widest = max(root.operands, key=lambda x: x.operands[0].shape.rank)
    dims, places = widest.operands[0].shape.dims, widest.attr("dimensions")
    if any(d not in places for x in root.operands for d in x.attr("dimensions")):
        return None

    def narrowed(x: Instruction) -> Instruction:
        if x.attr("dimensions") == places:
            return x.operands[0]
        dimensions = [places.index(d) for d in x.attr("dimensions")]
        return hlo.broadcast(x.operands[0], dims, dimensions=dimensions)

    small = root.clone(map(narrowed, root.operands), Shape.array(root.dtype, dims))
    return hlo.broadcast(small, root.shape.dims, dimensions=places)


@rules.add(_elementwise_of(match.op(_VIEWS)))
def compute_before_reshape(root: Instruction) -> Instruction | None:
    sources = [x.operands[0] for x in root.operands if x.opcode == "reshape"]
    if not sources or any(squeezed(x.shape.dims) != squeezed(root.shape.dims) for x in sources):
        return None
    if any(x.opcode in _VIEWS for x in sources):
        return None  # The new op would qualify too, and hand the reshapes back.
    dims = min((x.shape.dims for x in sources), key=len)
    operands = (
        reshaped(x.operands[0] if x.opcode == "reshape" else x, dims) for x in root.operands
    )
    return hlo.reshape(root.clone(operands, Shape.array(root.dtype, dims)), root.shape.dims)
