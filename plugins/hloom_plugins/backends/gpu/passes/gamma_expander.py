"""JAX's lgamma and digamma, which it leaves to a host library, by Lanczos's approximation."""

from __future__ import annotations

import math

from hloom import hlo
from hloom.hlo import Instruction

_SHIFT = 7
_COEFFICIENTS = (
    0.99999999999980993, 676.5203681218851, -1259.1392167224028, 771.32342877765313,
    -176.61502916214059, 12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6,
    1.5056327351493116e-7,
)  # fmt: skip


def expand_gamma_functions(module: hlo.Module) -> None:
    """Turn JAX's custom calls for lgamma and digamma into elementwise ops."""
    functions = {"cpu_lgamma_ffi": _lgamma, "cpu_digamma_ffi": _digamma}
    for inst in list(module.post_order()):
        function = functions.get(inst.attrs.get("custom_call_target", ""))
        is_elementwise = len(inst.operands) == 1 and inst.shape.is_compatible(
            inst.operands[0].shape
        )
        if function and is_elementwise and inst.dtype.is_float:
            x = hlo.convert(inst.operands[0], hlo.DType.F64)
            inst.replace_with(hlo.convert(function(x), inst.dtype))


def _lgamma(x: Instruction) -> Instruction:
    is_reflected, z, t, angle = _prepared(x)
    power = _op("multiply", _op("subtract", z, 0.5), _op("log", t))
    series = _op("add", _series(z, 1), _COEFFICIENTS[0])
    scale = _op("log", _op("multiply", series, math.sqrt(2 * math.pi)))
    value = _op("add", _op("subtract", power, t), scale)
    sine = _op("log", _op("divide", math.pi, _op("abs", _op("sine", angle))))
    value = hlo.select(is_reflected, _op("subtract", sine, value), value)
    return hlo.select(_test(_op("abs", x), "EQ", math.inf), _op("abs", x), value)


def _digamma(x: Instruction) -> Instruction:
    is_reflected, z, t, angle = _prepared(x)
    ratio = _op("divide", _series(z, 2), _op("add", _series(z, 1), _COEFFICIENTS[0]))
    value = _op("subtract", _op("subtract", _op("log", t), _op("divide", _SHIFT, t)), ratio)
    reflected = _op("subtract", value, _op("divide", math.pi, _op("tan", angle)))
    reflected = hlo.select(_test(angle, "EQ", 0), hlo.full_like(x, math.nan), reflected)
    value = hlo.select(is_reflected, reflected, value)
    return hlo.select(_test(x, "EQ", 0), _op("divide", -1, x), value)


def _prepared(x: Instruction) -> tuple[Instruction, Instruction, Instruction, Instruction]:
    """Below a half, both functions follow from their value at 1 - x, and the angle pi * x."""
    is_reflected = _test(x, "LT", 0.5)
    z = hlo.select(is_reflected, _op("subtract", 1, x), x)
    fraction = _op("subtract", x, _op("round-nearest-even", x))
    return is_reflected, z, _op("add", z, _SHIFT - 0.5), _op("multiply", fraction, math.pi)


def _series(z: Instruction, power: int) -> Instruction:
    total = hlo.zeros_like(z)
    for offset, coefficient in enumerate(_COEFFICIENTS[1:]):
        base = _op("add", z, offset)
        term = _op("divide", coefficient, base if power == 1 else _op("multiply", base, base))
        total = _op("add", total, term)
    return total


def _op(opcode: str, *operands: Instruction | float) -> Instruction:
    like = next(x for x in operands if isinstance(x, Instruction))
    arrays = (x if isinstance(x, Instruction) else hlo.full_like(like, x) for x in operands)
    return hlo.make(opcode, *arrays)


def _test(x: Instruction, direction: str, number: float) -> Instruction:
    return hlo.compare(x, hlo.full_like(x, number), direction)
