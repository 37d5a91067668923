"""Turn `x / broadcast(y)` into `x * broadcast(1 / y)`, which divides far less often.

The result is rounded twice, and `1 / y` can overflow, so hloom does not do this by itself.
"""

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "reciprocal_min_reuse",
        default=16,
        minimum=1,
        help="How many divisions one reciprocal must stand in for.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("reciprocal", multiply_by_reciprocals)


def multiply_by_reciprocals(module: hlo.Module, flags: hloom.Flags) -> None:
    """Replace each division by a broadcast with a multiplication."""
    # An extra option needs no definition, which suits an experiment.
    narrowest = 16 if "reciprocal_in_half_precision" in flags.xla_backend_extra_options else 32
    for inst in module.post_order():
        if inst.opcode != "divide" or not inst.dtype.is_float or inst.dtype.bits < narrowest:
            continue
        x, spread = inst.operands
        if spread.opcode != "broadcast":
            continue
        (y,) = spread.operands
        if spread.shape.size >= flags.reciprocal_min_reuse * y.shape.size:
            reciprocal = hlo.divide(hlo.full_like(y, 1), y)
            inst.replace_with(hlo.multiply(x, spread.clone([reciprocal])))
