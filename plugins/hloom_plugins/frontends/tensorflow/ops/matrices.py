"""Diagonals, triangles, factorizations and Fourier transforms."""

from __future__ import annotations

import math

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    Ints,
    along,
    common_dims,
    counting,
    cut,
    padded,
    reshaped,
    spread,
)
from hloom_plugins.frontends.tensorflow.table import BUILT_IN


def _offsets(dims: Ints, dtype: DType = DType.S32) -> Term:
    """Each element's column less its row."""
    return counting(dims, len(dims) - 1, dtype) - counting(dims, len(dims) - 2, dtype)


def _diagonal_number(op: Context, k: Instruction | None) -> int:
    numbers = set(op.ints(k)) if k else {0}
    if len(numbers) != 1:
        raise hloom.UnsupportedError("only one diagonal at a time is supported")
    return numbers.pop()


@BUILT_IN.lowers("MatrixBandPart")
def band_part(op: Context, x: Instruction, lower: Instruction, upper: Instruction) -> Instruction:
    offset, below, above = _offsets(x.shape.dims, lower.dtype), Term(lower), Term(upper)
    is_kept = ((below < 0) | (-offset <= below)) & ((above < 0) | (offset <= above))
    return is_kept.select(Term(x), 0).inst


@BUILT_IN.lowers("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonal(
    op: Context, x: Instruction, diagonal: Instruction, k: Instruction | None = None
) -> Instruction:
    dims, number, last = x.shape.dims, _diagonal_number(op, k), diagonal.shape.rank - 1
    axis = last + (number < 0)  # A diagonal above the main one starts in the first row.
    values = padded(diagonal, {last: (0, dims[axis] - diagonal.shape.dims[last])})
    return (
        _offsets(dims).equals(number).select(along(values, dims, *range(last), axis), Term(x)).inst
    )


@BUILT_IN.lowers("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def from_diagonal(op: Context, diagonal: Instruction, *inputs: Instruction) -> Instruction:
    k, *sizes, background = inputs or (None, hlo.constant(0, diagonal.dtype))
    (*batch, length), number = diagonal.shape.dims, _diagonal_number(op, k)
    least, given = (
        [length - min(number, 0), length + max(number, 0)],
        [*map(op.int, sizes)] or [-1, -1],
    )
    dims = [max(least)] * 2 if max(given) < 0 else [*map(max, least, given)]
    return set_diagonal(op, hlo.broadcast(background, batch + dims), diagonal, k)


@BUILT_IN.lowers("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diagonal_of(
    op: Context, x: Instruction, k: Instruction | None = None, *unused: Instruction
) -> Instruction:
    (*batch, rows, columns), number = x.shape.dims, _diagonal_number(op, k)
    length = min(rows + min(number, 0), columns - max(number, 0))
    start = number if number >= 0 else -number * columns
    span = start, start + hlo.dilated(length, columns + 1), columns + 1
    return cut(hlo.reshape(x, [*batch, rows * columns]), {len(batch): span})


@BUILT_IN.lowers("Diag")
def diag(op: Context, x: Instruction) -> Instruction:
    return reshaped(from_diagonal(op, reshaped(x, [x.shape.size])), x.shape.dims * 2)


@BUILT_IN.lowers("DiagPart")
def diag_part(op: Context, x: Instruction) -> Instruction:
    dims = x.shape.dims[: x.shape.rank // 2]
    return reshaped(diagonal_of(op, reshaped(x, [math.prod(dims)] * 2)), dims)


@BUILT_IN.lowers("Cross")
def cross(op: Context, a: Instruction, b: Instruction) -> Instruction:
    u, v = Term(a).unstacked(), Term(b).unstacked()
    return Term.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]).inst


@BUILT_IN.lowers("Cholesky")
def cholesky(op: Context, x: Instruction) -> Instruction:
    return (_offsets(x.shape.dims) <= 0).select(Term(hlo.make("cholesky", x, lower=True)), 0).inst


@BUILT_IN.lowers("MatrixTriangularSolve")
def triangular_solve(op: Context, a: Instruction, b: Instruction) -> Instruction:
    batch = common_dims(a.shape.dims[:-2], b.shape.dims[:-2])
    return hlo.make(
        "triangular-solve",
        *(spread(x, batch + x.shape.dims[-2:]) for x in (a, b)),
        left_side=True,
        lower=op.attr("lower", True),
        transpose_a="ADJOINT" if op.attr("adjoint", False) else "NO_TRANSPOSE",
    )


@BUILT_IN.lowers("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def fft(op: Context, x: Instruction, lengths: Instruction | None = None) -> Instruction:
    prefix, _, suffix = op.type.partition("FFT")
    sizes = op.ints(lengths) if lengths else list(x.shape.dims[-int(suffix[:1] or 1) :])
    used = [*sizes[:-1], sizes[-1] // 2 + 1] if prefix == "IR" else sizes
    x = cut(x, {axis: (0, n) for axis, n in enumerate(used, x.shape.rank - len(used))})
    return hlo.make("fft", x, fft_type=f"{prefix}FFT", fft_length=sizes)
