"""Ops on each element alone."""

from __future__ import annotations

from hloom import hlo
from hloom.fuzzing.graph import Graph, op
from hloom.hlo import DType, Instruction

_BINARY = ["add", "add", "subtract", "multiply", "maximum", "minimum"]
_BINARY_ON_INTEGERS = [
    "and", "or", "xor", "divide", "remainder", "shift-left", "shift-right-arithmetic",
    "shift-right-logical",
]  # fmt: skip
_UNARY = ["negate", "abs", "sign", "copy"]
_UNARY_ON_INTEGERS = ["not", "popcnt", "count-leading-zeros"]
_DIRECTIONS = ["EQ", "NE", "LT", "LE", "GT", "GE"]
_DEFINE_SIGNS_OF_ZERO = {
    "abs", "add", "broadcast", "compare", "concatenate", "constant", "copy", "multiply", "negate",
    "pad", "parameter", "reshape", "reverse", "select", "sign", "slice", "subtract", "transpose",
}  # fmt: skip


@op(6)
def binary(g: Graph, x: Instruction) -> Instruction:
    opcode = g.rng.choice(_BINARY + _BINARY_ON_INTEGERS * x.dtype.is_integer)
    return hlo.make(opcode, *g.rng.sample([x, g.like(x.shape.dims, x.dtype)], 2))


@op(2)
def unary(g: Graph, x: Instruction) -> Instruction:
    signed = _UNARY * (not x.dtype.is_unsigned)
    return hlo.make(g.rng.choice(signed + _UNARY_ON_INTEGERS * x.dtype.is_integer), x)


@op(2)
def select(g: Graph, x: Instruction) -> Instruction:
    def test() -> Instruction:
        return hlo.compare(x, g.like(x.shape.dims, x.dtype), g.rng.choice(_DIRECTIONS))

    choice = hlo.make(g.rng.choice(["and", "or", "xor"]), test(), test())
    choice = g.rng.choice([choice, hlo.not_(choice), test()])
    if g.chance(0.2):
        return hlo.convert(choice, x.dtype)
    return hlo.select(choice, *g.rng.sample([x, g.like(x.shape.dims, x.dtype)], 2))


@op()
def clamp(g: Graph, x: Instruction) -> Instruction:
    dims = x.shape.dims if g.chance(0.5) else ()
    return hlo.clamp(g.like(dims, x.dtype), x, g.like(dims, x.dtype))


@op(2)
def convert(g: Graph, x: Instruction) -> Instruction:
    dtype = g.rng.choice(g.style.dtypes)
    return hlo.convert(g.small(x) if dtype.is_float and x.dtype.is_integer else x, dtype)


@op(2)
def costly(g: Graph, x: Instruction) -> Instruction | None:
    """A function that fusion would rather not repeat. No whole number brings it near a tie."""
    if x.dtype not in (DType.F32, DType.F64):
        return None
    y = hlo.make(g.rng.choice(["sine", "cosine", "tanh", "logistic"]), g.small(x))
    return hlo.make("round-nearest-even", hlo.multiply(y, hlo.full_like(y, 4)))


@op()
def divide(g: Graph, x: Instruction) -> Instruction:
    y = hlo.divide(x, hlo.full_like(x, g.rng.choice([1, 2, 4])))
    roundings = ["floor", "ceil", "round-nearest-afz", "round-nearest-even"]
    return hlo.make(g.rng.choice(roundings), y) if x.dtype.is_float else y


@op()
def sign_of_zero(g: Graph, x: Instruction) -> Instruction | None:
    """Tell 0 from -0, where HLO says which it is."""
    sources = hlo.post_order([x], lambda y: y.operands)
    if (
        g.depth
        or not x.dtype.is_float
        or any(y.opcode not in _DEFINE_SIGNS_OF_ZERO for y in sources)
    ):
        return None
    return hlo.make("sign", hlo.divide(hlo.full_like(x, 1), x))


@op(least_rank=1)
def iota(g: Graph, x: Instruction) -> Instruction:
    return hlo.add(x, hlo.iota(x.shape, g.rng.randrange(x.shape.rank)))


@op(2)
def bias(g: Graph, x: Instruction) -> Instruction:
    kept = g.subset(x.shape.rank)
    vector = g.like([x.shape.dims[d] for d in kept], x.dtype)
    return hlo.make(g.rng.choice(_BINARY), x, hlo.broadcast(vector, x.shape.dims, kept))
