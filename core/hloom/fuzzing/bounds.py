"""How large a generated value can get, which tells whether its type still holds it exactly."""

from __future__ import annotations

import math

import numpy as np

from hloom import hlo
from hloom.codegen.indexing import inner_extents
from hloom.hlo import DType

SMALL = 7
"""The bound on arguments, and on all that passes into or out of a called computation."""

_EXACT = {DType.BF16: 2**8, DType.F16: 2**11, DType.F32: 2**24, DType.F64: 2**53}
_WHOLE = {
    "abs", "add", "broadcast", "compare", "concatenate", "convolution", "copy", "dot", "maximum",
    "minimum", "multiply", "negate", "pad", "reshape", "reverse", "select", "slice", "subtract",
    "transpose",
}  # fmt: skip


class Bounds:
    """The largest finite magnitude of each value."""

    def __init__(self) -> None:
        self.known: dict[hlo.Instruction, float] = {}

    def __getitem__(self, value: hlo.Instruction) -> float:
        for x in hlo.post_order([value], lambda x: () if x in self.known else x.operands):
            if x not in self.known:
                bound = self._estimate(x)
                self.known[x] = bound if bound <= _EXACT.get(x.dtype, math.inf) else math.inf
        return self.known[value]

    def is_exact(self, value: hlo.Instruction) -> bool:
        """Whether no float was rounded on the way to `value`."""
        return self[value] < math.inf

    def _estimate(self, x: hlo.Instruction) -> float:
        if math.inf in (self.known[y] for y in x.operands):
            return math.inf
        if x.dtype is DType.PRED or x.dtype.is_integer:  # Integers wrap alike in any order.
            return 1 if x.dtype is DType.PRED else 2**x.dtype.bits
        bounds = [self.known[y] for y in x.operands if x.opcode == "convert" or _has_floats(y)]
        is_sum = any(callee.root.opcode == "add" for callee in x.called_computations)
        match x.opcode:
            case "parameter" | "while" | "conditional" | "call" | "fusion":
                return SMALL
            case "constant":
                sizes = np.abs(hlo.literal_of(x).astype(float))
                return float(sizes[np.isfinite(sizes)].max(initial=1))
            case "iota":
                return max(x.shape.dims)
            case "add" | "subtract":
                return sum(bounds)
            case "multiply":
                return math.prod(bounds)
            case "dot" | "convolution":
                return math.prod([*bounds, *inner_extents(x)])
            case "reduce" | "reduce-window" if is_sum:
                return bounds[0] * math.prod(inner_extents(x))
            case "scatter" if is_sum:
                return bounds[0] + bounds[1] * x.operands[1].shape.size
            case "select-and-scatter":
                return bounds[1] * math.prod(w.size for w in x.attr("window"))
        return max(bounds, default=1)


def keeps_whole_numbers(x: hlo.Instruction) -> bool:
    """Whether `Bounds` can judge an op that the generator did not choose itself."""
    if x.opcode == "constant" and x.shape.is_array and not x.dtype.is_complex:
        values = hlo.literal_of(x).astype(float)
        return bool((np.isfinite(values) & (values == np.round(values))).all())
    return x.opcode in _WHOLE


def _has_floats(x: hlo.Instruction) -> bool:
    return any(leaf.dtype.is_float for _, leaf in x.shape.leaves())
