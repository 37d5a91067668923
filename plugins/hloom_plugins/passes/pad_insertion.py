"""Move the padding and dilation that a back end does not want out of its convolution calls."""

from __future__ import annotations

from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom_plugins.convolution import REPLACING, ConvCall, Role

_KINDS = ("forward", "backward-input", "backward-filter")


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "conv_pad_kinds",
        default=_KINDS,
        choices=_KINDS,
        help="The kinds of call that pad-insertion may change. Fused calls count as forward.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("pad-insertion", insert_pads)


def insert_pads(module: hlo.Module, flags: hloom.Flags, hooks: hloom.Hooks) -> None:
    """Turn padding and dilation into `pad` and `slice`, where the back end asks for that."""
    support = hooks.hloom_conv_support(flags=flags)
    if support is None:
        return
    for inst in module.executed_instructions():
        call = ConvCall.of(inst)
        if call is None or _kind_name(call) not in flags.conv_pad_kinds:
            continue
        window = support.legal_window(call)
        if window != call.window:
            new = _replace(inst, call, window)
            hloom.vlog(1, REPLACING, inst, new)


def _kind_name(call: ConvCall) -> str:
    return "forward" if call.kind.is_forward else call.kind.name.lower().replace("_", "-")


def _replace(
    inst: hlo.Instruction, call: ConvCall, window: Sequence[hlo.WindowDim]
) -> hlo.Instruction:
    """Pad the input and the filter. Where the result is the gradient of one, undo that padding."""
    changes = list(zip(call.window, window, strict=True))
    if not all(_is_reachable(old, new) for old, new in changes):
        raise hloom.PluginError(f"no padding gives {inst.name} the window that its back end wants")
    spatial = {
        Role.INPUT: [
            hlo.Padding(
                old.low - new.low, old.high - new.high, old.base_dilation - new.base_dilation
            )
            for old, new in changes
        ],
        Role.FILTER: [hlo.Padding(interior=old.dilation - new.dilation) for old, new in changes],
        Role.OUTPUT: [hlo.Padding()] * len(window),
    }
    *for_operands, for_result = (_all_dimensions(call, r, spatial[r]) for r in call.kind.roles)
    grown = map(_padded_size, call.result.dims, for_result)
    new = call._replace(
        operands=(*map(_padded, call.operands, for_operands), *call.operands[2:]),
        result=hlo.Shape.array(call.result.dtype, grown, call.result.layout),
        window=tuple(
            new._replace(size=old.size if new.dilation > 1 else old.extent) for old, new in changes
        ),
    ).build(inst.metadata)
    if any(map(any, for_result)):
        result = _unpadded(hlo.get_tuple_element(new, 0), for_result)
        inst.replace_with(hlo.tuple(result, hlo.get_tuple_element(new, 1)))
    else:
        inst.replace_with(new)
    return new


def _is_reachable(old: hlo.WindowDim, new: hlo.WindowDim) -> bool:
    edges = (old.low, new.low), (old.high, new.high)
    return (
        all(min(before, 0) <= after <= max(before, 0) for before, after in edges)
        and new.dilation in (1, old.dilation)
        and (new.base_dilation == 1 or new._replace(dilation=old.dilation) == old)
        and (new.stride, new.reversed) == (old.stride, old.reversed)
    )


def _all_dimensions(call: ConvCall, role: Role, spatial: list[hlo.Padding]) -> list[hlo.Padding]:
    by_dimension = dict(zip(role.dimensions(call.labels)[2], spatial, strict=True))
    return [by_dimension.get(d, hlo.Padding()) for d in range(call.result.rank)]


def _padded_size(size: int, padding: hlo.Padding) -> int:
    return padding.low + hlo.dilated(size, padding.interior + 1) + padding.high


def _padded(x: hlo.Instruction, padding: Sequence[hlo.Padding]) -> hlo.Instruction:
    """A `pad` for what is positive, then a `slice` for what is negative."""
    positive = [hlo.Padding(max(p.low, 0), max(p.high, 0), p.interior) for p in padding]
    if any(map(any, positive)):
        x = _in_layout_of(x, hlo.pad(x, hlo.constant(0, x.dtype), positive))
    sizes = zip(x.shape.dims, padding, strict=True)
    return _sliced(x, [hlo.Span(max(-p.low, 0), n + min(p.high, 0)) for n, p in sizes])


def _unpadded(x: hlo.Instruction, padding: Sequence[hlo.Padding]) -> hlo.Instruction:
    x = _padded(x, [hlo.Padding(-p.low, -p.high) for p in padding])
    sizes = zip(x.shape.dims, padding, strict=True)
    return _sliced(x, [hlo.Span(0, n, p.interior + 1) for n, p in sizes])


def _sliced(x: hlo.Instruction, spans: list[hlo.Span]) -> hlo.Instruction:
    is_whole = spans == [hlo.Span(0, n) for n in x.shape.dims]
    return x if is_whole else _in_layout_of(x, hlo.slice(x, spans))


def _in_layout_of(x: hlo.Instruction, new: hlo.Instruction) -> hlo.Instruction:
    new.shape = new.shape.with_layout(x.shape.layout)
    return new
