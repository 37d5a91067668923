"""Instructions that hand an operand on unchanged."""

import hloom
from hloom.hlo import Instruction, Padding, match
from hloom_plugins.passes.algsimp.dimensions import Dims, is_increasing

rules = hloom.Rules()
x, dimensions, padding = match.variables("x dimensions padding")


@rules.add(match.op(("reshape", "slice", "convert", "bitcast-convert", "concatenate", "copy"), x))
def same_shape(root: Instruction, x: Instruction) -> Instruction | None:
    return x if root.shape.is_compatible(x.shape) else None


@rules.add(match.bitcast(x))
def same_shape_and_layout(root: Instruction, x: Instruction) -> Instruction | None:
    return x if root.shape == x.shape else None


@rules.add(match.op(("broadcast", "transpose"), x, dimensions=dimensions))
def same_dimensions(root: Instruction, x: Instruction, dimensions: Dims) -> Instruction | None:
    return x if root.shape.dims == x.shape.dims and is_increasing(dimensions) else None


@rules.add(match.pad(x, match.anything, padding=padding))
def no_padding(x: Instruction, padding: tuple[Padding, ...]) -> Instruction | None:
    return None if any(map(any, padding)) else x


@rules.add(match.reverse(x, dimensions=dimensions))
def nothing_to_reverse(x: Instruction, dimensions: Dims) -> Instruction | None:
    return x if all(x.shape.dims[d] == 1 for d in dimensions) else None


@rules.add(match.op("dynamic-slice"))
def whole_dynamic_slice(root: Instruction) -> Instruction | None:
    return root.operands[0] if root.operands[0].shape.dims == root.shape.dims else None


@rules.add(match.op("dynamic-update-slice"))
def whole_update(root: Instruction) -> Instruction | None:
    return root.operands[1] if root.operands[1].shape.dims == root.shape.dims else None
