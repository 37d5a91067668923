"""Build instructions. Each is checked, has its shape inferred, and starts out detached."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hloom.errors import InvalidHloError
from hloom.hlo.attributes import ConvDims, WindowDim
from hloom.hlo.dtypes import DType
from hloom.hlo.graph import Computation, Instruction
from hloom.hlo.graph.instruction import require_instruction
from hloom.hlo.inference.checks import UNKNOWN
from hloom.hlo.shapes import Shape
from hloom.hlo.verifier import checked_shape

Ints = Iterable[int]


def make(
    opcode: str, /, *operands: Instruction, shape: Shape | None = None, **attrs: Any
) -> Instruction:
    """Build any op. Give `shape` to choose a layout, or where the op leaves its result open."""
    for x in operands:
        if not isinstance(x, Instruction):
            require_instruction(x, f"an operand of {opcode}")
    inst = Instruction(opcode, shape or UNKNOWN, operands)
    try:
        inst.set_attrs(**attrs)
        inst.shape = checked_shape(inst)
    except InvalidHloError as error:
        shapes = ", ".join(x.shape.text(layouts=False) for x in operands)
        raise InvalidHloError(f"cannot build {opcode}({shapes}): {error}") from None
    return inst


def rebuild(inst: Instruction, *operands: Instruction, **attrs: Any) -> Instruction:
    """The same op on other operands, with its shape inferred anew. `clone` keeps the shape."""
    return make(inst.opcode, *operands, **{**inst.attrs, **attrs})


def parameter(number: int, shape: Shape, name: str | None = None) -> Instruction:
    inst = make("parameter", shape=shape, number=number)
    inst.name = name or f"p{number}"
    return inst


def constant(value: Any, dtype: DType | None = None) -> Instruction:
    """A constant of an array, or of a tuple of them. Without `dtype`, NumPy chooses the type."""
    if dtype is not None:
        import numpy as np

        value = np.asarray(value, dtype.numpy)
    return make("constant", literal=value)


def full(shape: Shape, value: complex) -> Instruction:
    """An array of `shape`, layout included, with `value` in every element."""
    element = constant(value, shape.dtype)
    return make("broadcast", element, shape=shape, dimensions=()) if shape.dims else element


def full_like(x: Instruction, value: complex) -> Instruction:
    return full(x.shape, value)


def zeros_like(x: Instruction) -> Instruction:
    return full(x.shape, 0)


def iota(shape: Shape, dimension: int = 0) -> Instruction:
    return make("iota", shape=shape, iota_dimension=dimension)


def _unary(opcode: str) -> Callable[[Instruction], Instruction]:
    return lambda x: make(opcode, x)


def _binary(opcode: str) -> Callable[[Instruction, Instruction], Instruction]:
    return lambda a, b: make(opcode, a, b)


abs = _unary("abs")
copy = _unary("copy")
exponential = _unary("exponential")
log = _unary("log")
logistic = _unary("logistic")
negate = _unary("negate")
not_ = _unary("not")
rsqrt = _unary("rsqrt")
sqrt = _unary("sqrt")
tanh = _unary("tanh")

add = _binary("add")
and_ = _binary("and")
divide = _binary("divide")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
or_ = _binary("or")
power = _binary("power")
remainder = _binary("remainder")
subtract = _binary("subtract")
xor = _binary("xor")


def compare(a: Instruction, b: Instruction, direction: str) -> Instruction:
    return make("compare", a, b, direction=direction)


def select(choice: Instruction, on_true: Instruction, on_false: Instruction) -> Instruction:
    return make("select", choice, on_true, on_false)


def clamp(low: Instruction, x: Instruction, high: Instruction) -> Instruction:
    return make("clamp", low, x, high)


def convert(x: Instruction, dtype: DType) -> Instruction:
    return make("convert", x, shape=x.shape.with_dtype(dtype))


def broadcast(x: Instruction, dims: Ints, dimensions: Ints = ()) -> Instruction:
    """Spread `x` over an array of sizes `dims`, in which its own dimensions are `dimensions`."""
    return make("broadcast", x, shape=Shape.array(x.dtype, dims), dimensions=dimensions)


def reshape(x: Instruction, dims: Ints) -> Instruction:
    return make("reshape", x, shape=Shape.array(x.dtype, dims))


def bitcast(x: Instruction, shape: Shape) -> Instruction:
    return make("bitcast", x, shape=shape)


def transpose(x: Instruction, dimensions: Ints) -> Instruction:
    return make("transpose", x, dimensions=dimensions)


def reverse(x: Instruction, dimensions: Ints) -> Instruction:
    return make("reverse", x, dimensions=dimensions)


def concatenate(xs: Iterable[Instruction], dimension: int) -> Instruction:
    return make("concatenate", *xs, dimensions=[dimension])


def slice(x: Instruction, spans: Iterable[Sequence[int]]) -> Instruction:
    """`spans` has a `Span`, or (start, limit) or (start, limit, stride), for each dimension."""
    return make("slice", x, slice=spans)


def split(x: Instruction, sizes: Ints, dimension: int) -> list[Instruction]:
    """Cut along one dimension into slices of these sizes: the inverse of `concatenate`."""
    dims, edges = x.shape.dims, [0, *itertools.accumulate(sizes)]
    if not 0 <= dimension < len(dims) or edges[-1] != dims[dimension]:
        raise InvalidHloError(
            f"cannot split {x.shape} into {edges[-1]} along dimension {dimension}"
        )
    return [
        slice(x, [span if d == dimension else (0, size) for d, size in enumerate(dims)])
        for span in itertools.pairwise(edges)
    ]


def pad(x: Instruction, value: Instruction, padding: Iterable[Sequence[int]]) -> Instruction:
    """`padding` has a `Padding`, or (low, high) or (low, high, interior), for each dimension."""
    return make("pad", x, value, padding=padding)


def dynamic_slice(x: Instruction, starts: Iterable[Instruction], sizes: Ints) -> Instruction:
    return make("dynamic-slice", x, *starts, dynamic_slice_sizes=sizes)


def dynamic_update_slice(
    x: Instruction, update: Instruction, starts: Iterable[Instruction]
) -> Instruction:
    return make("dynamic-update-slice", x, update, *starts)


def dot(
    lhs: Instruction,
    rhs: Instruction,
    lhs_contracting_dims: Ints,
    rhs_contracting_dims: Ints,
    **attrs: Any,
) -> Instruction:
    return make(
        "dot",
        lhs,
        rhs,
        lhs_contracting_dims=lhs_contracting_dims,
        rhs_contracting_dims=rhs_contracting_dims,
        **attrs,
    )


def convolution(
    x: Instruction,
    kernel: Instruction,
    window: Iterable[WindowDim],
    dim_labels: ConvDims | str,
    **attrs: Any,
) -> Instruction:
    return make("convolution", x, kernel, window=window, dim_labels=dim_labels, **attrs)


def reduce(
    x: Instruction, initial: Instruction, dimensions: Ints, to_apply: Computation | str
) -> Instruction:
    """`to_apply` may be the name of a binary op, such as "add"."""
    if isinstance(to_apply, str):
        to_apply = scalar_computation(to_apply, initial.dtype)
    return make("reduce", x, initial, dimensions=dimensions, to_apply=to_apply)


def scalar_computation(opcode: str, dtype: DType) -> Computation:
    """The computation that applies a binary op to two scalars, as reductions need."""
    a, b = (parameter(number, Shape(dtype)) for number in range(2))
    return Computation(f"{opcode}_{dtype}", make(opcode, a, b))


def tuple(*xs: Instruction) -> Instruction:
    return make("tuple", *xs)


def get_tuple_element(x: Instruction, index: int) -> Instruction:
    return make("get-tuple-element", x, index=index)


def call(callee: Computation, *arguments: Instruction) -> Instruction:
    return make("call", *arguments, to_apply=callee)


def custom_call(target: str, *operands: Instruction, shape: Shape, **attrs: Any) -> Instruction:
    return make("custom-call", *operands, shape=shape, custom_call_target=target, **attrs)
