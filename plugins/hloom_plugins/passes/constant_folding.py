"""Compute at compile time whatever depends only on constants."""

import math
from typing import Any

import hloom
from hloom import evaluator, hlo
from hloom.hlo import Instruction, match

rules = hloom.Rules()

# Beside the elementwise ops: those whose cost `_work` can bound. A broadcast is not among them,
# since folding it would store a whole array where a small one was enough.
_FOLDABLE = frozenset({
    "bitcast", "bitcast-convert", "clamp", "concatenate", "convolution", "dot", "dynamic-slice",
    "dynamic-update-slice", "gather", "get-tuple-element", "pad", "reduce", "reduce-window",
    "reshape", "reverse", "scatter", "select", "slice", "sort", "transpose",
})  # fmt: skip

_ONE_BY_ONE = 1000
"""What an element costs where the evaluator may have to visit each in a Python loop."""


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "fold_limit",
        default=4096,
        minimum=0,
        help="Largest result to fold, in elements, if it takes more bytes than its constants.",
    )
    flags.add(
        "fold_work_limit",
        default=2**27,
        minimum=0,
        help="Most work to spend on folding one instruction, in operations on single elements.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("constant-folding", fold_constants)


def fold_constants(
    module: hlo.Module, flags: hloom.Flags, *, layout_sensitive: bool = False
) -> None:
    """Replace instructions that depend only on constants with their values."""
    rules.apply(module, flags, layout_sensitive=layout_sensitive)


def _source(operand: Instruction) -> Instruction:
    return operand.operands[0] if operand.opcode == "broadcast" else operand


def _is_foldable(inst: Instruction) -> bool:
    for operand in inst.operands:
        if _source(operand).opcode not in ("constant", "iota"):
            return False
    return inst.shape.is_array and (inst.opcode in _FOLDABLE or inst.is_elementwise)


@rules.add(match.where(_is_foldable))
def fold(root: Instruction, flags: hloom.Flags) -> Instruction | None:
    stored = [x for x in map(_source, root.operands) if x.opcode == "constant"]
    # If a broadcast or an iota outweighs the real data, the result would spell it out.
    if max(x.shape.size for x in root.operands) > sum(x.shape.size for x in stored):
        return None
    grows = root.shape.byte_size > sum(x.shape.byte_size for x in stored)
    if (grows and root.shape.size > flags.fold_limit) or _work(root) > flags.fold_work_limit:
        return None
    if not all(map(evaluator.can_evaluate, (root, *stored))):
        return None
    return hlo.constant(_value(root))


def _value(inst: Instruction) -> Any:
    if inst.opcode == "constant":
        return hlo.literal_of(inst)
    return evaluator.evaluate(inst, *map(_value, inst.operands))


def _work(inst: Instruction) -> float:
    """Estimate from shapes alone, so that the same module always folds alike."""
    work = inst.shape.size + sum(x.shape.size for x in inst.operands)
    if inst.opcode == "dot":
        lhs = inst.operands[0].shape.dims
        work += inst.shape.size * math.prod(lhs[d] for d in inst.attr("lhs_contracting_dims"))
    elif inst.opcode in ("convolution", "reduce-window"):
        window = inst.attr("window")
        padded = math.prod(w.base_dilation + abs(w.low) + abs(w.high) for w in window)
        taps = math.prod(w.size for w in window)
        work += inst.operands[0].shape.size * padded + inst.shape.size * taps * _depth(inst)
    for callee in inst.called_computations:
        steps = [x for x in callee.instructions if x.operands]
        if not all(x.is_elementwise and not x.shape.dims for x in steps) or callee.callees:
            return math.inf
        work *= max(len(steps), 1) * (1 if inst.opcode.startswith("reduce") else _ONE_BY_ONE)
    return work


def _depth(windowed: Instruction) -> int:
    """How many features each position of a window reads."""
    if windowed.opcode != "convolution":
        return 1
    return int(windowed.operands[1].shape.dims[windowed.attr("dim_labels").kernel_input])
