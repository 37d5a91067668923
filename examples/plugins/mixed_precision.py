"""Mixed precision: products and convolutions read bf16, and still sum and return f32."""

import hloom
from hloom import hlo
from hloom.hlo import DType


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "bf16_ops",
        default=["dot", "convolution"],
        choices=["dot", "convolution"],
        help="The ops whose f32 operands are rounded to bf16.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("mixed-precision", round_operands)


def round_operands(module: hlo.Module, flags: hloom.Flags) -> None:
    """Round the f32 operands of products to bf16, unless they ask for the highest precision."""
    for inst in module.executed_instructions():
        if (
            inst.opcode in flags.bf16_ops
            and all(x.dtype is DType.F32 for x in inst.operands)
            and "highest" not in inst.attr("operand_precision")
        ):
            inst.replace_with(inst.clone([hlo.convert(x, DType.BF16) for x in inst.operands]))
