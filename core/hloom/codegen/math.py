"""Transcendental functions on f32 and f64 values, by HLO opcode."""

from __future__ import annotations

from collections.abc import Callable

from hloom.codegen.values import Value, concatenate
from hloom.hlo import DType


def _libm(name: str) -> Callable[..., Value]:
    def call(*operands: Value) -> Value:
        x = operands[0]
        symbol = f"{name}f" if x.dtype is DType.F32 else name
        lanes = ([v.lane(i) for v in operands] for i in range(x.lanes))
        return concatenate([x.kernel.pure_call(symbol, x.dtype, 1, lane) for lane in lanes])

    return call


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exponential": _libm("exp"),
    "log": _libm("log"),
    "tanh": _libm("tanh"),
    "power": _libm("pow"),
}
