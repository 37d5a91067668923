"""What each elementwise op computes, on values in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from hloom import hlo
from hloom.codegen import math
from hloom.codegen.memory import from_bits, register_type, to_bits
from hloom.codegen.minifloats import FORMATS
from hloom.codegen.values import SIGNED, UNSIGNED, Value, type_suffix
from hloom.errors import UnsupportedError
from hloom.hlo import DType


def compute(inst: hlo.Instruction, operands: Sequence[Value]) -> Value:
    """Apply an elementwise instruction, rounding as its result type demands."""
    match inst.opcode:
        case "convert":
            return convert(operands[0], inst.dtype)
        case "bitcast-convert" | "bitcast":
            source = inst.operands[0].dtype
            same = source is inst.dtype
            return operands[0] if same else from_bits(to_bits(operands[0], source), inst.dtype)
        case "compare":
            return _compare(inst, *operands)
        case "reduce-precision":
            reduced = _reduce_precision(operands[0], *map(inst.attr, _PRECISION))
            return rounded(reduced, inst.dtype)
        case opcode if inst.dtype.bits < 8 and opcode in _BY_WIDTH:
            return rounded(_on_few_bits(opcode, inst.dtype, operands), inst.dtype)
    result = apply(inst.opcode, *operands)
    is_exact = inst.opcode in _CHOICES or (inst.opcode in _EXACT and inst.dtype.bits > 8)
    return result if is_exact else rounded(result, inst.dtype)


def apply(opcode: str, *operands: Value) -> Value:
    """Apply an op that has no attributes, at the precision of the registers."""
    x = operands[-1]
    if x.dtype is DType.PRED:
        opcode = _ON_PREDICATES.get(opcode, opcode)
    if x.dtype.is_float and opcode in x.kernel.code.float_ops:
        return x.kernel.code.float_ops[opcode](*x.kernel.unify(*operands))
    if opcode in _OPS:
        return _OPS[opcode](*operands)
    if opcode in math.FUNCTIONS and x.dtype.is_float:
        return math.FUNCTIONS[opcode](*x.kernel.unify(*operands))
    raise UnsupportedError(f"there is no kernel for {opcode} on {x.dtype}")


def convert(x: Value, dtype: DType) -> Value:
    if x.dtype.is_float and dtype.is_integer:
        return _saturate(x, dtype)
    if x.dtype is DType.F64 and (dtype is DType.F16 or dtype in FORMATS):
        return rounded(_narrow_to_odd(x), dtype)
    return rounded(x.to(register_type(dtype)), dtype)


def rounded(x: Value, dtype: DType) -> Value:
    """Round or wrap a register to a value that a narrower type holds."""
    if dtype.bits < 8 or dtype in FORMATS:
        return from_bits(to_bits(x, dtype), dtype)
    if dtype is DType.F16:
        return x.to(dtype).to(DType.F32)
    if dtype is DType.BF16:
        bits = x.view(DType.U32)
        nearest = x.kernel.select(x.is_nan(), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        return (nearest & 0xFFFF0000).view(DType.F32)
    return x


def total_order(x: Value) -> Value:
    """A signed integer that sorts as the float does, with -0 below 0 and NaNs at both ends."""
    bits = x.view(SIGNED[x.dtype.bits])
    return bits ^ (bits >> x.dtype.bits - 1 & (1 << x.dtype.bits - 1) - 1)


def canonical(x: Value) -> Value:
    """The float with one spelling for zero, and one for NaN that sorts last."""
    return x.kernel.select(x.is_nan(), float("nan"), x.kernel.select(x.equals(0), 0, x))


def _narrow_to_odd(x: Value) -> Value:
    """Convert f64 to f32 such that rounding once more gives what rounding directly would."""
    near = x.to(DType.F32)
    inexact = (near.to(DType.F64) < x) | (near.to(DType.F64) > x)
    truncated = near.view(DType.U32) - (abs(near.to(DType.F64)) > abs(x)).to(DType.U32)
    return (truncated | inexact.to(DType.U32)).view(DType.F32)


def _saturate(x: Value, dtype: DType) -> Value:
    k, limit = x.kernel, 1 << dtype.bits - dtype.is_signed
    too_large = x >= float(limit)
    safe = k.select(too_large | x.is_nan(), 0, k.maximum(x, float(-limit * dtype.is_signed)))
    return k.select(too_large, limit - 1, safe.to(register_type(dtype)))


def _compare(inst: hlo.Instruction, a: Value, b: Value) -> Value:
    if a.dtype.is_float and (order := hlo.comparison_order(inst)) != "PARTIAL":
        a, b = (total_order(canonical(x) if order == "WEAK" else x) for x in (a, b))
    return _COMPARISONS[inst.attr("direction")](a, b)


def _reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    k, width = x.kernel, x.dtype.bits
    own_mantissa = 23 if width == 32 else 52
    own_exponent = width - 1 - own_mantissa
    bits = x.view(UNSIGNED[width])
    if (dropped := own_mantissa - mantissa_bits) > 0:
        bits = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) & -(1 << dropped)
    if exponent_bits < own_exponent:
        infinity, sign = (1 << own_exponent) - 1 << own_mantissa, bits & 1 << width - 1
        bias, reach = (1 << own_exponent - 1) - 1, (1 << exponent_bits - 1) - 1
        exponent = bits & infinity
        bits = k.select(exponent > bias + reach << own_mantissa, sign | infinity, bits)
        bits = k.select(exponent <= bias - reach << own_mantissa, sign, bits)
    return k.select(x.is_nan(), x, bits.view(x.dtype))


def _extremum(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def pick(a: Value, b: Value) -> Value:
        k = a.kernel
        if a.number is not None:
            a, b = b, a
        best = k.select(beats(b, a), b, a)  # One instruction, which keeps a NaN in `a`.
        never_nan = not a.dtype.is_float or (b.number is not None and b.number == b.number)
        return best if never_nan else k.select(b.is_nan(), b, best)

    return pick


_maximum, _minimum = _extremum(operator.gt), _extremum(operator.lt)


_WIDE = 8  # Lanes, from which vector arithmetic beats a division for each.


def _safe_divisor(a: Value, b: Value) -> Value:
    """Put 1 where division would trap. That gives the right result for INT_MIN / -1."""
    if b.number not in (None, 0, -1):
        return b
    traps = b.equals(0)
    if a.dtype.is_signed:
        traps |= a.equals(-(1 << a.dtype.bits - 1)) & b.equals(-1)
    return a.kernel.select(traps, 1, b)


def _quotient(a: Value, b: Value) -> Value:
    """Processors do not divide vectors of integers, but f64 gives narrow ones exactly."""
    b = _safe_divisor(a, b)
    if a.lanes < _WIDE or a.dtype.bits > 32 or b.number is not None:
        return a // b
    return (a.to(DType.F64) / b.to(DType.F64)).to(a.dtype)


def _divide(a: Value, b: Value) -> Value:
    a, b = a.kernel.unify(a, b)
    return a / b if a.dtype.is_float else a.kernel.select(b.equals(0), -1, _quotient(a, b))


def _remainder(a: Value, b: Value) -> Value:
    k = a.kernel
    a, b = k.unify(a, b)
    if not a.dtype.is_float:
        return a - _quotient(a, b) * b
    if a.lanes < _WIDE or a.dtype is not DType.F32:
        return a % b
    # In f64, all of this is exact while the quotient has no more bits than an f32.
    x, y = abs(a).to(DType.F64), abs(b).to(DType.F64)
    quotient = k.intrinsic("trunc", x / y)
    rest = k.variable(k.intrinsic("copysign", (x - quotient * y).to(a.dtype), a))
    with k.when((~(quotient < 1 << 24) | rest.value.is_nan()).any()):
        rest.value = a % b
    return rest.value


def _power(base: Value, exponent: Value) -> Value:
    k = base.kernel
    base, exponent = k.unify(base, exponent)
    if base.dtype.is_float:
        return math.FUNCTIONS["power"](base, exponent)
    result, square = k.constant(1, base.dtype), base
    for bit in range(base.dtype.bits):
        result = k.select((exponent >> bit & 1).differs(0), result * square, result)
        square *= square
    return k.select((exponent < 0) & abs(base).differs(1), 0, result)


def _shift(shift: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def logical(a: Value, count: Value) -> Value:
        unsigned = UNSIGNED[a.dtype.bits]
        count = count.view(unsigned)
        shifted = shift(a.view(unsigned), count).view(a.dtype)
        return a.kernel.select(count < a.dtype.bits, shifted, 0)

    return logical


def _shift_right_arithmetic(a: Value, count: Value) -> Value:
    bits = a.dtype.bits
    count = a.kernel.minimum(count.view(UNSIGNED[bits]), bits - 1)
    return (a.view(SIGNED[bits]) >> count.view(SIGNED[bits])).view(a.dtype)


def _multiply_high(a: Value, b: Value) -> Value:
    dtype = a.dtype
    if dtype.bits < 64:
        wide = (SIGNED if dtype.is_signed else UNSIGNED)[2 * dtype.bits]
        return (a.to(wide) * b.to(wide) >> dtype.bits).to(dtype)
    (a_low, a_high), (b_low, b_high) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a_high * b_low + ((a_low * b_low).view(DType.U64) >> 32).view(dtype)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)


def _on_few_bits(opcode: str, dtype: DType, operands: Sequence[Value]) -> Value:
    """The ops whose result depends on the width, for integers narrower than their register."""
    if opcode == "mulhi":
        return operands[0] * operands[1] >> dtype.bits
    x, *others = (to_bits(x, dtype) for x in operands)
    if opcode == "shift-right-arithmetic":
        x = from_bits(x, DType[f"S{dtype.bits}"]).view(DType.U8)
    result = apply(opcode, x, *others)
    return result - (8 - dtype.bits) if opcode == "count-leading-zeros" else result


def _sign(x: Value) -> Value:
    return x.kernel.select(x > 0, 1, x.kernel.select(x < 0, -1, x))


def _leading_zeros(x: Value) -> Value:
    name, zero_is_poison = (
        f"llvm.ctlz.{type_suffix(x.dtype, x.lanes)}",
        x.kernel.constant(0, DType.PRED),
    )
    return x.kernel.pure_call(name, x.dtype, x.lanes, [x, zero_is_poison])


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda *operands: operands[0].kernel.intrinsic(name, *operands)


_PRECISION = ("exponent_bits", "mantissa_bits")
_ON_PREDICATES = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_CHOICES = {"maximum", "minimum", "clamp", "select", "copy", "real"}
_EXACT = {"abs", "negate", "sign", "imag"}  # But not in every type of a byte or less.
_BY_WIDTH = {
    "count-leading-zeros", "mulhi", "popcnt", "shift-right-arithmetic", "shift-right-logical",
}  # fmt: skip

_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": Value.equals,
    "NE": Value.differs,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}

_OPS: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "add": operator.add,
    "and": operator.and_,
    "ceil": _intrinsic("ceil"),
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "copy": lambda x: x,
    "count-leading-zeros": _leading_zeros,
    "divide": _divide,
    "floor": _intrinsic("floor"),
    "fma": _intrinsic("fma"),
    "imag": lambda x: x.kernel.constant(0, x.dtype),
    "is-finite": lambda x: abs(x) < float("inf"),
    "maximum": _maximum,
    "minimum": _minimum,
    "mulhi": _multiply_high,
    "multiply": operator.mul,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "popcnt": _intrinsic("ctpop"),
    "power": _power,
    "real": lambda x: x,
    "remainder": _remainder,
    "round-nearest-afz": _intrinsic("round"),
    "round-nearest-even": _intrinsic("roundeven"),
    "rsqrt": lambda x: 1 / x.kernel.intrinsic("sqrt", x),
    "select": lambda p, a, b: p.kernel.select(p, a, b),
    "shift-left": _shift(operator.lshift),
    "shift-right-arithmetic": _shift_right_arithmetic,
    "shift-right-logical": _shift(operator.rshift),
    "sign": _sign,
    "sqrt": _intrinsic("sqrt"),
    "subtract": operator.sub,
    "xor": operator.xor,
}
