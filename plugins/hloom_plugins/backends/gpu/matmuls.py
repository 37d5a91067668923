"""A dot with its epilogue, in the terms of cuBLASLt: strided batches of column-major matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.hlo import DType, match

FUSION_KIND = "kCustom"

_TYPES = {
    DType.F16: (DType.F16, DType.F32),
    DType.BF16: (DType.BF16, DType.F32),
    DType.F32: (DType.F32,),
    DType.F64: (DType.F64,),
}
_MOST_BATCHES = (1 << 16) - 1

Dims = Sequence[int]


class Axes(NamedTuple):
    """The dimensions of an array that make up each axis of a batch of matrices, slowest first."""

    batch: Dims
    rows: Dims
    columns: Dims

    @property
    def transposed(self) -> Axes:
        return Axes(self.batch, self.columns, self.rows)

    @property
    def layout(self) -> tuple[int, ...]:
        """One in which an array with these axes is a batch of matrices."""
        return (*self.batch, *self.rows, *self.columns)[::-1]


class Matrices(NamedTuple):
    """`rows` and `columns` are those in memory, where each column is contiguous."""

    rows: int
    columns: int
    column_stride: int
    batch_stride: int
    is_transposed: bool

    @staticmethod
    def of(shape: hlo.Shape, axes: Axes) -> Matrices | None:
        """None unless each axis has an even stride, and that of the rows or columns is 1."""
        found = []
        for axis in axes:
            dims = [d for d in axis if shape.dims[d] != 1]
            strides = shape.strides
            if any(strides[a] != strides[b] * shape.dims[b] for a, b in itertools.pairwise(dims)):
                return None
            found.append((math.prod(shape.dims[d] for d in dims), strides[dims[-1]] if dims else 0))
        (_, batch_stride), *sides = found
        for is_transposed in (False, True):
            (rows, row_stride), (columns, stride) = sides[:: -1 if is_transposed else 1]
            if row_stride <= 1:
                return Matrices(rows, columns, stride or rows, batch_stride, is_transposed)
        return None


class Matmul(NamedTuple):
    """`d = relu(a @ b + side + bias)`, in which the bias has an element for each row of `d`."""

    a: Matrices
    b: Matrices
    d: Matrices
    batch: int
    dtype: DType
    result_type: DType
    allows_tf32: bool
    operands: tuple[int, int, int | None, int | None]
    """Which of the call's operands are a, b, the side input and the bias."""
    relu: bool

    @staticmethod
    def of(body: hlo.Computation) -> Matmul | None:
        """Read a fusion's body. None if the library cannot compute it."""
        value, relu, side, bias = body.root, False, None, None
        if value.opcode == "maximum" and match.splat_value(value.operands[1]) == 0:
            value, relu = value.operands[0], True
        if value.opcode == "add" and value.operands[1].opcode == "broadcast":
            value, bias = value.operands
        if value.opcode == "add":
            value, side = value.operands
        sources = [*value.operands, side, bias and bias.operands[0]]
        is_plain = (
            has_library_types(value)
            and all(x is None or x.opcode == "parameter" for x in sources)
            and all(x is None or x.shape == value.shape for x in (body.root, side))
        )
        if not is_plain or (value is not body.root and not _takes_epilogue(value)):
            return None

        lhs, rhs, result = axes_of(value)
        for swapped in (True, False):  # Swapping the factors transposes their product.
            order = (1, 0) if swapped else (0, 1)
            axes = [each.transposed if swapped else each for each in (lhs, rhs, result)]
            a, b = (Matrices.of(value.operands[i].shape, axes[i]) for i in order)
            d = Matrices.of(value.shape, axes[2])
            if (
                a
                and b
                and d
                and not d.is_transposed
                and (not bias or _is_along(bias, axes[2].rows))
            ):
                numbers = [x and x.attr("number") for x in sources]
                return Matmul(
                    a,
                    b,
                    d,
                    value.shape.size // (d.rows * d.columns),
                    value.operands[0].dtype,
                    value.dtype,
                    allows_tf32(value.attr("operand_precision"), value.attr("algorithm")),
                    (numbers[order[0]], numbers[order[1]], numbers[2], numbers[3]),  # type: ignore[arg-type]
                    relu,
                )
        return None


def has_library_types(dot: hlo.Instruction) -> bool:
    if dot.opcode != "dot" or not all(0 < x.shape.size < 1 << 31 for x in (dot, *dot.operands)):
        return False
    lhs, rhs = dot.operands
    batches = math.prod(lhs.shape.dims[d] for d in dot.attr("lhs_batch_dims"))
    is_known = lhs.dtype is rhs.dtype and dot.dtype in _TYPES.get(lhs.dtype, ())
    return is_known and batches <= _MOST_BATCHES


def allows_tf32(precision: Sequence[str], algorithm: str | None = None) -> bool:
    if algorithm not in (None, "unset"):
        return algorithm == "dot_tf32_tf32_f32"
    return "highest" not in map(str.lower, precision)


def axes_of(dot: hlo.Instruction) -> tuple[Axes, Axes, Axes]:
    """Those of the two operands and the result. Within an axis, the operands' layouts rule."""
    lhs, rhs = (x.shape for x in dot.operands)

    def paired(kind: str) -> list[tuple[int, int, int]]:
        pairs = zip(dot.attr(f"lhs_{kind}_dims"), dot.attr(f"rhs_{kind}_dims"), strict=True)
        found = [(left, right, number) for number, (left, right) in enumerate(pairs)]
        return sorted(found, key=lambda each: -lhs.strides[each[0]])

    def free(shape: hlo.Shape, side: int, first: int) -> list[tuple[int, int]]:
        taken = {each[side] for each in batch + summed}
        found = enumerate((d for d in range(shape.rank) if d not in taken), first)
        return sorted(found, key=lambda each: -shape.strides[each[1]])

    def column(table: Sequence[Sequence[int]], number: int) -> list[int]:
        return [row[number] for row in table]

    batch, summed = paired("batch"), paired("contracting")
    rows = free(lhs, 0, len(batch))
    columns = free(rhs, 1, len(batch) + len(rows))
    return (
        Axes(column(batch, 0), column(rows, 1), column(summed, 0)),
        Axes(column(batch, 1), column(summed, 1), column(columns, 1)),
        Axes(column(batch, 2), column(rows, 0), column(columns, 0)),
    )


def _takes_epilogue(dot: hlo.Instruction) -> bool:
    return dot.dtype is dot.operands[0].dtype and dot.dtype is not DType.F64


def _is_along(bias: hlo.Instruction, axis: Dims) -> bool:
    (vector,), spanned = bias.operands, [d for d in axis if bias.shape.dims[d] != 1]
    is_whole = vector.shape.dims == tuple(bias.shape.dims[d] for d in spanned)
    return len(spanned) == 1 and list(bias.attr("dimensions")) == spanned and is_whole
