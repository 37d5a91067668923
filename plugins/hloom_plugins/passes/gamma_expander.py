"""JAX's lgamma and digamma, which it leaves to a host library, by Lanczos's approximation."""

from __future__ import annotations

import functools
import math

import hloom
from hloom import hlo
from hloom.hlo import Term
from hloom_plugins.passes.bitcasts import stand_in

_SHIFT = 7
_CONSTANT, *_COEFFICIENTS = (
    0.99999999999980993, 676.5203681218851, -1259.1392167224028, 771.32342877765313,
    -176.61502916214059, 12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6,
    1.5056327351493116e-7,
)  # fmt: skip


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("gamma-expander", expand_gamma_functions)


def expand_gamma_functions(module: hlo.Module, f64: bool = True) -> None:
    """Turn JAX's custom calls for lgamma and digamma into elementwise ops.

    They work in f64, with an absolute error near 1e-14. Without `f64`, calls of that type stay.
    """
    functions = {"cpu_lgamma_ffi": _lgamma, "cpu_digamma_ffi": _digamma}
    for inst in list(module.post_order()):
        function = functions.get(inst.attrs.get("custom_call_target", ""))
        if not function or len(inst.operands) != 1 or not inst.dtype.is_float:
            continue
        if inst.shape.is_compatible(inst.operands[0].shape) and (f64 or inst.dtype.bits < 64):
            value = function(Term(inst.operands[0]).to(hlo.DType.F64)).to(inst.dtype)
            inst.replace_with(stand_in(value.inst, inst))


def _lgamma(x: Term) -> Term:
    is_reflected, z, t, angle = _prepared(x)
    scale = ((_series(z, 1) + _CONSTANT) * math.sqrt(2 * math.pi)).apply("log")
    value = (z - 0.5) * t.apply("log") - t + scale
    reflected = (math.pi / abs(angle.apply("sine"))).apply("log") - value
    value = (x.equals(1) | x.equals(2)).select(0, is_reflected.select(reflected, value))
    return abs(x).equals(math.inf).select(math.inf, value)


def _digamma(x: Term) -> Term:
    is_reflected, z, t, angle = _prepared(x)
    value = t.apply("log") - _SHIFT / t - _series(z, 2) / (_series(z, 1) + _CONSTANT)
    reflected = angle.equals(0).select(math.nan, value - math.pi / angle.apply("tan"))
    return x.equals(0).select(-1 / x, is_reflected.select(reflected, value))


def _prepared(x: Term) -> tuple[Term, Term, Term, Term]:
    """Below a half, both functions follow from their value at 1 - x, and the angle pi * x."""
    is_reflected = x < 0.5
    z = is_reflected.select(1 - x, x)
    return is_reflected, z, z + (_SHIFT - 0.5), (x - x.apply("round-nearest-even")) * math.pi


def _series(z: Term, power: int) -> Term:
    bases = (functools.reduce(Term.__mul__, [z + i] * power) for i in range(len(_COEFFICIENTS)))
    return functools.reduce(Term.__add__, map(Term.__rtruediv__, bases, _COEFFICIENTS))
