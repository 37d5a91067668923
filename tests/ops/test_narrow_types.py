"""Types of a byte and less on the CPU, for every value that they have."""

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.codegen.minifloats import FORMATS
from hloom.hlo import DType

INTEGER_OPS = [
    "add", "subtract", "multiply", "divide", "remainder", "power", "maximum", "mulhi", "shift-left",
    "shift-right-logical", "shift-right-arithmetic",
]  # fmt: skip


def every_value(dtype):
    return np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)


@pytest.fixture
def check(module_of):
    def compare(build, *arrays):
        module = module_of(lambda *xs: hlo.tuple(*build(*xs)), *arrays)
        program = hloom.compile(module, flags={"xla_cpu_ftz": False})
        for got, want in zip(program(*arrays), hloom.evaluate(module, *arrays), strict=True):
            np.testing.assert_array_equal(got.astype(float), want.astype(float))

    return compare


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_floats_convert_and_round(check, dtype):
    values = every_value(dtype)
    exact = np.unique(values.astype(np.float32))
    ties = exact[:-1] / 2 + exact[1:] / 2
    beyond = np.float32(
        [np.inf, -np.inf, 3e38, *(np.nanmax(exact[exact < np.inf]) * np.linspace(1, 2, 65))]
    )
    wide = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond])
    check(
        lambda x, y: [
            hlo.convert(x, DType.F32),
            hlo.negate(x),
            hlo.multiply(x, x),
            hlo.convert(y, dtype),
        ],
        values,
        wide,
    )


@pytest.mark.parametrize("dtype", [DType.S2, DType.S4, DType.U4], ids=str)
def test_integers_wrap(check, dtype):
    def build(a, b, x):
        unary = (
            hlo.make(op, a) for op in ("negate", "abs", "not", "popcnt", "count-leading-zeros")
        )
        binary = (hlo.make(op, a, b) for op in INTEGER_OPS)
        total = hlo.reduce(a, hlo.constant(0, dtype), [0], "add")
        return *unary, *binary, total, hlo.convert(x, dtype), hlo.convert(a, DType.F32)

    check(build, *np.meshgrid(*[every_value(dtype)] * 2), np.float32([-99, -1.5, 2.9, 99, np.nan]))


@pytest.mark.parametrize("dtype", ["s8", "u32", "s64", "u64"])
def test_high_half_of_a_product(module_of, dtype):
    shape = hlo.parse_shape(f"{dtype}[64]")
    a, b = np.frombuffer(
        np.random.default_rng(0).bytes(2 * shape.byte_size), shape.dtype.numpy
    ).reshape(2, -1)
    module = module_of(lambda *xs: hlo.make("mulhi", *xs), a, b)
    np.testing.assert_array_equal(hloom.compile(module)(a, b), hloom.evaluate(module, a, b))


@pytest.mark.parametrize(
    ("dtype", "result"), [("f8e4m3fn", "f32"), ("f8e5m2", "f8e5m2"), ("s4", "s32"), ("s4", "s4")]
)
def test_products(agrees, dtype, result):
    agrees(f"""ENTRY main {{
      a = {dtype}[20,33] parameter(0)
      b = {dtype}[33,17] parameter(1)
      ROOT c = {result}[20,17] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}""")


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("u32[3,5]{0,1}", "u8[3,5,4]"),
        ("s16[3,5,4]{0,1,2}", "u64[3,5]{0,1}"),
        ("u8[7]", "s4[7,2]"),
        ("u4[3,4]", "s16[3]"),
    ],
)
def test_bitcast_convert_between_widths(agrees, source, target):
    agrees(f"""ENTRY main {{
      a = {source} parameter(0)
      b = {source} not(a)
      c = {target} bitcast-convert(b)
      ROOT d = {target} not(c)
    }}""")
