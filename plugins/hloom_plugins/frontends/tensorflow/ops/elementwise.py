"""Arithmetic, comparisons and casts, with NumPy's broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hloom import hlo
from hloom.hlo import DType, Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import along, converted, limits, terms, widened
from hloom_plugins.frontends.tensorflow.protos import Array
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

Formula = Callable[..., Term]

_OPCODES = {
    "Abs ComplexAbs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Add AddV2": "add",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan2": "atan2",
    "Atanh": "atanh",
    "BitwiseAnd LogicalAnd": "and",
    "BitwiseOr LogicalOr": "or",
    "BitwiseXor": "xor",
    "Ceil": "ceil",
    "Complex": "complex",
    "Cos": "cosine",
    "Cosh": "cosh",
    "Div RealDiv": "divide",
    "Erf": "erf",
    "Exp": "exponential",
    "Expm1": "exponential-minus-one",
    "Floor": "floor",
    "Imag": "imag",
    "Invert LogicalNot": "not",
    "IsFinite": "is-finite",
    "Log": "log",
    "Log1p": "log-plus-one",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Mod TruncateMod": "remainder",
    "Mul": "multiply",
    "Neg": "negate",
    "Pow": "power",
    "Real": "real",
    "Rsqrt": "rsqrt",
    "Sigmoid": "logistic",
    "Sign": "sign",
    "Sin": "sine",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tan": "tan",
    "Tanh": "tanh",
}


def add_formulas(formulas: Mapping[str, Formula]) -> None:
    """Lower each op, or several with spaces between, by a formula on its broadcast inputs."""

    def lowering(formula: Formula) -> Callable[..., Instruction]:
        return lambda op, *xs: formula(*terms(*xs)).inst

    for names, formula in formulas.items():
        BUILT_IN.add(names, lowering(formula))


def _applying(opcode: str) -> Formula:
    return lambda x, *others: x.apply(opcode, *others)


def conjugate(x: Term) -> Term:
    return x.apply("real").apply("complex", -x.apply("imag")) if x.dtype.is_complex else x


def _is_rounded_up(remainder: Term, y: Term) -> Term:
    """Whether truncating a quotient went above its floor."""
    return remainder.differs(0) & (remainder < 0).differs(y < 0)


def _floor_div(x: Term, y: Term) -> Term:
    if x.dtype.is_float:
        return (x / y).apply("floor")
    return x / y - _is_rounded_up(x % y, y).to(x.dtype)


def _floor_mod(x: Term, y: Term) -> Term:
    remainder = x % y
    return _is_rounded_up(remainder, y).select(remainder + y, remainder)


def _truncate_div(x: Term, y: Term) -> Term:
    ratio = x / y
    return (
        (ratio < 0).select(ratio.apply("ceil"), ratio.apply("floor")) if x.dtype.is_float else ratio
    )


def _shift(x: Term, count: Term, opcode: str) -> Term:
    return x.apply(opcode, count.apply("maximum", 0).apply("minimum", x.dtype.bits - 1))


def _right_shift(x: Term, count: Term) -> Term:
    return _shift(
        x, count, "shift-right-arithmetic" if x.dtype.is_signed else "shift-right-logical"
    )


def _squared_difference(x: Term, y: Term) -> Term:
    difference = x - y
    return difference * conjugate(difference)


def _erfc(x: Term) -> Term:
    """1 - erf(x) would lose the tail, so beyond 1 this is exp(-x²) times a fitted polynomial."""
    wide = Term(widened(x.inst))
    size = abs(wide)
    # A Chebyshev interpolant of x·erfcx(x), which is smooth in u = (x - 3) / (x + 1).
    u = 1 - 4 / (size + 1)
    *lower, highest = _tail_coefficients(wide.dtype)
    polynomial = functools.reduce(lambda total, c: total * u + c, lower[::-1], wide.like(highest))
    tail = (-size * size).apply("exponential") * polynomial / size
    return (wide > 1).select(tail, 1 - wide.apply("erf")).to(x.dtype)


@functools.cache
def _tail_coefficients(dtype: DType) -> list[float]:
    from scipy.special import erfcx

    def target(u: Array) -> Any:
        x = 4 / (1 - u) - 1
        return x * erfcx(x)

    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(target, 9 if dtype is DType.F32 else 24)
    return [*map(float, chebyshev.cheb2poly(series))]


add_formulas({names: _applying(opcode) for names, opcode in _OPCODES.items()})
add_formulas(
    {
        "Angle": lambda x: x.apply("imag").apply("atan2", x.apply("real")),
        "Atan": lambda x: x.apply("atan2", 1),
        "ClipByValue": lambda x, low, high: x.apply("minimum", high).apply("maximum", low),
        "Conj": conjugate,
        "DivNoNan": lambda x, y: y.equals(0).select(0, x / y),
        "Equal": Term.equals,
        "Erfc": _erfc,
        "FloorDiv": _floor_div,
        "FloorMod": _floor_mod,
        "Greater": Term.__gt__,
        "GreaterEqual": Term.__ge__,
        "Inv Reciprocal": lambda x: 1 / x,
        "IsInf": lambda x: abs(x).equals(math.inf),
        "IsNan": lambda x: x.differs(x),
        "LeftShift": lambda x, count: _shift(x, count, "shift-left"),
        "Less": Term.__lt__,
        "LessEqual": Term.__le__,
        "MulNoNan": lambda x, y: y.equals(0).select(0, x * y),
        "NotEqual": Term.differs,
        "PopulationCount": lambda x: x.apply("popcnt").to(DType.U8),
        "RightShift": _right_shift,
        "Rint Round": lambda x: x.apply("round-nearest-even") if x.dtype.is_float else x,
        "SelectV2": Term.select,
        "Square": lambda x: x * x,
        "SquaredDifference": _squared_difference,
        "TruncateDiv": _truncate_div,
        "Xdivy": lambda x, y: x.equals(0).select(0, x / y),
        "Xlog1py": lambda x, y: x.equals(0).select(0, x * y.apply("log-plus-one")),
        "Xlogy": lambda x, y: x.equals(0).select(0, x * y.apply("log")),
    }
)


@BUILT_IN.lowers("Select")
def select(op: Context, choice: Instruction, x: Instruction, y: Instruction) -> Instruction:
    """Here a vector chooses among the rows."""
    return hlo.select(along(choice, x.shape.dims, *range(choice.shape.rank)).inst, x, y)


@BUILT_IN.lowers("ApproximateEqual")
def approximate_equal(op: Context, x: Instruction, y: Instruction) -> Instruction:
    return (abs(Term(x) - Term(y)) <= float(op.attr("tolerance", 1e-5))).inst


@BUILT_IN.lowers("Cast")
def cast(op: Context, x: Instruction) -> Instruction:
    value, dtype = Term(x), op.dtype("DstT")
    if op.attr("Truncate", False) and x.dtype.is_float and dtype.is_float:
        dropped = limits(x.dtype).nmant - limits(dtype).nmant
        if dropped > 0:
            bits = value.view(DType[f"U{x.dtype.bits}"])
            value = value.differs(value).select(value, (bits >> dropped << dropped).view(x.dtype))
    if x.dtype.is_complex and not dtype.is_complex:
        value = value.apply("real")
    return value.to(dtype).inst


@BUILT_IN.lowers("Bitcast")
def bitcast(op: Context, x: Instruction) -> Instruction:
    return Term(x).view(op.dtype("type")).inst


@BUILT_IN.lowers("ToBool")
def to_bool(op: Context, x: Instruction) -> Instruction:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return hlo.constant(x.shape.size > 0) if x.shape.rank else converted(x, DType.PRED)


@BUILT_IN.lowers("Lgamma Digamma")
def gamma_function(op: Context, x: Instruction) -> Instruction:
    """HLO has no op for these. Every back end knows the custom calls that JAX makes for them."""
    wide = widened(x)
    return converted(hlo.custom_call(f"cpu_{op.type.lower()}_ffi", wide, shape=wide.shape), x.dtype)
