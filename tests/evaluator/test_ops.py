"""Ops that JAX does not emit, and corner cases where XLA is no judge."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, uint4
from numpy import float32 as f32
from numpy import inf, nan
from numpy import int32 as s32
from numpy.testing import assert_allclose, assert_array_equal

import hloom

pytestmark = pytest.mark.filterwarnings("error")


def binary(opcode, dtype="f32"):
    return f"""f {{
      a = {dtype}[] parameter(0)
      b = {dtype}[] parameter(1)
      ROOT c = {dtype}[] {opcode}(a, b)
    }}"""


@pytest.mark.parametrize(
    ("padding", "want"),
    [
        ("1_2_1", [9, 1, 9, 2, 9, 3, 9, 9]),
        ("-1_-1_1", [9, 2, 9]),
        ("-2_1", [3, 9]),
        ("-4_3", [9, 9]),
        ("3_-4", [9, 9]),
        ("-3_0", []),
    ],
)
def test_pad_crops_after_spreading(apply, padding, want):
    assert (
        apply(f"s32[{len(want)}] pad, padding={padding}", s32([1, 2, 3]), s32(9)).tolist() == want
    )


def test_broadcast_may_permute(apply):
    got = apply("s32[3,1,2] broadcast, dimensions={2,0}", s32([[1, 2, 3], [4, 5, 6]]))
    assert got.tolist() == [[[1, 4]], [[2, 5]], [[3, 6]]]


@pytest.mark.parametrize(
    ("source", "result", "want"),
    [
        ("s32[2,3]{1,0}", "s32[6]{0}", [1, 2, 3, 4, 5, 6]),
        ("s32[2,3]{0,1}", "s32[6]{0}", [1, 4, 2, 5, 3, 6]),
        ("s32[2,3]{1,0}", "s32[3,2]{0,1}", [[1, 4], [2, 5], [3, 6]]),
        ("s32[2,3]{1,0}", "s32[3,1,2]{1,0,2}", [[[1, 4]], [[2, 5]], [[3, 6]]]),
    ],
)
def test_bitcast_honours_layouts(source, result, want):
    module = hloom.parse(f"ENTRY e {{ x = {source} parameter(0)\n ROOT y = {result} bitcast(x) }}")
    assert hloom.evaluate(module, s32([[1, 2, 3], [4, 5, 6]])).tolist() == want


def test_bitcast_convert_puts_low_bits_first(apply):
    assert apply("u8[4] bitcast-convert", f32(1)).tolist() == [0, 0, 0x80, 0x3F]
    assert apply("u4[2] bitcast-convert", np.uint8(0x2F)).tolist() == [15, 2]
    assert apply("u16[] bitcast-convert", np.array([1, 2, 3, 4], uint4)) == 0x4321


@pytest.mark.parametrize(("start", "want"), [(s32(-1), [0, 1]), (np.uint64(2**64 - 1), [3, 4])])
def test_starts_are_clamped(apply, start, want):
    x = np.arange(5, dtype=s32)
    gather = "offset_dims={0}, start_index_map={0}, index_vector_dim=0, slice_sizes={2}"
    assert apply("s32[2] dynamic-slice, dynamic_slice_sizes={2}", x, start).tolist() == want
    assert apply(f"s32[2] gather, collapsed_slice_dims={{}}, {gather}", x, start).tolist() == want
    updated = apply("s32[5] dynamic-update-slice", x, s32([9, 9]), start)
    assert np.flatnonzero(updated == 9).tolist() == want


@pytest.mark.parametrize(("opcode", "want"), [("add", [0, 6, 8, 0]), ("subtract", [0, -6, -8, 0])])
def test_scatter_drops_whole_windows_and_combines_duplicates(apply, opcode, want):
    got = apply(
        "f32[4] scatter, update_window_dims={1}, inserted_window_dims={}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f",
        np.zeros(4, f32),
        s32([1, 3, 1, -1]),
        f32([[1, 2], [3, 4], [5, 6], [7, 8]]),
        computations=binary(opcode),
    )
    assert got.tolist() == want


def test_reducing_nothing_gives_the_initial_value(apply):
    reduce = "f32[2] reduce, dimensions={1}, to_apply=f"
    got = apply(reduce, np.zeros((2, 0), f32), f32(-inf), computations=binary("maximum"))
    assert got.tolist() == [-inf, -inf]


def test_sums_do_not_lose_small_terms(apply):
    x, add = f32([1e8, 1, -1e8, 1]), binary("add")
    assert apply("f32[] reduce, dimensions={0}, to_apply=f", x, f32(0), computations=add) == 2
    dot = "dot, lhs_contracting_dims={0}, rhs_contracting_dims={0}"
    assert apply(f"f32[] {dot}", x, np.ones(4, f32)) == 2
    assert apply(f"bf16[] {dot}", np.ones(1024, bfloat16), np.ones(1024, bfloat16)) == 1024


def test_a_reducer_may_use_arrays_inside(apply):
    larger = """
    g {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] maximum(a, b)
    }
    f {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      both = f32[2] broadcast(a), dimensions={}
      ROOT c = f32[] reduce(both, b), dimensions={0}, to_apply=g
    }"""
    x = f32([[1, 5, 2], [7, 3, 4]])
    got = apply("f32[2] reduce, dimensions={1}, to_apply=f", x, f32(-inf), computations=larger)
    assert got.tolist() == [5, 7]


def test_map(apply):
    instruction = "f32[2] map, dimensions={0}, to_apply=f"
    got = apply(instruction, f32([5, 7]), f32([1, 2]), computations=binary("subtract"))
    assert got.tolist() == [4, 5]


def convolve(apply, window, x, kernel, size):
    instruction = f"f32[1,1,{size}] convolution, window={{{window}}}, dim_labels=bf0_oi0->bf0"
    return apply(instruction, f32([[x]]), f32([[kernel]]))[0, 0]


def test_convolution_reverses_its_window(apply):
    assert convolve(apply, "size=2 rhs_reversal=1", [1, 2, 3], [10, 1], 2).tolist() == [21, 32]


def test_convolution_pads_with_real_zeros(apply):
    assert_array_equal(convolve(apply, "size=2 pad=1_0", [1, 2], [inf, 1], 2), [nan, inf])


def test_smallest_k_prefers_the_earlier_of_equals(apply):
    values, indices = apply("(s32[3], s32[3]) topk, k=3, largest=false", s32([4, 1, 9, 1, -3]))
    assert (values.tolist(), indices.tolist()) == ([-3, 1, 1], [4, 1, 3])


def test_batch_norm(apply):
    x, scale, offset = f32([[1, 7]]), f32([10]), f32([1])
    attributes = "epsilon=16, feature_index=0"
    results = "(f32[1,2], f32[1], f32[1])"

    y, mean, variance = apply(f"{results} batch-norm-training, {attributes}", x, scale, offset)
    assert (y.tolist(), mean.tolist(), variance.tolist()) == ([[-5, 7]], [4], [9])

    y = apply(f"f32[1,2] batch-norm-inference, {attributes}", x, scale, offset, f32([2]), variance)
    assert y.tolist() == [[-1, 11]]

    gradient = f32([[1, 0]])
    got = apply(f"{results} batch-norm-grad, {attributes}", x, scale, mean, variance, gradient)
    assert_allclose(np.concatenate([*got[0], *got[1:]]), [0.64, -0.64, -0.6, 1], rtol=1e-6)


def test_cholesky_reads_one_triangle(apply):
    a = f32([[[4, 99], [2, 10]], [[1, 99], [2, 1]]])
    want = f32([[[2, 0], [1, 3]], [[nan, nan], [nan, nan]]])
    assert_array_equal(apply("f32[2,2,2] cholesky, lower=true", a), want)
    assert_array_equal(apply("f32[2,2,2] cholesky", a.mT), want.mT)


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("unit", [True, False])
@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
def test_triangular_solve(apply, left, lower, unit, transpose):
    a, b = np.random.default_rng(0).normal(size=(2, 2, 3, 3, 2)) @ [1, 1j]
    flags = f"left_side={left}, lower={lower}, unit_diagonal={unit}".lower()
    x = apply(f"c128[2,3,3] triangular-solve, {flags}, transpose_a={transpose}", a, b)
    a = np.where(np.eye(3) * unit, 1, np.tril(a) if lower else np.triu(a))
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.conj().mT}[transpose]
    assert_allclose(a @ x if left else x @ a, b, atol=1e-12)
