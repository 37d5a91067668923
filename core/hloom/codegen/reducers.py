"""The scalar computations that reduce, sort and scatter call, applied across a vector's lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from hloom import hlo
from hloom.codegen import elementwise
from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import register_type
from hloom.codegen.values import Value, concatenate
from hloom.errors import UnsupportedError
from hloom.hlo import DType

Values = Sequence[Value]


def scalar(k: Kernel, constant: hlo.Instruction) -> Value:
    """The value of a constant that has one element."""
    return k.constant(hlo.literal_of(constant).item(), register_type(constant.dtype))


def call(k: Kernel, computation: hlo.Computation, arguments: Values) -> Values:
    """Inline a computation on scalars. Tuples come back flattened."""
    values: dict[hlo.Instruction, Values] = {}
    for inst in computation.post_order():
        operands = [value for x in inst.operands for value in values[x]]
        if any(leaf.size != 1 for _, leaf in inst.shape.leaves()):
            raise UnsupportedError(f"{computation.name} must work on scalars, unlike {inst.name}")
        match inst.opcode:
            case "parameter":
                values[inst] = [arguments[inst.attr("number")]]
            case "constant":
                values[inst] = [scalar(k, inst)]
            case "tuple" | "reshape" | "broadcast":
                values[inst] = operands
            case "get-tuple-element":
                leaves = zip(inst.operands[0].shape.leaves(), operands, strict=True)
                values[inst] = [x for (index, _), x in leaves if index[0] == inst.attr("index")]
            case "call" | "fusion":
                values[inst] = call(k, inst.called_computations[0], operands)
            case _ if inst.is_elementwise:
                values[inst] = [elementwise.compute(inst, operands)]
            case _:
                raise UnsupportedError(
                    f"there is no kernel for {inst.opcode} in {computation.name}"
                )
    return values[computation.root]


class Reducer:
    """Combines partial results. A plain sum of narrow floats is kept in f32 until the end."""

    def __init__(self, k: Kernel, computation: hlo.Computation) -> None:
        self._kernel, self._computation = k, computation
        root = computation.root
        is_plain = root.opcode in _IDENTITIES and set(root.operands) == set(computation.parameters)
        self._opcode = root.opcode if is_plain else None

    def __call__(self, a: Values, b: Values) -> Values:
        if self._opcode:
            return [elementwise.apply(self._opcode, a[0], b[0])]
        return call(self._kernel, self._computation, [*a, *b])

    def identity(self, initial: Values) -> Values:
        """What to start each partial result from. HLO asks that `initial` be an identity."""
        if not self._opcode or self._is_identity(initial[0]):
            return initial
        dtype = initial[0].dtype
        return [self._kernel.constant(_IDENTITIES[self._opcode](dtype), dtype)]

    def finish(self, initial: Values, total: Values) -> Values:
        """Fold in the initial value, exactly once, if `identity` stood in for it."""
        if not self._opcode:
            return total
        total = total if self._is_identity(initial[0]) else self(initial, total)
        return [elementwise.rounded(total[0], self._computation.root.dtype)]

    def _is_identity(self, x: Value) -> bool:
        return x.number == _IDENTITIES[self._opcode or ""](x.dtype)

    def absorb(self, totals: Values, values: Values, lanes: int) -> Values:
        """Combine `values` into the first `lanes` lanes of `totals`."""
        width = totals[0].lanes
        heads = self([x.shuffle(range(lanes)) for x in totals], [x.splat(lanes) for x in values])
        if lanes == width:
            return [head.splat(lanes) for head in heads]
        rests = (x.shuffle(range(lanes, width)) for x in totals)
        return [concatenate([x.splat(lanes), y]) for x, y in zip(heads, rests, strict=True)]

    def across_lanes(self, totals: Values) -> Values:
        while (width := totals[0].lanes) > 1:
            half = 1 << (width - 1).bit_length() - 1
            low, high = ([x.shuffle(r) for x in totals] for r in (range(half), range(half, width)))
            totals = self.absorb(low, high, width - half)
        return totals


def _lowest(dtype: DType) -> float:
    return -math.inf if dtype.is_float else -(1 << dtype.bits - 1) * dtype.is_signed


def _highest(dtype: DType) -> float:
    return math.inf if dtype.is_float else (1 << dtype.bits - dtype.is_signed) - 1


_IDENTITIES: dict[str, Callable[[DType], float]] = {
    "add": lambda _: -0.0,
    "multiply": lambda _: 1,
    "maximum": _lowest,
    "minimum": _highest,
    "and": lambda _: -1,
    "or": lambda _: 0,
    "xor": lambda _: 0,
}
