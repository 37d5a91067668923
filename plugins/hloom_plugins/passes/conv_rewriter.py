"""Turn convolutions, and the gradients that are spelt as convolutions, into a back end's calls."""

from __future__ import annotations

from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, ConvCall, Kind, Role, gradients


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "conv_kinds",
        default=tuple(_MATCHERS),
        choices=_MATCHERS,
        help="What conv-rewriter looks for. A gradient that is left out counts as forward.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("conv-rewriter", rewrite_convolutions)


def rewrite_convolutions(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Turn forward, backward-input and backward-filter convolutions into custom calls."""
    support = hooks.hloom_conv_support(flags=flags)
    if support is None:
        return
    matchers = [matcher for name, matcher in _MATCHERS.items() if name in flags.conv_kinds]
    for inst in module.executed_instructions():
        if inst.opcode != "convolution" or not all(map(_is_plain, (inst, *inst.operands))):
            continue
        for matcher in matchers:
            call = matcher(_as_written(inst, support.library), inst.attr("batch_group_count"))
            if call and support.accepts(call):
                new = call.build(inst.metadata)
                inst.replace_with(hlo.get_tuple_element(new, 0))
                hloom.vlog(1, REPLACING, inst, new)
                break


def _is_plain(x: hlo.Instruction) -> bool:
    return x.shape.size > 0 and not x.shape.dynamic_dims


def _as_written(conv: hlo.Instruction, library: str) -> ConvCall:
    """The convolution taken for a forward one, leaving aside its batch groups."""
    names = "window", "dim_labels", "feature_group_count", "operand_precision"
    return ConvCall(library, Kind.FORWARD, conv.operands, conv.shape, *map(conv.attr, names))


def _backward_input(conv: ConvCall, batch_groups: int) -> ConvCall | None:
    if batch_groups > 1 or any(dim.stride > 1 or dim.reversed for dim in conv.window):
        return None
    gradient, rhs = conv.operands
    kernel = _unreversed(rhs, conv.labels.kernel_spatial)
    # Without a reverse to go by, only base dilation tells a gradient from a forward convolution.
    if kernel is None and any(dim.base_dilation > 1 for dim in conv.window):
        if all(dim.size == 1 for dim in conv.window):
            kernel = rhs
        elif rhs.opcode == "constant":
            kernel = hlo.reverse(rhs, conv.labels.kernel_spatial)
    if kernel is None:
        return None
    depthwise = conv.is_depthwise and conv.features(Role.OUTPUT) == conv.groups
    if not depthwise:
        kernel = gradients.input_gradient_filter(kernel, conv.labels, conv.groups)
    window = map(gradients.input_gradient_window, conv.window)
    sizes = conv.spatial_sizes(Role.OUTPUT), conv.spatial_sizes(Role.INPUT)
    return conv._replace(
        kind=Kind.BACKWARD_INPUT,
        operands=(gradient, kernel),
        window=tuple(map(gradients.fitted, window, *sizes)),
        labels=gradients.input_gradient_labels(conv.labels, depthwise=depthwise),
    )


def _unreversed(x: hlo.Instruction, spatial: Sequence[int]) -> hlo.Instruction | None:
    """What `x` is the spatial reverse of, perhaps through a reshape of dimensions of size 1."""
    reverse = x.operands[0] if x.opcode == "reshape" else x
    if reverse.opcode != "reverse":
        return None
    dimensions = reverse.attr("dimensions")
    before = [(n, d in dimensions) for d, n in enumerate(reverse.shape.dims) if n > 1]
    after = [(n, d in spatial) for d, n in enumerate(x.shape.dims) if n > 1]
    if before != after:
        return None
    return reverse.operands[0] if x is reverse else x.clone(reverse.operands)


def _backward_filter(conv: ConvCall, batch_groups: int) -> ConvCall | None:
    if conv.groups > 1 or any(dim.reversed for dim in conv.window):
        return None
    # The "filter" of a filter gradient is an output gradient, which tends to be the larger.
    taps, results = conv.spatial_sizes(Role.FILTER), conv.spatial_sizes(Role.OUTPUT)
    is_larger = [k > r for k, r in zip(taps, results, strict=True) if (k, r) != (1, 1)]
    if not any(is_larger) and batch_groups == 1:
        return None
    if not all(is_larger) and all(dim.dilation == 1 for dim in conv.window):
        return None
    window = map(gradients.filter_gradient_window, conv.window, results)
    return conv._replace(
        kind=Kind.BACKWARD_FILTER,
        window=tuple(map(gradients.fitted, window, conv.spatial_sizes(Role.INPUT), taps)),
        labels=gradients.filter_gradient_labels(conv.labels),
        groups=batch_groups,
    )


def _forward(conv: ConvCall, batch_groups: int) -> ConvCall | None:
    if batch_groups == 1:
        return conv
    (x, kernel), labels = conv.operands, conv.labels
    x = gradients.move_groups(x, batch_groups, labels.input_batch, labels.input_feature)
    return conv._replace(operands=(x, kernel), groups=batch_groups)


_MATCHERS = {
    "backward-input": _backward_input,
    "backward-filter": _backward_filter,
    "forward": _forward,
}
"""In the order in which they are tried."""
