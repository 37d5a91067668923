"""Products, transforms and factorizations, all worked out in 64 bits and rounded at the end."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hloom.evaluator.engine import op
from hloom.evaluator.ops.windows import taps
from hloom.evaluator.values import Array, convert, widest
from hloom.hlo import Instruction, WindowDim


@op("dot")
def dot(inst: Instruction, lhs: Array, rhs: Array) -> Array:
    left = _matrices(lhs, inst.attr("lhs_batch_dims"), inst.attr("lhs_contracting_dims"))
    right = _matrices(rhs, inst.attr("rhs_batch_dims"), inst.attr("rhs_contracting_dims"))
    product = widest(left, inst.dtype) @ widest(right, inst.dtype).mT
    return convert(product, inst.dtype).reshape(inst.shape.dims)


def _matrices(x: Array, batch: Sequence[int], contracting: Sequence[int]) -> Array:
    """Rearrange as [batch, free, contracting]."""
    free = [d for d in range(x.ndim) if d not in (*batch, *contracting)]
    sizes = [math.prod(x.shape[d] for d in group) for group in (batch, free, contracting)]
    return x.transpose([*batch, *free, *contracting]).reshape(sizes)


@op("convolution")
def convolution(inst: Instruction, lhs: Array, rhs: Array) -> Array:
    """Add up one matrix product for each tap of the filter."""
    dims, window = inst.attr("dim_labels"), inst.attr("window")
    feature_groups, batch_groups = inst.attr("feature_group_count"), inst.attr("batch_group_count")
    groups = feature_groups * batch_groups
    if not (inst.shape.size and rhs.size):
        return np.zeros(inst.shape.dims, inst.dtype.numpy)

    # The input becomes [group, batch, *spatial, feature].
    x = lhs.transpose(dims.input_batch, *dims.input_spatial, dims.input_feature)
    x = np.moveaxis(_split(_split(x, x.ndim - 1, feature_groups), 0, batch_groups), -2, 0)
    x = widest(np.ascontiguousarray(x.reshape(groups, *x.shape[2:])), inst.dtype)

    # The filter becomes [*spatial, group, input feature, output feature].
    kernel = rhs.transpose(*dims.kernel_spatial, dims.kernel_input, dims.kernel_output)
    kernel = np.flip(kernel, tuple(d for d, w in enumerate(window) if w.reversed))
    kernel = _split(kernel, kernel.ndim - 1, groups).swapaxes(-2, -3)
    kernel = widest(np.ascontiguousarray(kernel), inst.dtype)

    output_order = (dims.output_batch, *dims.output_spatial, dims.output_feature)
    output_dims = [inst.shape.dims[d] for d in output_order]
    places = math.prod(output_dims[:-1])
    total = np.zeros((groups, places, kernel.shape[-1]), x.dtype)
    for tap, inputs in taps(x, 0, [WindowDim(), WindowDim(), *window, WindowDim()]):
        total += inputs.reshape(groups, places, -1) @ kernel[tap[2:-1]]
    result = convert(total, inst.dtype).swapaxes(0, 1).reshape(output_dims)
    return result.transpose(np.argsort(output_order))


def _split(x: Array, axis: int, parts: int) -> Array:
    return x.reshape(*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :])


@op("fft")
def fft(inst: Instruction, x: Array) -> Array:
    if not (inst.shape.size and x.size):
        return np.zeros(inst.shape.dims, inst.dtype.numpy)
    transform = getattr(np.fft, f"{inst.attr('fft_type').lower()}n")
    lengths = inst.attr("fft_length")
    return convert(transform(widest(x), lengths, range(-len(lengths), 0)), inst.dtype)


@op("cholesky")
def cholesky(inst: Instruction, a: Array) -> Array:
    """Read one triangle only. A matrix that is not positive definite gives NaN, not an error."""
    lower = inst.attr("lower")
    a = widest(a) if lower else widest(a).mT
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        explained = factor[..., j:, :j] @ factor[..., j : j + 1, :j].conj().mT
        column = a[..., j:, j] - explained[..., 0]
        factor[..., j:, j] = column / np.sqrt(column[..., :1].real)
    failed = np.isnan(factor).any((-2, -1), keepdims=True)
    factor = np.where(failed, np.nan, factor)
    return convert(factor if lower else factor.mT, inst.dtype)


@op("triangular-solve")
def triangular_solve(inst: Instruction, a: Array, b: Array) -> Array:
    a, b, lower, left = widest(a), widest(b), inst.attr("lower"), inst.attr("left_side")
    if inst.attr("transpose_a") == "ADJOINT":
        a = a.conj()
    # On the right side, x a = b is the same as a' x' = b'.
    if (inst.attr("transpose_a") == "NO_TRANSPOSE") != left:
        a, lower = a.mT, not lower
    x = (b if left else b.mT).copy()
    rows = range(a.shape[-1])
    for i in rows if lower else reversed(rows):
        row, solved = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, None)
        x[..., row, :] -= a[..., row, solved] @ x[..., solved, :]
        if not inst.attr("unit_diagonal"):
            x[..., row, :] /= a[..., row, row]
    return convert(x if left else x.mT, inst.dtype)
