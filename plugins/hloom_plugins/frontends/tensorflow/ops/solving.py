"""Linear systems, by Gauss-Jordan elimination with partial pivoting."""

from __future__ import annotations

from hloom import hlo
from hloom.hlo import Instruction, Shape, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    counting,
    cut,
    reduced,
    require,
    taken,
)
from hloom_plugins.frontends.tensorflow.ops.elementwise import conjugate
from hloom_plugins.frontends.tensorflow.ops.loops import item_at, repeated
from hloom_plugins.frontends.tensorflow.table import BUILT_IN
from hloom_plugins.frontends.tensorflow.values import described


def _eliminated(a: Instruction, b: Instruction) -> list[Instruction]:
    """The solution of `a x = b`, and the determinant of `a`."""
    *batch, size, columns = a.shape.dims
    require(size == columns, f"{described(a)} is not square")
    down, each = len(batch), range(len(batch))

    def step(k: Instruction, rows: Instruction, determinant: Instruction) -> list[Instruction]:
        dims, index = rows.shape.dims, counting(rows.shape.dims[:-1], down)
        sizes = (index < Term(k)).select(-1, abs(Term(item_at(rows, k, down + 1))))
        is_largest = sizes.equals(along(reduced(sizes, [down], "maximum"), sizes.dims, *each))
        best = reduced(is_largest.select(index, size - 1), [down], "minimum")
        partner = along(best, index.dims, *each)
        order = index.equals(Term(k)).select(partner, index.equals(partner).select(Term(k), index))
        rows = taken(rows, order.inst, down, down)
        column = item_at(rows, k, down + 1)
        pivot = Term(item_at(column, k, down))
        unit = along(item_at(rows, k, down), dims, *each, down + 1) / along(pivot, dims, *each)
        cleared = Term(rows) - unit * along(column, dims, *each, down)
        product = Term(determinant) * best.equals(Term(k)).select(pivot, -pivot)
        # After a pivot of zero all else is NaN, but the determinant is known.
        product = Term(determinant).equals(0).select(0, product)
        return [counting(dims, down).equals(Term(k)).select(unit, cleared).inst, product.inst]

    start = hlo.concatenate([a, b], down + 1), hlo.full(Shape.array(a.dtype, batch), 1)
    rows, determinant = repeated("eliminate", size, start, step)
    return [cut(rows, {down + 1: (size, rows.shape.dims[-1])}), determinant]


@BUILT_IN.lowers("MatrixSolve")
def solve(op: Context, a: Instruction, b: Instruction) -> Instruction:
    if op.attr("adjoint", False):
        last = a.shape.rank - 1
        a = hlo.transpose(conjugate(Term(a)).inst, [*range(last - 1), last, last - 1])
    return _eliminated(a, b)[0]


@BUILT_IN.lowers("MatrixInverse")
def inverse(op: Context, a: Instruction) -> Instruction:
    rows, columns = (counting(a.shape.dims, a.shape.rank - i) for i in (2, 1))
    return solve(op, a, rows.equals(columns).to(a.dtype).inst)


@BUILT_IN.lowers("MatrixDeterminant")
def determinant(op: Context, a: Instruction) -> Instruction:
    return _eliminated(a, cut(a, {a.shape.rank - 1: (0, 0)}))[1]
