"""The corner cases of elementwise ops, with values worked out by hand."""

from fractions import Fraction

import numpy as np
import pytest
from numpy import inf, nan

from hloom import hlo

pytestmark = pytest.mark.filterwarnings("error")

MIN, MAX = -(2**31), 2**31 - 1


def array(dtype, values):
    return np.array(values, hlo.DType[dtype.upper()].numpy)


def assert_identical(got, want):
    """Tell the zeros apart, but no two NaNs."""
    assert got.dtype == want.dtype
    assert repr(got.tolist()) == repr(want.tolist())


@pytest.mark.parametrize(
    ("dtype", "opcode", "operands", "want"),
    [
        ("s32", "divide", ([7, -7, 7, 7, MIN], [2, 2, -2, 0, -1]), [3, -3, -3, -1, MIN]),
        ("u8", "divide", ([7, 7], [2, 0]), [3, 255]),
        ("s4", "divide", ([-8, 7], [-1, 0]), [-8, -1]),
        ("u4", "divide", ([7], [0]), [15]),
        ("s32", "remainder", ([7, -7, 7, 7, MIN], [2, 2, -2, 0, -1]), [1, -1, 1, 7, 0]),
        ("f32", "remainder", ([-5.5, 1, 3], [2, 0, inf]), [-1.5, nan, 3]),
        ("s8", "multiply", ([12, -128], [12, -1]), [-112, -128]),
        ("s4", "add", ([7], [1]), [-8]),
        ("s32", "abs", ([MIN, -3],), [MIN, 3]),
        ("s8", "shift-left", ([1, 1, 1], [7, 8, -1]), [-128, 0, 0]),
        ("s8", "shift-right-logical", ([-1, -1, -1], [1, 8, -1]), [127, 0, 0]),
        ("s8", "shift-right-arithmetic", ([-8, -8, 8, -8], [1, 8, 8, -1]), [-4, -1, 0, -1]),
        ("u8", "shift-right-arithmetic", ([128, 128], [1, 200]), [192, 255]),
        ("s4", "shift-right-logical", ([-1], [1]), [7]),
        ("u4", "shift-right-arithmetic", ([8], [1]), [12]),
        ("s64", "shift-left", ([1, 1], [63, 64]), [-(2**63), 0]),
        ("s8", "popcnt", ([-1, 0, 5],), [8, 0, 2]),
        ("s64", "count-leading-zeros", ([-1, 0, 1, 2**53 - 1],), [0, 64, 63, 11]),
        ("u8", "count-leading-zeros", ([0, 16],), [8, 3]),
        ("u64", "mulhi", ([2**64 - 1], [2**64 - 1]), [2**64 - 2]),
        ("s32", "mulhi", ([-1, MIN], [1, MIN]), [-1, 2**30]),
        ("s32", "power", ([0, 1, -1, -1, 2, 0], [0, -3, -3, -2, -1, -1]), [1, 1, -1, 1, 0, 0]),
        ("s32", "power", ([2, 2, 3], [31, 64, 4]), [MIN, 0, 81]),
        ("f32", "power", ([1, nan, -8, -2, 0], [nan, 0, 0.5, 3, -1]), [1, 1, nan, -8, inf]),
        ("f32", "power", ([-inf, -0.0], [0.5, 0.5]), [inf, 0]),
        ("pred", "add", ([0, 1, 1], [0, 0, 1]), [0, 1, 1]),
        ("pred", "minimum", ([0, 1, 1], [0, 0, 1]), [0, 0, 1]),
        ("f32", "maximum", ([nan, 1, -0.0, 0], [1, nan, 0, -0.0]), [nan, nan, -0.0, 0]),
        ("bf16", "minimum", ([nan, 1, -0.0, 0], [1, nan, 0, -0.0]), [nan, nan, -0.0, 0]),
        ("f32", "clamp", ([3, 0, nan], [2, nan, 0], [1, 1, 1]), [1, nan, nan]),
        ("f32", "sign", ([-0.0, nan, -3, inf],), [-0.0, nan, -1, 1]),
        ("c64", "sign", ([0, 2j],), [0, 1j]),
        ("f32", "round-nearest-afz", ([0.49999997, 2.5, -0.5, -0.2, inf],), [0, 3, -1, -0.0, inf]),
        ("f32", "round-nearest-even", ([0.5, 1.5, 2.5, -0.5],), [0, 2, 2, -0.0]),
        ("f32", "logistic", ([-1000, 0, 1000],), [0, 0.5, 1]),
        ("f32", "rsqrt", ([4, 0, -0.0, -1, inf],), [0.5, inf, -inf, nan, 0]),
        ("f32", "exponential", ([89, -inf],), [inf, 0]),
        ("f16", "erf", ([0, inf, -inf, nan],), [0, 1, -1, nan]),
        ("c64", "log-plus-one", ([1e-30],), [1e-30]),
        ("bf16", "add", ([256, 258], [1, 1]), [256, 260]),
        ("f16", "multiply", ([300], [300]), [inf]),
        ("f8e4m3fn", "add", ([16, 448], [1, 448]), [16, nan]),
        ("f32", "fma", ([1 + 2**-12], [1 + 2**-12], [-1]), [2**-11 + 2**-24]),
        ("f32", "fma", ([1 + 2**-12], [1 + 2**-12], [2**-80]), [1 + 2**-11 + 2**-23]),
        ("f64", "fma", ([inf, -0.0, 1e305], [1, 1, 2], [1, -0.0, 0]), [inf, -0.0, 2e305]),
    ],
)
def test_values(apply, dtype, opcode, operands, want):
    operands, want = [array(dtype, x) for x in operands], array(dtype, want)
    assert_identical(apply(f"{dtype}[{len(want)}] {opcode}", *operands), want)
    assert_identical(apply(f"{dtype}[] {opcode}", *(x[0] for x in operands)), want[0])
    assert_identical(apply(f"{dtype}[0] {opcode}", *(x[:0] for x in operands)), want[:0])


@pytest.mark.parametrize(
    ("source", "values", "target", "want"),
    [
        ("f32", [nan, inf, -inf, 2**31, -1.9, 1.9], "s32", [0, MAX, MIN, MAX, -1, 1]),
        ("f32", [nan, -1, 255.5, 300], "u8", [0, 0, 255, 255]),
        ("f64", [2.0**64, 2.0**63, -1], "u64", [2**64 - 1, 2**63, 0]),
        ("f16", [inf, -inf], "s64", [2**63 - 1, -(2**63)]),
        ("bf16", [9, -9], "s4", [7, -8]),
        ("f32", [nan, -0.0, 0.1], "pred", [1, 0, 1]),
        ("s32", [257, -1], "u8", [1, 255]),
        ("s4", [-1], "u32", [2**32 - 1]),
        ("f32", [257, 259], "bf16", [256, 260]),
        ("f64", [257 + 2**-30], "bf16", [256]),
        ("f8e5m2", [1.5], "f8e4m3fn", [1.5]),
        ("c64", [1.5 + 2j], "f16", [1.5]),
    ],
)
def test_convert(apply, source, values, target, want):
    got = apply(f"{target}[{len(want)}] convert", array(source, values))
    assert_identical(got, array(target, want))


def test_only_not_equal_is_true_of_nan(apply):
    directions = ["EQ", "NE", "LT", "LE", "GT", "GE"]
    x = np.float32(nan)
    assert [d for d in directions if apply(f"pred[] compare, direction={d}", x, x)] == ["NE"]


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "f64"])
@pytest.mark.parametrize("spelling", ["type=TOTALORDER", "order=TOTAL"])
def test_total_order(apply, dtype, spelling):
    x = array(dtype, [-nan, -inf, -2, -1, -0.0, 0, 1, inf, nan])
    assert apply(f"pred[8] compare, direction=LT, {spelling}", x[:-1], x[1:]).all()


def test_complex_keeps_an_infinite_part_apart(apply):
    got = apply("c64[1] complex", array("f32", [1]), array("f32", [inf]))
    assert_identical(got, array("c64", [complex(1, inf)]))


def test_reduce_precision_to_half_flushes_and_overflows(apply):
    x = array("f32", [2049, 2051, 65519, 65520, -1e-5, nan])
    got = apply("f32[6] reduce-precision, exponent_bits=5, mantissa_bits=10", x)
    assert_identical(got, array("f32", [2048, 2052, 65504, inf, -0.0, nan]))


def test_double_fma_rounds_once(apply):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    c = noise * np.logspace(-20, 2, 500) - a * b
    want = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)]
    assert apply("f64[500] fma", a, b, c).tolist() == want
