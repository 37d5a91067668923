"""Spell the ops that passes made as XLA's own passes would have, since those have already run."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import hloom
from hloom import hlo
from hloom_plugins.frontends.inside_xla.original import Original

_ONLY_IN_XLAS_FORM = {
    "batch-norm-grad", "batch-norm-inference", "batch-norm-training", "cholesky", "gather",
    "map", "reduce-window", "rng", "rng-bit-generator", "scatter", "select-and-scatter",
    "stochastic-convert", "topk", "triangular-solve",
}  # fmt: skip
"""XLA expands or reshapes these early, and may abort the process on any other form."""
_KEEPING_BITS = ("bitcast-convert", "convert", "copy", "reduce-precision", "select")


def refuse_own_calls(module: hlo.Module, calls: hloom.CustomCalls, original: Original) -> None:
    for inst in module.post_order():
        target = inst.attrs.get("custom_call_target")
        if target in calls.targets and target not in original.targets:
            raise hloom.UnsupportedError(
                f"a pass made the custom call '{target}', which only hloom's back ends can run"
            )


def drop_empty_arrays(computation: hlo.Computation) -> None:
    """XLA's kernels expect that nothing computes an array without elements."""
    for inst in computation.post_order():
        is_empty = inst.shape.is_array and not inst.shape.size
        if is_empty and inst.opcode not in ("constant", "parameter") and not inst.has_side_effects:
            empty = np.zeros(inst.shape.dims, inst.dtype.numpy)
            inst.replace_with(hlo.make("constant", shape=inst.shape, literal=empty))
        elif inst.opcode in ("dot", "convolution") and not all(x.shape.size for x in inst.operands):
            inst.replace_with(hlo.zeros_like(inst))


def legalize(computation: hlo.Computation, original: Original) -> None:
    for inst in computation.post_order():
        is_delicate = (
            inst.opcode in _ONLY_IN_XLAS_FORM or inst.attrs.get("batch_group_count", 1) > 1
        )
        if is_delicate and not original.has_form_of(inst):
            raise hloom.UnsupportedError(
                f"a pass made a {inst.opcode} in a form that XLA cannot take this late: {inst}"
            )
        if original.is_unfused_survivor(inst):
            continue
        if inst.is_elementwise and inst.opcode not in _KEEPING_BITS:
            inst = _widened(inst)
        if inst.opcode == "logistic":
            inst.replace_with((1 / (1 + (-hlo.Term(inst.operands[0])).apply("exponential"))).inst)
        elif inst.opcode in ("select", "clamp") and not inst.is_elementwise:
            first, *others = map(hlo.Term, inst.operands)
            inst.replace_with(first.apply(inst.opcode, *others).inst)
        elif inst.opcode == "convolution":
            _with_features_last(_with_one_type(_widened(inst)))
        elif inst.opcode == "dot":
            _as_matrix_product(_with_one_type(_widened(inst)))


def _widened(inst: hlo.Instruction) -> hlo.Instruction:
    """Compute in f32 what is narrower, round the result, and return the new op."""

    def wide(x: hlo.Instruction) -> hlo.DType:
        return hlo.DType.F32 if x.dtype.is_float and x.dtype.bits < 32 else x.dtype

    if all(wide(x) is x.dtype for x in (inst, *inst.operands)):
        return inst
    new = inst.clone([_as(x, wide(x)) for x in inst.operands], inst.shape.with_dtype(wide(inst)))
    inst.replace_with(_as(new, inst.dtype))
    return new


def _with_one_type(product: hlo.Instruction) -> hlo.Instruction:
    dtype = max((x.dtype for x in (product, *product.operands)), key=lambda each: each.bits)
    if all(x.dtype is dtype for x in (product, *product.operands)):
        return product
    new = product.clone([_as(x, dtype) for x in product.operands], product.shape.with_dtype(dtype))
    product.replace_with(_as(new, product.dtype))
    return new


def _as(x: hlo.Instruction, dtype: hlo.DType) -> hlo.Instruction:
    return hlo.Term(x).to(dtype).inst


def _transposed(x: hlo.Instruction, order: Sequence[int]) -> hlo.Instruction:
    return x if list(order) == sorted(order) else hlo.transpose(x, order)


def _with_features_last(conv: hlo.Instruction) -> None:
    old: hlo.ConvDims = conv.attr("dim_labels")
    orders = (
        (old.input_batch, *old.input_spatial, old.input_feature),
        (*old.kernel_spatial, old.kernel_input, old.kernel_output),
    )
    result = (old.output_batch, *old.output_spatial, old.output_feature)
    spatial = "".join(map(str, range(len(old.input_spatial))))
    new = conv.clone(
        map(_transposed, conv.operands, orders),
        hlo.Shape.array(conv.dtype, [conv.shape.dims[d] for d in result]),
        dim_labels=f"b{spatial}f_{spatial}io->b{spatial}f",
    )
    conv.replace_with(_transposed(new, [result.index(d) for d in range(len(result))]))


def _as_matrix_product(dot: hlo.Instruction) -> None:
    """XLA multiplies [batch..., rows, sum] by [batch..., sum, columns]."""
    sides = []
    for side, x in zip(("lhs", "rhs"), dot.operands, strict=True):
        batch, summed = dot.attr(f"{side}_batch_dims"), dot.attr(f"{side}_contracting_dims")
        free = tuple(d for d in range(x.shape.rank) if d not in batch + summed)
        groups = [*((d,) for d in batch), *((free, summed) if side == "lhs" else (summed, free))]
        order = [d for group in groups for d in group]
        dims = tuple(math.prod(x.shape.dims[d] for d in group) for group in groups)
        x = _transposed(x, order)
        sides.append(x if dims == x.shape.dims else hlo.reshape(x, dims))
    count = len(batch)
    new = dot.clone(
        sides,
        hlo.Shape.array(dot.dtype, (*sides[0].shape.dims[:-1], dims[-1])),
        lhs_batch_dims=range(count) or None,
        rhs_batch_dims=range(count) or None,
        lhs_contracting_dims=[count + 1],
        rhs_contracting_dims=[count],
    )
    is_same = new.shape.dims == dot.shape.dims
    dot.replace_with(new if is_same else hlo.reshape(new, dot.shape.dims))
