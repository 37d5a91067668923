"""Typed scalars and vectors in generated code. Operators choose the instruction by type."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from hloom.errors import UnsupportedError
from hloom.hlo import DType

if TYPE_CHECKING:
    from hloom.codegen.kernel import Kernel, Scope

POINTER = DType.OPAQUE
SIGNED = {8: DType.S8, 16: DType.S16, 32: DType.S32, 64: DType.S64}
UNSIGNED = {8: DType.U8, 16: DType.U16, 32: DType.U32, 64: DType.U64}


class _BfloatType(ir.Type):  # type: ignore[misc]
    """For the operands of intrinsics: arithmetic on bf16 is done in f32."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BfloatType)

    __hash__ = object.__hash__


_SCALAR_TYPES = {
    DType.BF16: _BfloatType(),
    DType.PRED: ir.IntType(1),
    DType.F16: ir.HalfType(),
    DType.F32: ir.FloatType(),
    DType.F64: ir.DoubleType(),
    POINTER: ir.PointerType(),
    **{dtype: ir.IntType(dtype.bits) for dtype in (*SIGNED.values(), *UNSIGNED.values())},
}


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if dtype not in _SCALAR_TYPES:
        raise UnsupportedError(f"generated code cannot hold values of type {dtype}")
    return _SCALAR_TYPES[dtype] if lanes == 1 else ir.VectorType(_SCALAR_TYPES[dtype], lanes)


def type_suffix(dtype: DType, lanes: int) -> str:
    """How an overloaded intrinsic's name spells a type."""
    return f"{f'v{lanes}' if lanes > 1 else ''}{llvm_type(dtype).intrinsic_name}"


def literal(number: float, dtype: DType) -> str:
    if dtype is POINTER:
        return "null"
    if dtype.is_float:
        return f"0x{struct.pack('>d', float(dtype.numpy.type(number))).hex()}"
    return str(int(number) & 1 if dtype is DType.PRED else int(number) % (1 << dtype.bits))


def _arithmetic(
    signed: str, unsigned: str = "", floating: str = "", *, swap: bool = False
) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        a, b = self.kernel.unify(other, self) if swap else self.kernel.unify(self, other)
        name = floating if a.dtype.is_float else signed if a.dtype.is_signed else unsigned or signed
        if not name:
            raise TypeError(f"this operator does not apply to {a.dtype}")
        return a.kernel.pure(name, a.dtype, a.lanes, [a, b])

    return apply


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        a, b = self.kernel.unify(self, other)
        if a.dtype.is_float:
            name = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        else:
            name = "icmp_signed" if a.dtype.is_signed else "icmp_unsigned"
        return a.kernel.pure(name, DType.PRED, a.lanes, [symbol, a, b])

    return apply


class Value:
    """An immutable scalar or vector. Numbers and scalars widen to fit the other operand."""

    __slots__ = ("dtype", "ir", "kernel", "lanes", "number", "scope")

    def __init__(self, kernel: Kernel, code: Any, dtype: DType, lanes: int, scope: Scope) -> None:
        self.kernel, self.ir, self.dtype, self.lanes, self.scope = kernel, code, dtype, lanes, scope
        self.number: float | None = None
        """What every lane holds, if that is known while emitting."""

    __add__ = __radd__ = _arithmetic("add", floating="fadd")
    __mul__ = __rmul__ = _arithmetic("mul", floating="fmul")
    __sub__ = _arithmetic("sub", floating="fsub")
    __rsub__ = _arithmetic("sub", floating="fsub", swap=True)
    __truediv__ = _arithmetic("", floating="fdiv")
    __rtruediv__ = _arithmetic("", floating="fdiv", swap=True)
    # As in C, these two round towards zero and trap on a zero divisor.
    __floordiv__ = _arithmetic("sdiv", "udiv")
    __mod__ = _arithmetic("srem", "urem", "frem")
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__ = __rxor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    # Not == and !=, so that values can be dictionary keys.
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        if self.dtype.is_float:
            return self.kernel.pure("fneg", self.dtype, self.lanes, [self])
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.dtype.is_float:
            return self.kernel.intrinsic("fabs", self)
        return self.kernel.select(self < 0, -self, self) if self.dtype.is_signed else self

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth while emitting: use when() or select()")

    def is_nan(self) -> Value:
        return self.kernel.pure("fcmp_unordered", DType.PRED, self.lanes, ["uno", self, self])

    def to(self, dtype: DType) -> Value:
        """Convert as C does: a float that is out of an integer type's range gives garbage."""
        source = self.dtype
        if dtype is source:
            return self
        if dtype is DType.PRED:
            return self.differs(0)
        if source.is_float and dtype.is_float:
            name = "fpext" if dtype.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = "fptosi" if dtype.is_signed else "fptoui"
        elif dtype.is_float:
            name = "sitofp" if source.is_signed else "uitofp"
        elif source is DType.PRED or dtype.bits > source.bits:
            name = "sext" if source.is_signed else "zext"
        else:
            name = "trunc" if dtype.bits < source.bits else "bitcast"
        return self.kernel.pure(name, dtype, self.lanes, [self, llvm_type(dtype, self.lanes)])

    def view(self, dtype: DType) -> Value:
        """The same bits under another type of the same width."""
        if dtype is self.dtype:
            return self
        return self.kernel.pure("bitcast", dtype, self.lanes, [self, llvm_type(dtype, self.lanes)])

    def any(self) -> Value:
        """Whether a predicate holds in some lane."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.{type_suffix(self.dtype, self.lanes)}"
        return self.kernel.pure_call(name, self.dtype, 1, [self])

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot combine vectors of {self.lanes} and {lanes} lanes")
        if self.number is not None:
            return self.kernel.constant(self.number, self.dtype, lanes)
        return self.kernel.undefined(self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, number: int) -> Value:
        if self.lanes == 1:
            return self
        which = self.kernel.constant(number, DType.S32)
        return self.kernel.pure("extract_element", self.dtype, 1, [self, which])

    def with_lane(self, number: int, scalar: Value) -> Value:
        if self.lanes == 1:
            return scalar
        which = self.kernel.constant(number, DType.S32)
        return self.kernel.pure("insert_element", self.dtype, self.lanes, [self, scalar, which])

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes, counting on from this vector's into those of `other`, which is as long."""
        if list(order) == list(range(self.lanes)):
            return self
        if len(order) == 1:
            source = other if other is not None and order[0] >= self.lanes else self
            return source.lane(order[0] % self.lanes)
        if self.lanes == 1:
            pair = self.splat(2)
            return (pair if other is None else pair.with_lane(1, other)).shuffle(order)
        k = self.kernel
        second = k.undefined(self.dtype, self.lanes) if other is None else other
        return k.pure("shuffle", self.dtype, len(order), [self, second, k.vector(order, DType.S32)])


Operand = Value | int | float


def concatenate(parts: Sequence[Value]) -> Value:
    """Join scalars and vectors end to end."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    a, b = concatenate(parts[:half]), concatenate(parts[half:])
    width = max(a.lanes, b.lanes)
    first, second = (x.shuffle([min(i, x.lanes - 1) for i in range(width)]) for x in (a, b))
    return first.shuffle([*range(a.lanes), *range(width, width + b.lanes)], second)
