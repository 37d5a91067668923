"""Layout assignment: choose the order in memory of each array's dimensions."""

import functools

import hloom
from hloom import hlo
from hloom_plugins.passes.layout_assignment import rules, verifier
from hloom_plugins.passes.layout_assignment.constraints import Constraints
from hloom_plugins.passes.layout_assignment.convolutions import FORCED, call_layouts
from hloom_plugins.passes.layout_assignment.rewriting import rewrite


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "conv_layout",
        default="auto",
        choices=("auto", *FORCED),
        help="The format of all convolutions. With auto, the back end chooses for each.",
    )
    flags.add(
        "choose_entry_layout",
        default=False,
        help="Without an entry_computation_layout, choose one instead of keeping what is written.",
    )
    for name in FORCED:
        flags.add(
            f"xla_gpu_force_conv_{name}",
            default=False,
            help=f"Run cuDNN's convolutions in {name.upper()}, where their type allows it.",
        )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("layout-assignment", assign_layouts)
    passes.add("layout-verifier", verify_layouts)


def assign_layouts(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Give convolutions the layouts that the back end prefers, and spread them with few copies."""
    if not flags.choose_entry_layout:
        module.entry_layout = module.entry_layout or module.entry.signature
    computations = module.executed_computations
    convolutions = call_layouts(computations, flags, hooks)
    if convolutions or not _row_major_suits(module, computations):
        constraints = Constraints(module, computations, convolutions)
        constraints.graph.solve()
        rewrite(computations, constraints)
    else:
        for computation in computations:
            for inst in computation.instructions:
                inst.shape = _row_major(inst.shape)
    module.entry_layout = module.entry_layout or module.entry.signature


def verify_layouts(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Check that layouts agree wherever an op, a convolution or the caller needs them to."""
    verifier.verify(module, call_layouts(module.executed_computations, flags, hooks))


def _row_major_suits(module: hlo.Module, computations: list[hlo.Computation]) -> bool:
    """Whether nothing can ask for another layout, as in most programs without convolutions."""
    layout = module.entry_layout
    if layout and any(shape != _row_major(shape) for shape in (*layout.parameters, layout.result)):
        return False
    return not any(
        inst.opcode in ("fusion", "custom-call")
        or rules.keeps_layouts(inst)
        or inst.shape.layout_details
        for computation in computations
        for inst in computation.instructions
    )


@functools.lru_cache(maxsize=4096)
def _row_major(shape: hlo.Shape) -> hlo.Shape:
    return shape.with_default_layout()
