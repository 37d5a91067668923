"""Transcendental functions on f32 and f64 values, by HLO opcode.

A lane's result depends on that lane alone, whatever the width. docs/numerics.md lists the errors.
"""

from __future__ import annotations

from collections.abc import Callable

from hloom.codegen.math import circular, exponential, logarithm, powers
from hloom.codegen.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "acos": circular.acos,
    "acosh": logarithm.acosh,
    "asin": circular.asin,
    "asinh": logarithm.asinh,
    "atan2": circular.atan2,
    "atanh": logarithm.atanh,
    "cbrt": powers.cbrt,
    "cosh": exponential.cosh,
    "cosine": circular.cos,
    "erf": exponential.erf,
    "exp2": exponential.exp2,
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "log": logarithm.log,
    "log-plus-one": logarithm.log1p,
    "log2": logarithm.log2,
    "logistic": exponential.logistic,
    "power": powers.power,
    "sine": circular.sin,
    "sinh": exponential.sinh,
    "tan": circular.tan,
    "tanh": exponential.tanh,
}
