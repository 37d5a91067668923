"""Dots, convolutions and reductions absorb the transposes and pads around them."""

import math
from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Padding, Shape, WindowDim, match
from hloom_plugins.passes.algsimp.dimensions import Dims, inverse, is_increasing

rules = hloom.Rules()
x, other, order, padding, fill, initial = match.variables("x other order padding fill initial")
transposed = match.transpose(x, dimensions=order)

_FEW_TAPS = 16  # A convolution over a dilated input takes a kernel for each.


@rules.add(match.dot(transposed, other))
def transposed_dot_lhs(
    root: Instruction, x: Instruction, other: Instruction, order: Dims
) -> Instruction | None:
    renumbered = _renumbered_dot(root, "lhs", order)
    return root.clone([x, other], None, **renumbered) if renumbered else None


@rules.add(match.dot(other, transposed))
def transposed_dot_rhs(
    root: Instruction, x: Instruction, other: Instruction, order: Dims
) -> Instruction | None:
    renumbered = _renumbered_dot(root, "rhs", order)
    return root.clone([other, x], None, **renumbered) if renumbered else None


def _renumbered_dot(dot: Instruction, side: str, order: Dims) -> dict[str, Dims] | None:
    names = f"{side}_batch_dims", f"{side}_contracting_dims"
    renumbered = {name: tuple(order[d] for d in dot.attr(name)) for name in names}
    listed = {d for dims in renumbered.values() for d in dims}
    # The other dimensions reach the result in the operand's order, which must not change.
    return renumbered if is_increasing(d for d in order if d not in listed) else None


@rules.add(match.transpose(match.dot().used_once().named(x), dimensions=order))
def swap_dot_operands(x: Instruction, order: Dims) -> Instruction | None:
    """Swap where that puts the last dimension in place, so that whole rows move, or nothing."""
    lhs, rhs = x.operands
    batch, rank = len(x.attr("lhs_batch_dims")), x.shape.rank
    split = lhs.shape.rank - len(x.attr("lhs_contracting_dims"))
    if not batch < split < rank or order[-1] != split - 1:
        return None
    swapped_order = [*range(batch), *range(split, rank), *range(batch, split)]
    attrs = {
        f"{side}_{kind}_dims": x.attr(f"{opposite}_{kind}_dims")
        for side, opposite in (("lhs", "rhs"), ("rhs", "lhs"))
        for kind in ("batch", "contracting")
    }
    if precision := x.attrs.get("operand_precision"):
        attrs["operand_precision"] = precision[::-1]
    shape = Shape.array(x.dtype, (x.shape.dims[d] for d in swapped_order))
    swapped = x.clone([rhs, lhs], shape, **attrs)
    return hlo.transpose(swapped, dimensions=[swapped_order.index(d) for d in order])


@rules.add(match.op("reduce", transposed, initial))
def transposed_reduction(
    root: Instruction, x: Instruction, initial: Instruction, order: Dims
) -> Instruction | None:
    reduced = sorted(order[d] for d in root.attr("dimensions"))
    is_in_order = is_increasing(d for d in order if d not in reduced)
    is_single = len(reduced) == 1  # Its elements then still come in the same order.
    return root.clone([x, initial], dimensions=reduced) if is_in_order and is_single else None


@rules.add(
    match.op(["add", "subtract", "multiply", "divide"], transposed.used_once(), match.broadcast())
)
def transpose_just_before_dots(
    root: Instruction, x: Instruction, order: Dims
) -> Instruction | None:
    """They absorb it there, as when a covariance centres transposed data."""
    if root.is_root or any(user.opcode != "dot" for user in root.users):
        return None
    operands = (hlo.transpose(operand, inverse(order)) for operand in root.operands)
    return hlo.transpose(root.clone(operands, Shape.array(root.dtype, x.shape.dims)), order)


@rules.add(match.convolution(x, other))
def convolution_into_patches(
    root: Instruction, x: Instruction, other: Instruction
) -> Instruction | None:
    """Each pixel becomes a patch of its own, as in the input gradient of a patch embedding."""
    window, labels = root.attr("window"), root.attr("dim_labels")
    is_apart = all(
        w.base_dilation == w.size == w.low + 1 == w.high + 1 and w.stride == w.dilation == 1
        for w in window
    )
    is_grouped = root.attr("feature_group_count") * root.attr("batch_group_count") > 1
    if not is_apart or is_grouped or math.prod(w.size for w in window) <= _FEW_TAPS:
        return None
    flipped = [d for d, w in zip(labels.kernel_spatial, window, strict=True) if not w.reversed]
    kernel = hlo.reverse(other, flipped)
    pixels = [d for d in range(x.shape.rank) if d != labels.input_feature]
    taps = [d for d in range(other.shape.rank) if d != labels.kernel_input]
    patches = hlo.dot(
        *(x, kernel, [labels.input_feature], [labels.kernel_input]),
        shape=Shape.array(
            root.dtype, [*(x.shape.dims[d] for d in pixels), *(other.shape.dims[d] for d in taps)]
        ),
        operand_precision=root.attrs.get("operand_precision"),
    )
    sources = {
        labels.output_batch: [pixels.index(labels.input_batch)],
        labels.output_feature: [len(pixels) + taps.index(labels.kernel_output)],
    }
    spatial = labels.output_spatial, labels.input_spatial, labels.kernel_spatial
    for d, pixel, tap in zip(*spatial, strict=True):
        sources[d] = [pixels.index(pixel), len(pixels) + taps.index(tap)]
    order = [source for d in sorted(sources) for source in sources[d]]
    return hlo.reshape(hlo.transpose(patches, order), root.shape.dims)


@rules.add(match.convolution(transposed, other))
def transposed_input(
    root: Instruction, x: Instruction, other: Instruction, order: Dims
) -> Instruction:
    return root.clone([x, other], dim_labels=_relabelled(root, "input", order))


@rules.add(match.convolution(other, transposed))
def transposed_kernel(
    root: Instruction, x: Instruction, other: Instruction, order: Dims
) -> Instruction:
    return root.clone([other, x], dim_labels=_relabelled(root, "kernel", order))


@rules.add(match.transpose(match.convolution().used_once().named(x), dimensions=order))
def transposed_output(root: Instruction, x: Instruction, order: Dims) -> Instruction:
    shape = Shape.array(root.dtype, root.shape.dims)
    return x.clone(shape=shape, dim_labels=_relabelled(x, "output", inverse(order)))


def _relabelled(convolution: Instruction, role: str, places: Dims) -> object:
    labels = convolution.attr("dim_labels")
    moved = {
        field: places[old] if isinstance(old, int) else tuple(places[d] for d in old)
        for field, old in labels._asdict().items()
        if field.startswith(role)
    }
    return labels._replace(**moved)


@rules.add(match.convolution(match.pad(x, 0, padding=padding), other))
def padded_convolution(
    root: Instruction, x: Instruction, other: Instruction, padding: Sequence[Padding]
) -> Instruction | None:
    labels = root.attr("dim_labels")
    if any(padding[labels.input_batch]) or any(padding[labels.input_feature]):
        return None
    window = _padded_window(root.attr("window"), [padding[d] for d in labels.input_spatial])
    return None if window is None else root.clone([x, other], window=window)


@rules.add(match.reduce_window(match.pad(x, fill, padding=padding), initial))
def padded_reduce_window(
    root: Instruction,
    x: Instruction,
    fill: Instruction,
    initial: Instruction,
    padding: Sequence[Padding],
) -> Instruction | None:
    if fill is not initial:
        a, b = match.splat_value(fill), match.splat_value(initial)
        if a is None or b is None or a.tobytes() != b.tobytes():
            return None
    window = _padded_window(root.attr("window"), padding)
    return None if window is None else root.clone([x, initial], window=window)


def _padded_window(
    window: Sequence[WindowDim], padding: Sequence[Padding]
) -> tuple[WindowDim, ...] | None:
    merged = []
    for dim, pad in zip(window, padding, strict=True):
        if any(pad):
            # Cropping and then padding does not add up: it would bring the cropped values back.
            if dim.base_dilation != 1 or pad.low < 0 < dim.low or pad.high < 0 < dim.high:
                return None
            low, high = dim.low + pad.low, dim.high + pad.high
            merged.append(dim._replace(low=low, high=high, base_dilation=pad.interior + 1))
        else:
            merged.append(dim)
    return tuple(merged)
