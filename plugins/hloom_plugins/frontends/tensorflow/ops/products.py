"""Matrix products and Einstein sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.hlo import Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    converted,
    counting,
    reduced,
    require,
    reshaped,
    transposed,
)
from hloom_plugins.frontends.tensorflow.ops.elementwise import conjugate
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

Label = str | int
"""A letter, or for a dimension under an ellipsis, its negative index there."""


class _Labelled(NamedTuple):
    x: Instruction
    labels: list[Label]


@BUILT_IN.lowers("MatMul")
def matmul(op: Context, a: Instruction, b: Instruction) -> Instruction:
    return hlo.dot(a, b, [1 - op.attr("transpose_a", False)], [int(op.attr("transpose_b", False))])


@BUILT_IN.lowers("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_matmul(op: Context, a: Instruction, b: Instruction) -> Instruction:
    def operand(x: Instruction, letters: str, adjoint: str) -> tuple[Instruction, str]:
        x = converted(x, op.dtype("Tout", x.dtype))
        return (conjugate(Term(x)).inst, letters[::-1]) if op.attr(adjoint, False) else (x, letters)

    (a, left), (b, right) = operand(a, "ik", "adj_x"), operand(b, "kj", "adj_y")
    return _einsum(f"...{left},...{right}->...ij", [a, b])


BUILT_IN.add("Einsum", lambda op, *xs: _einsum(op.attr("equation"), xs))


def _einsum(equation: str, xs: Sequence[Instruction]) -> Instruction:
    sources, _, target = equation.replace(" ", "").partition("->")
    texts = sources.split(",")
    operands = [
        _Labelled(x, _labels(text, x.shape.rank)) for x, text in zip(xs, texts, strict=True)
    ]
    under_ellipsis = {label for x in operands for label in x.labels if isinstance(label, int)}
    wanted = _labels(
        target, len(target.replace("...", "")) + len(under_ellipsis) * ("..." in target)
    )
    operands = _without_broadcast_axes([*map(_diagonal, operands)])
    if len(operands) == 1:
        result = _summed(operands[0], wanted)
    else:
        a, b = operands
        result = _product(_summed(a, wanted + b.labels), _summed(b, wanted + a.labels), wanted)
    distinct = list(dict.fromkeys(wanted))
    x = transposed(result.x, [*map(result.labels.index, distinct)])
    if distinct == wanted:
        return x
    dims = [x.shape.dims[distinct.index(label)] for label in wanted]
    return _on_diagonal(along(x, dims, *map(wanted.index, distinct)), wanted).inst


def _labels(text: str, rank: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    count = rank - len(before + after)
    require(count >= 0 if ellipsis else count == 0, f"'{text}' does not fit {rank} dimensions")
    return [*before, *range(-count, 0), *after]


def _on_diagonal(x: Term, labels: list[Label]) -> Term:
    """Zero the elements where two dimensions with one label differ."""
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            x = counting(x.dims, axis).equals(counting(x.dims, first)).select(x, 0)
    return x


def _diagonal(operand: _Labelled) -> _Labelled:
    x, labels = operand
    if repeats := [axis for axis, label in enumerate(labels) if labels.index(label) != axis]:
        x = reduced(_on_diagonal(Term(x), labels), repeats).inst
    return _Labelled(x, list(dict.fromkeys(labels)))


def _without_broadcast_axes(operands: list[_Labelled]) -> list[_Labelled]:
    """Drop a size of 1 that the other operand outgrows, so that it need not be repeated."""
    sized = [list(zip(labels, x.shape.dims, strict=True)) for x, labels in operands]
    grown = {label for each in sized for label, n in each if n != 1 and isinstance(label, int)}
    kept = [{label: n for label, n in each if n != 1 or label not in grown} for each in sized]
    pairs = zip(operands, kept, strict=True)
    return [_Labelled(reshaped(each.x, sizes.values()), list(sizes)) for each, sizes in pairs]


def _summed(operand: _Labelled, needed: list[Label]) -> _Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return _Labelled(reduced(x, axes).inst if axes else x, [k for k in labels if k in needed])


def _product(a: _Labelled, b: _Labelled, wanted: list[Label]) -> _Labelled:
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in dict.fromkeys(wanted) if label in shared]
    summed = [label for label in shared if label not in wanted]
    x = hlo.dot(
        a.x,
        b.x,
        map(a.labels.index, summed),
        map(b.labels.index, summed),
        lhs_batch_dims=[*map(a.labels.index, batch)] or None,
        rhs_batch_dims=[*map(b.labels.index, batch)] or None,
    )
    return _Labelled(x, batch + [label for label in a.labels + b.labels if label not in shared])
