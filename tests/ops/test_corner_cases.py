"""What XLA does where arithmetic is undefined or easy to get wrong, on both host back ends."""

import ml_dtypes
import numpy as np
import pytest

import hloom
from hloom import hlo

INF, NAN, MIN = np.inf, np.nan, -(2**31)
i32, u8, f32, f64 = np.int32, np.uint8, np.float32, np.float64
TEN = np.arange(10, dtype=i32)
CALLEES = """
add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
minus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] subtract(a, b) }
"""
SCATTER = "update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
ORDERED = f32([-NAN, -INF, -1, -0.0, 0, 1, INF, NAN])

CASES = {
    "x / 0": ("divide", [i32([7, -7, MIN, -7]), i32([0, 0, -1, 2])], i32([-1, -1, MIN, -3])),
    "unsigned x / 0": ("divide", [u8([7]), u8([0])], u8([255])),
    "x % 0": ("remainder", [i32([7, MIN, -7, 7]), i32([0, -1, 2, -2])], i32([7, 0, -1, 1])),
    "float %": ("remainder", [f32([-7.5, 7.5, 1]), f32([2, -2, INF])], f32([-1.5, 1.5, 1])),
    "wrapping": ("multiply", [i32([2**30, MIN]), i32([4, -1])], i32([0, MIN])),
    "<<": ("shift-left", [i32([1, 1, 1]), i32([31, 32, -1])], i32([MIN, 0, 0])),
    "logical >>": ("shift-right-logical", [i32([-1, -1, -1]), i32([31, 32, -1])], i32([1, 0, 0])),
    "arithmetic >>": ("shift-right-arithmetic", [i32([-8, 8, -8]), i32([32, 32, -1])], i32([-1, 0, -1])),
    "to signed": ("convert", [f32([-1.9, 3e9, -INF, NAN])], i32([-1, 2**31 - 1, MIN, 0])),
    "to unsigned": ("convert", [f32([-5, 300, NAN])], u8([0, 255, 0])),
    "to pred": ("convert", [f32([NAN, -0.0, 0.1])], np.array([True, False, True])),
    "pred +": ("add", [np.array([True, False]), np.array([True, False])], np.array([True, False])),
    "pred *": ("multiply", [np.array([True, True]), np.array([True, False])], np.array([True, False])),
    "max": ("maximum", [f32([NAN, 1, -0.0, 0]), f32([1, NAN, 0, -0.0])], f32([NAN, NAN, -0.0, 0])),
    "min": ("minimum", [f32([NAN, 1, -0.0, 0]), f32([1, NAN, 0, -0.0])], f32([NAN, NAN, -0.0, 0])),
    "clamp": ("clamp", [f32([NAN, 0, 0, 5]), f32([1, NAN, 1, 3]), f32([2, 2, NAN, 1])], f32([NAN, NAN, NAN, 1])),
    "sign": ("sign", [f32([-0.0, NAN, -3])], f32([-0.0, NAN, -1])),
    "NaN !=": ("compare, direction=NE", [f32([NAN, 0]), f32([NAN, -0.0])], np.array([True, False])),
    "NaN >=": ("compare, direction=GE", [f32([NAN, 1]), f32([1, NAN])], np.array([False, False])),
    "total order": ("compare, direction=LT, type=TOTALORDER", [ORDERED[:-1], ORDERED[1:]], np.ones(7, bool)),
    "weak order": ("compare, direction=LT, order=WEAK", [ORDERED[:-1], ORDERED[1:]], np.array([0, 1, 1, 0, 1, 1, 1], bool)),
    "slice below": ("dynamic-slice, dynamic_slice_sizes={2}", [TEN, i32(-3)], i32([0, 1])),
    "slice above": ("dynamic-slice, dynamic_slice_sizes={2}", [TEN, np.uint32(2**32 - 1)], i32([8, 9])),
    "update above": ("dynamic-update-slice", [TEN[:4], i32([7, 7]), i32(99)], i32([0, 1, 7, 7])),
    "gather": (
        "gather, offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, slice_sizes={2}",
        [TEN, i32([-1, 9])],
        i32([[0, 1], [8, 9]]),
    ),
    "scatter outside": (f"scatter, {SCATTER}, to_apply=add", [TEN[:4], i32([-1, 3, 1, 1]), np.ones((4, 2), i32)], i32([0, 3, 4, 3])),
    "scatter's operands": (f"scatter, {SCATTER}, to_apply=minus", [TEN[:2], i32([0]), i32([[5, 5]])], i32([-5, -4])),
    "pad": ("pad, padding=-1_-2_1", [i32([1, 2, 3, 4]), i32(9)], i32([9, 2, 9, 3])),
    "empty reduce": ("reduce, dimensions={0}, to_apply=add", [np.zeros((0, 2), i32), i32(5)], i32([5, 5])),
    "float power": ("power", [f32([1, NAN, -8, -2, -0.0]), f32([NAN, 0, 0.5, 3, -1])], f32([1, 1, NAN, -8, -INF])),
    "integer power": ("power", [i32([0, 1, -1, -1, 2, 3]), i32([0, -5, -3, -4, -1, 64])], i32([1, 1, -1, 1, 0, 3**64 % 2**32])),
    "to bf16": ("convert", [f32([1 + 2**-8, 1 + 3 * 2**-8])], np.array([1, 1 + 2**-6], ml_dtypes.bfloat16)),
    "f64 to bf16, twice": ("convert", [f64([1 + 2**-8 + 2**-40])], np.array([1], ml_dtypes.bfloat16)),
    "f64 to f16, once": ("convert", [f64([1 + 2**-11 + 2**-40])], np.float16([1 + 2**-10])),
    "ties away": ("round-nearest-afz", [f32([0.5, -2.5, 0.49999997])], f32([1, -3, 0])),
    "ties to even": ("round-nearest-even", [f32([0.5, -2.5, -0.5])], f32([0, -2, -0.0])),
}  # fmt: skip


def shape_of(x):
    return hlo.Shape.array(hlo.DType.from_numpy(x.dtype), x.shape)


def run(op, operands, result, **options):
    opcode, comma, attributes = op.partition(",")
    names = [f"p{number}" for number in range(len(operands))]
    lines = [f"p{n} = {shape_of(x)} parameter({n})" for n, x in enumerate(operands)]
    lines.append(f"ROOT r = {shape_of(result)} {opcode}({', '.join(names)}){comma}{attributes}")
    module = hloom.parse(CALLEES + "ENTRY main {\n" + "\n".join(lines) + "\n}")
    return hloom.compile(module, **options)(*operands)


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("name", CASES)
def test_corner_case(name, backend):
    want = CASES[name][2].astype(float)
    got = run(*CASES[name], backend=backend).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("flush", [True, False])
def test_denormals(flush):
    x = f32([1e-20])
    assert (run("multiply", [x, x], x, flags={"xla_cpu_ftz": flush}) == 0) == flush
