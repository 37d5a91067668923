"""Complex numbers on the CPU, where `complex-expander` splits them into parts."""

import numpy as np
import pytest

import hloom
from hloom import hlo

FUNCTIONS = [
    "abs", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "cosine", "exponential",
    "exponential-minus-one", "log", "log-plus-one", "log2", "logistic", "rsqrt", "sign", "sine",
    "sinh", "sqrt", "tan", "tanh",
]  # fmt: skip


def grid(sizes, dtype):
    parts = np.array([*sizes, *(-size for size in sizes)])
    return (parts[:, None] + 1j * parts).ravel().astype(dtype)


def assert_within(got, want, ulps):
    """Wherever the wanted number is finite, up to so many units in the last place of its size."""
    info, finite = np.finfo(got.dtype), np.isfinite(want)
    got, want = got[finite].astype(np.clongdouble), want[finite].astype(np.clongdouble)
    close = np.abs(got - want) <= ulps * np.longdouble(info.eps) * np.abs(want) + 4 * info.tiny
    assert close.all(), list(zip(got[~close][:4], want[~close][:4], strict=True))


@pytest.mark.parametrize("opcode", FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "extremes"), [("c8", (1e-30, 89, 1e30, 2e38)), ("c16", (1e-290, 710, 1e290, 1e308))]
)
def test_functions_over_the_whole_range(module_of, opcode, dtype, extremes):
    z = grid((1e-9, 0.01, 0.6, 0.8, 1, 1.01, 3, 40, 1e6, *extremes), dtype)
    module = module_of(lambda x: hlo.make(opcode, x), z)
    assert_within(hloom.compile(module)(z), hloom.evaluate(module, z), 8)


@pytest.mark.parametrize("opcode", ["sqrt", "log", "asin", "acos", "asinh", "acosh", "atanh"])
def test_a_zero_picks_the_side_of_a_branch_cut(module_of, opcode):
    parts = [
        (a, b)
        for size in (2, -2, 0.5)
        for zero in (0.0, -0.0)
        for a, b in ((size, zero), (zero, size))
    ]
    z = np.array([complex(*pair) for pair in parts], "c8")
    module = module_of(lambda x: hlo.make(opcode, x), z)
    assert_within(hloom.compile(module)(z), hloom.evaluate(module, z), 8)


def test_division_does_not_overflow_on_the_way(module_of):
    z, w = (x.ravel() for x in np.meshgrid(*[grid((1e-30, 1, 3, 1e30), "c8")] * 2))
    want = (z.astype("c16") / w).astype("c8")
    assert_within(hloom.compile(module_of(hlo.divide, z, w))(z, w), want, 4)


@pytest.mark.parametrize(
    ("opcode", "operands", "want"),
    [
        ("abs", [complex(np.inf, np.nan)], np.inf),
        ("exponential", [np.inf], np.inf),
        ("exponential", [complex(-np.inf, np.inf)], 0),
        ("log", [0], -np.inf),
        ("sqrt", [0], 0),
        ("sqrt", [-np.inf], complex(0, np.inf)),
        ("tanh", [complex(np.inf, np.inf)], 1),
        ("divide", [1, np.inf], 0),
        ("divide", [1 - 1j, 0], complex(np.inf, -np.inf)),
        ("power", [0, 0], 1),
        ("power", [0, 2], 0),
        ("maximum", [1 + 2j, 1 + 3j], 1 + 3j),
    ],
)
def test_special_values(module_of, opcode, operands, want):
    arrays = [np.array(x, "c8") for x in operands]
    assert hloom.compile(module_of(lambda *xs: hlo.make(opcode, *xs), *arrays))(*arrays) == want


def test_loops_layouts_and_products(agrees):
    agrees("""
    HloModule m, entry_computation_layout={(c64[4,6]{0,1}, c64[6,6]{1,0})->(c64[4,6]{1,0}, c64[6,6]{0,1})}
    more {
      s = (s32[], c64[4,6], c64[6,6]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(3)
      ROOT r = pred[] compare(i, n), direction=LT
    }
    step {
      s = (s32[], c64[4,6], c64[6,6]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      x = c64[4,6] get-tuple-element(s), index=1
      m = c64[6,6] get-tuple-element(s), index=2
      zero = s32[] constant(0)
      one = s32[] constant(1)
      j = s32[] add(i, one)
      row = c64[1,6] dynamic-slice(x, i, zero), dynamic_slice_sizes={1,6}
      new = c64[1,6] dot(row, m), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      y = c64[4,6] dynamic-update-slice(x, new, j, zero)
      ROOT r = (s32[], c64[4,6], c64[6,6]) tuple(j, y, m)
    }
    ENTRY main {
      x = c64[4,6]{0,1} parameter(0)
      m = c64[6,6] parameter(1)
      zero = s32[] constant(0)
      s = (s32[], c64[4,6], c64[6,6]) tuple(zero, x, m)
      w = (s32[], c64[4,6], c64[6,6]) while(s), condition=more, body=step
      y = c64[4,6] get-tuple-element(w), index=1
      ROOT r = (c64[4,6], c64[6,6]{0,1}) tuple(y, m)
    }""")


def test_callees_fusions_and_bitcasts(agrees):
    agrees("""
    times {
      a = c128[] parameter(0)
      b = c128[] parameter(1)
      ROOT r = c128[] multiply(a, b)
    }
    smaller {
      i = s32[] parameter(0)
      j = s32[] parameter(1)
      a = c128[] parameter(2)
      b = c128[] parameter(3)
      x = f64[] abs(a)
      y = f64[] abs(b)
      ROOT r = pred[] compare(x, y), direction=LT
    }
    fused {
      p = c128[3,5]{0,1} parameter(0)
      b = c128[15]{0} bitcast(p)
      ROOT n = c128[15]{0} negate(b)
    }
    ENTRY main {
      x = c128[3,5]{0,1} parameter(0)
      one = c128[] constant((1, 0))
      product = c128[5] reduce(x, one), dimensions={0}, to_apply=times
      flat = c128[15] fusion(x), kind=kLoop, calls=fused
      order = s32[15] iota(), iota_dimension=0
      sorted = (s32[15], c128[15]) sort(order, flat), dimensions={0}, to_apply=smaller
      ROOT r = (c128[5], (s32[15], c128[15])) tuple(product, sorted)
    }""")


def test_without_the_pass_the_error_names_it(module_of):
    module = module_of(hlo.negate, np.zeros(3, "c8"))
    with pytest.raises(hloom.UnsupportedError, match="complex-expander"):
        hloom.compile(module, flags={"xla_disable_hlo_passes": ["complex-expander"]})
