"""Elementwise HLO written as formulas, for passes that spell one op out in simpler ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from hloom.hlo import builders
from hloom.hlo.dtypes import DType
from hloom.hlo.graph import Instruction

Operand: TypeAlias = "Term | float"


def _operator(opcode: str, *, swap: bool = False, **attrs: str) -> Callable[[Term, Operand], Term]:
    def apply(self: Term, other: Operand) -> Term:
        a, b = (self.like(other), self) if swap else (self, other)
        return a.apply(opcode, b, **attrs)

    return apply


class Term:
    """An instruction with operators. Numbers and scalars spread to fit the other operand."""

    def __init__(self, inst: Instruction) -> None:
        self.inst, self.dtype, self.dims = inst, inst.dtype, inst.shape.dims

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __mod__ = _operator("remainder")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift-left"), _operator("shift-right-logical")
    __lt__, __le__ = _operator("compare", direction="LT"), _operator("compare", direction="LE")
    __gt__, __ge__ = _operator("compare", direction="GT"), _operator("compare", direction="GE")
    equals, differs = _operator("compare", direction="EQ"), _operator("compare", direction="NE")

    def __neg__(self) -> Term:
        return self.apply("negate")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __invert__(self) -> Term:
        return self.apply("not")

    def apply(self, opcode: str, *others: Operand, **attrs: Any) -> Term:
        terms = _spread([self, *map(self.like, others)])
        return Term(builders.make(opcode, *terms, **attrs))

    def select(self, if_true: Operand, if_false: Operand) -> Term:
        """Choose by this predicate. At least one of the two must be a term."""
        model = if_true if isinstance(if_true, Term) else if_false
        assert isinstance(model, Term)
        return self.apply("select", model.like(if_true), model.like(if_false))

    def like(self, value: Operand) -> Term:
        """Give a number this term's type."""
        return value if isinstance(value, Term) else Term(builders.constant(value, self.dtype))

    def to(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else Term(builders.convert(self.inst, dtype))

    def view(self, dtype: DType) -> Term:
        """The same bits under another type. A change of width adds or drops a last dimension."""
        if dtype is self.dtype:
            return self
        dims = self.dims
        if dtype.bits != self.dtype.bits:
            is_wider = dtype.bits > self.dtype.bits
            dims = dims[:-1] if is_wider else (*dims, self.dtype.bits // dtype.bits)
        shape = self.inst.shape.array(dtype, dims)
        return Term(builders.make("bitcast-convert", self.inst, shape=shape))

    def unstacked(self) -> list[Term]:
        """The slices along the last dimension, without it."""
        *dims, count = self.dims
        spans = [(0, size) for size in dims]
        parts = (builders.slice(self.inst, [*spans, (i, i + 1)]) for i in range(count))
        return [Term(builders.reshape(part, dims)) for part in parts]

    @staticmethod
    def stack(terms: list[Term], axis: int | None = None) -> Term:
        """Join along a new dimension, by default the last."""
        parts = _spread(terms)
        dims = list(parts[0].shape.dims)
        axis = len(dims) if axis is None else axis
        dims.insert(axis, 1)
        return Term(builders.concatenate([builders.reshape(x, dims) for x in parts], axis))


def _spread(terms: list[Term]) -> list[Instruction]:
    dims = max((term.dims for term in terms), key=len)
    return [x.inst if x.dims or not dims else builders.broadcast(x.inst, dims) for x in terms]
