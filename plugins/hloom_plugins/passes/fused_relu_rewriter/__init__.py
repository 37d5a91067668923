"""Merge a forward convolution with the scales, addends and ReLU that follow it."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, ConvCall, ConvSupport
from hloom_plugins.passes.fused_relu_rewriter.chains import followers
from hloom_plugins.passes.fused_relu_rewriter.steps import STEPS, Step

_BATCH_NORM = "batch-norm"


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    parts = (_BATCH_NORM, *STEPS)
    flags.add(
        "conv_fused_parts",
        default=parts,
        choices=parts,
        help="What fused-relu-rewriter may merge into a convolution.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("fused-relu-rewriter", fuse_epilogues)


def fuse_epilogues(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Make one call of max(0, a1*conv + a2*side + bias), and fold batch norm into filters."""
    support = hooks.hloom_conv_support(flags=flags)
    if support is None:
        return
    steps = [step for name, step in STEPS.items() if name in flags.conv_fused_parts]
    for inst in module.executed_instructions():
        call = ConvCall.of(inst)
        if call is None or not (call.kind.is_forward and call.result.dtype.is_float):
            continue
        result = next(followers(inst), None)
        if result is None or result.opcode != "get-tuple-element" or result.attr("index") != 0:
            continue
        if _BATCH_NORM in flags.conv_fused_parts and call.has_constant_filter:
            from hloom_plugins.passes.fused_relu_rewriter import batch_norm  # Imports NumPy.

            call, result = batch_norm.fold(call, result)
        _fuse(call, result, steps, support)


def _fuse(call: ConvCall, result: hlo.Instruction, steps: list[Step], support: ConvSupport) -> None:
    """Absorb one user after another, for as long as some step fits and the back end agrees."""
    last = result
    for user in followers(result):
        if len(user.operands) != 2:
            break
        other = user.operands[user.operands[0] is last]
        fused = next(filter(None, (step(call, user.opcode, other) for step in steps)), None)
        if fused is None or not support.accepts(fused):
            break
        call, last = fused._replace(result=user.shape), user
    if last is not result:
        (old,) = result.operands
        new = call.build(old.metadata)
        last.replace_with(hlo.get_tuple_element(new, 0))
        hloom.vlog(1, REPLACING, old, new)
