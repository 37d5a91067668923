"""Shapes of products, reductions, sorts and the other ops that combine many elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hloom.hlo.dtypes import DType
from hloom.hlo.inference.checks import (
    arrays,
    check_callee,
    check_choice,
    check_dimensions,
    check_length,
    declared,
    declared_array,
    declared_dtype,
    expect,
    one_or_tuple,
    only_dimension,
    require,
    same_dims,
    scalar,
    windowed,
    without,
)
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction


def dot(inst: Instruction) -> Shape:
    lhs, rhs = arrays(inst)
    free: list[int] = []
    for side, x in ("lhs", lhs), ("rhs", rhs):
        paired = inst.attr(f"{side}_batch_dims") + inst.attr(f"{side}_contracting_dims")
        check_dimensions(f"the {side} batch and contracting dimensions", paired, x.rank)
        free += without(x.dims, paired)
    for role in "contracting", "batch":
        left = [lhs.dims[d] for d in inst.attr(f"lhs_{role}_dims")]
        right = [rhs.dims[d] for d in inst.attr(f"rhs_{role}_dims")]
        require(left == right, "the {} dimensions differ in size: {} and {}", role, left, right)
    batch = [lhs.dims[d] for d in inst.attr("lhs_batch_dims")]
    return Shape.array(_product_dtype(inst, lhs, rhs), batch + free)


def convolution(inst: Instruction) -> Shape:
    (x, kernel), labels, window = arrays(inst), inst.attr("dim_labels"), inst.attr("window")
    inputs = (labels.input_batch, labels.input_feature, *labels.input_spatial)
    kernels = (labels.kernel_input, labels.kernel_output, *labels.kernel_spatial)
    outputs = (labels.output_batch, labels.output_feature, *labels.output_spatial)
    require(x.rank == kernel.rank, "{} and {} differ in rank", x, kernel)
    for order in inputs, kernels, outputs:
        check_length("each part of dim_labels", order, x.rank)
        check_dimensions("dim_labels", order, x.rank)
    batch, features, *space = (x.dims[d] for d in inputs)
    kernel_in, kernel_out, *taps = (kernel.dims[d] for d in kernels)

    groups, batch_groups = inst.attr("feature_group_count"), inst.attr("batch_group_count")
    require(min(groups, batch_groups) == 1, "group counts must be positive, and one of them 1")
    message = "the input has {} features, but the kernel takes {} in each of {} groups"
    require(features == kernel_in * groups, message, features, kernel_in, groups)
    message = "{} output features do not divide into {} groups"
    require(kernel_out % (groups * batch_groups) == 0, message, kernel_out, groups * batch_groups)
    message = "a batch of {} does not divide into {} groups"
    require(batch % batch_groups == 0, message, batch, batch_groups)
    sizes = [w.size for w in window]
    require(sizes == taps, "the window has sizes {}, but the kernel has {}", sizes, taps)

    result = (batch // batch_groups, kernel_out, *windowed(space, window))
    dims = (n for _, n in sorted(zip(outputs, result, strict=True)))
    return Shape.array(_product_dtype(inst, x, kernel), dims)


def _product_dtype(inst: Instruction, lhs: Shape, rhs: Shape) -> DType:
    wider = max(lhs.dtype, rhs.dtype, key=lambda t: (t.is_complex, t.is_float, t.bits))
    return declared_dtype(inst, wider)


def reduce(inst: Instruction) -> Shape:
    x, results = _reduction(inst)
    check_dimensions("dimensions", inst.attr("dimensions"), x.rank)
    dims = without(x.dims, inst.attr("dimensions"))
    return one_or_tuple([Shape.array(r.dtype, dims) for r in results])


def reduce_window(inst: Instruction) -> Shape:
    x, results = _reduction(inst)
    dims = windowed(x.dims, inst.attr("window"))
    return one_or_tuple([Shape.array(r.dtype, dims) for r in results])


def _reduction(inst: Instruction) -> tuple[Shape, list[Shape]]:
    """Check a reduction's operands and reducer. Return its first input and its initial values."""
    shapes = arrays(inst)
    count, odd = divmod(len(shapes), 2)
    require(not odd, "{} takes some arrays, then an initial value for each", inst.opcode)
    inputs, initial = shapes[:count], shapes[count:]
    same_dims(inputs)
    for x, value in zip(inputs, initial, strict=True):
        expect("the initial value", value, scalar(x))
    check_callee(inst, "to_apply", initial * 2, one_or_tuple(initial))
    return inputs[0], initial


def select_and_scatter(inst: Instruction) -> Shape:
    x, source, initial = arrays(inst)
    expect("the source", source, Shape.array(x.dtype, windowed(x.dims, inst.attr("window"))))
    expect("the initial value", initial, scalar(x))
    check_callee(inst, "select", [initial, initial], Shape(DType.PRED))
    check_callee(inst, "scatter", [initial, initial], initial)
    return Shape.array(x.dtype, x.dims)


def sort(inst: Instruction) -> Shape:
    shapes = arrays(inst)
    same_dims(shapes)
    only_dimension(inst, shapes[0])
    check_callee(inst, "to_apply", [scalar(x) for x in shapes for _ in "ab"], Shape(DType.PRED))
    return one_or_tuple([Shape.array(x.dtype, x.dims) for x in shapes])


def topk(inst: Instruction) -> Shape:
    (x,), k = arrays(inst), inst.attr("k")
    require(x.dims and 0 <= k <= x.dims[-1], "k={} does not fit the last dimension of {}", k, x)
    return Shape.tuple_of(Shape.array(t, (*x.dims[:-1], k)) for t in (x.dtype, DType.S32))


def fft(inst: Instruction) -> Shape:
    (x,), kind, lengths = arrays(inst), inst.attr("fft_type"), inst.attr("fft_length")
    check_choice(inst, "fft_type", ("FFT", "IFFT", "RFFT", "IRFFT"))
    valid = 1 <= len(lengths) <= min(x.rank, 3) and min(lengths) >= 0
    require(valid, "fft_length {} must hold 1 to 3 sizes, and fit the rank of {}", lengths, x)
    require(x.dtype.real in (DType.F32, DType.F64), "fft is not defined on {}", x)
    batch = x.dims[: -len(lengths)]
    complex_type = DType.C64 if x.dtype.real is DType.F32 else DType.C128
    real = Shape.array(x.dtype.real, batch + lengths)
    full = real.with_dtype(complex_type)
    half = Shape.array(complex_type, (*real.dims[:-1], lengths[-1] and lengths[-1] // 2 + 1))
    operand, result = {"RFFT": (real, half), "IRFFT": (half, real)}.get(kind, (full, full))
    expect("the operand", x, operand)
    return result


def cholesky(inst: Instruction) -> Shape:
    (a,) = arrays(inst)
    _check_square(a)
    return Shape.array(a.dtype, a.dims)


def triangular_solve(inst: Instruction) -> Shape:
    a, b = arrays(inst)
    _check_square(a)
    check_choice(inst, "transpose_a", ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    require(a.rank == b.rank, "{} and {} differ in rank", a, b)
    matrix = (a.dims[-1], b.dims[-1]) if inst.attr("left_side") else (b.dims[-2], a.dims[-1])
    result = Shape.array(a.dtype, a.dims[:-2] + matrix)
    expect("the second operand", b, result)
    return result


def _check_square(a: Shape) -> None:
    valid = a.rank >= 2 and a.dims[-1] == a.dims[-2] and a.dtype.real.is_float
    require(valid, "{} must hold square matrices of floats or complex numbers", a)


def batch_norm(inst: Instruction) -> Shape:
    (x, *others), feature = arrays(inst), inst.attr("feature_index")
    require(x.dtype.is_float, "{} is not defined on {}", inst.opcode, x)
    check_dimensions("feature_index", [feature], x.rank)
    if inst.opcode == "batch-norm-grad":
        expect("the output gradient", others.pop(), x)
    # The statistics may be more precise than the activations.
    vector = Shape.array(others[0].dtype, [x.dims[feature]])
    require(vector.dtype.is_float, "the scale must hold floats, not {}", others[0])
    for other in others:
        expect("each per-feature operand", other, vector)
    result = Shape.array(x.dtype, x.dims)
    if inst.opcode == "batch-norm-inference":
        return result
    return Shape.tuple_of([result, vector, vector])


def rng(inst: Instruction) -> Shape:
    check_choice(inst, "distribution", ("rng_uniform", "rng_normal"))
    for x in arrays(inst):
        expect("each operand", x, scalar(declared_array(inst)))
    return inst.shape


def rng_bit_generator(inst: Instruction) -> Shape:
    (state,), result = arrays(inst), declared(inst)
    check_choice(inst, "algorithm", ("rng_default", "rng_three_fry", "rng_philox"))
    # After XLA's passes the op may return the bits alone.
    bits = result.elements[-1] if result.elements else result
    require(bits.is_array, "the random bits must be an array, not {}", bits)
    return Shape.tuple_of([state, bits]) if result.is_tuple else bits
