"""What each op demands of layouts."""

from __future__ import annotations

import hloom
from hloom import hlo

CONTROL_FLOW = frozenset({"while", "conditional", "call"})

_SHARE_LAYOUT = frozenset({
    *(opcode for opcode, op in hlo.OPS.items() if op.elementwise and opcode != "copy"),
    "concatenate", "pad", "slice", "dynamic-slice", "dynamic-update-slice", "reverse", "map",
    "reduce-window", "select-and-scatter", "scatter", "sort", "set-dimension-size",
    "batch-norm-inference", "batch-norm-training", "batch-norm-grad",
})  # fmt: skip
"""Their results and operands have one layout, as far as these have the first result's rank."""

CARRY_LAYOUT = frozenset(
    {"transpose", "reshape", "broadcast", "reduce", "gather", "copy", "bitcast-convert"}
)
"""They take any layouts, but are quickest if operand and result are in the same order."""

ANY_LAYOUT = frozenset({"dot", "convolution", "constant", "iota", "get-dimension-size"})
"""They take any layouts, and have no preference."""

HAND_ON = frozenset({"opt-barrier", "domain", "add-dependency"})
"""Their result is their first operand."""

_SEE_BYTES = frozenset({"bitcast", "infeed", "outfeed", "send", "send-done", "recv", "recv-done"})
_CONSTRAINTS = "operand_layout_constraints"


def flow_calls(computation: hlo.Computation) -> list[tuple[hlo.Instruction, hlo.Computation]]:
    flow = (x for x in computation.instructions if x.opcode in CONTROL_FLOW)
    return [(inst, callee) for inst in flow for callee in inst.called_computations]


def shares_layout(inst: hlo.Instruction) -> bool:
    if inst.opcode == "bitcast-convert":  # Between two widths, it adds or drops a dimension.
        return inst.shape.rank == inst.operands[0].shape.rank
    return inst.opcode in _SHARE_LAYOUT


def keeps_layouts(inst: hlo.Instruction) -> bool:
    """Whether the layouts of its operands and result are part of what the instruction means."""
    return inst.opcode in _SEE_BYTES or inst.opcode not in hlo.OPS


def constrained_operands(inst: hlo.Instruction) -> tuple[hlo.Shape, ...] | None:
    """The shapes in a custom call's `operand_layout_constraints`, if it has that attribute."""
    text = inst.attrs.get(_CONSTRAINTS)
    if text is None:
        return None
    try:
        shapes = hlo.parse_shape(f"({text.strip().removeprefix('{').removesuffix('}')})")
    except hlo.ParseError:
        shapes = None
    operands = hlo.Shape.tuple_of(x.shape for x in inst.operands)
    if shapes is None or not shapes.is_compatible(operands):
        raise hloom.InvalidHloError(
            f"{inst.name} in {inst.computation.name}: {_CONSTRAINTS} must list the operands' "
            f"shapes, {operands.text(layouts=False)}, each with a layout, not {text}"
        )
    return shapes.elements
