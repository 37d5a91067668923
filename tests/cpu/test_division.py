"""Vectors divide in f64, which must give what exact division does."""

import itertools

import numpy as np
import pytest

import hloom


def check(opcode, dtype, a, b):
    shape = f"{dtype}[{a.size}]"
    module = hloom.parse(f"""ENTRY main {{
      a = {shape} parameter(0)
      b = {shape} parameter(1)
      ROOT c = {shape} {opcode}(a, b)
    }}""")
    got, want = hloom.compile(module)(a, b), hloom.evaluate(module, a, b)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("opcode", ["divide", "remainder"])
@pytest.mark.parametrize("dtype", ["s8", "u16", "s32", "u32"])
def test_integers(opcode, dtype):
    kind = hloom.hlo.DType[dtype.upper()].numpy
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    edges = np.array([low, low + 1, -3, -1, 0, 1, 2, 7, high // 3, high - 1, high]).astype(kind)
    rng = np.random.default_rng(0)
    drawn = rng.integers(low, high, (5000, 2)) >> rng.integers(0, 8 * kind.itemsize, (5000, 2))
    check(opcode, dtype, *np.array([*itertools.product(edges, edges), *drawn], kind).T)


def test_float_remainders():
    rng = np.random.default_rng(0)
    b = rng.normal(size=4000).astype(np.float32)
    multiples = b * np.round(2 ** np.linspace(0, 40, b.size)).astype(np.float32)
    edges = np.float32([-np.inf, -6, -0.0, 0, 1e-30, 3, 3e38, np.inf, np.nan])
    pairs = [*zip(multiples, b, strict=True), *zip(-np.nextafter(multiples, 0), b, strict=True)]
    check("remainder", "f32", *np.float32([*pairs, *itertools.product(edges, edges)]).T)
