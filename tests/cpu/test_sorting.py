"""Each method of sorting against the evaluator, on keys with ties, NaNs and both zeros."""

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom_plugins.backends.cpu.kernels import sorting
from hloom_plugins.backends.cpu.kernels.sorting import (
    insertion,
    merging,
    network,
    orders,
    radix,
    selection,
)

COMPARATORS = {
    "total": "ROOT r = pred[] compare(a, b), direction=LT, type=TOTALORDER",
    "weak": "ROOT r = pred[] compare(b, a), direction=LT, order=WEAK",
    "greater": "ROOT r = pred[] compare(a, b), direction=GT",
    "canonical": """
      zero = T[] constant(0)
      nan = T[] constant(nan)
      a_is_nan = pred[] compare(a, a), direction=NE
      a_is_zero = pred[] compare(a, zero), direction=EQ
      a1 = T[] select(a_is_zero, zero, a)
      a2 = T[] select(a_is_nan, nan, a1)
      b_is_nan = pred[] compare(b, b), direction=NE
      b_is_zero = pred[] compare(b, zero), direction=EQ
      b1 = T[] select(b_is_zero, zero, b)
      b2 = T[] select(b_is_nan, nan, b1)
      ROOT r = pred[] compare(a2, b2), direction=LT, order=TOTAL""",
    "two keys": """
      less = pred[] compare(a, b), direction=LT, order=WEAK
      tie = pred[] compare(a, b), direction=EQ, order=WEAK
      next = pred[] compare(i, j), direction=GT
      both = pred[] and(tie, next)
      ROOT r = pred[] or(less, both)""",
    "opaque": """
      later = pred[] compare(a, b), direction=GE, order=WEAK
      ROOT r = pred[] not(later)""",
}


def sort_module(comparator, dtype, dims, axis):
    return hloom.parse(f"""
    before {{
      a = {dtype}[] parameter(0)
      b = {dtype}[] parameter(1)
      i = s32[] parameter(2)
      j = s32[] parameter(3)
      {COMPARATORS[comparator].replace("T[]", f"{dtype}[]")}
    }}
    ENTRY main {{
      x = {dtype}[{dims}] parameter(0)
      y = s32[{dims}] parameter(1)
      ROOT s = ({dtype}[{dims}], s32[{dims}]) sort(x, y), dimensions={{{axis}}}, is_stable=true, to_apply=before
    }}""")


def keys(shape):
    random = np.random.default_rng(0)
    if not shape.dtype.is_float:
        pool = random.integers(-(2**62), 2**62, 50).astype(shape.dtype.numpy)
        return random.choice(pool if shape.dtype.is_integer else [False, True], shape.dims)
    odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    pool = np.concatenate([odd * 3, random.normal(size=max(shape.size // 4, 9))])
    return random.choice(pool, shape.dims).astype(shape.dtype.numpy)


def check(module):
    arguments = [keys(x.shape) for x in module.entry.parameters]
    results = hloom.compile(module)(*arguments), hloom.evaluate(module, *arguments)
    for got, want in zip(*results, strict=True):
        assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("method", "comparator", "dtype", "dims", "axis"),
    [
        (network, "canonical", "f32", "21,13", 1),
        (network, "two keys", "f64", "3,37,11", 1),
        (network, "opaque", "bf16", "5,2", 1),
        (network, "greater", "s8", "1", 0),
        (network, "total", "f16", "64,3", 0),
        (radix, "canonical", "f32", "20011", 0),
        (radix, "total", "f64", "3,301", 1),
        (radix, "weak", "bf16", "100,5", 0),
        (radix, "total", "f16", "5000", 0),
        (radix, "two keys", "f32", "2,500", 1),
        (radix, "greater", "pred", "70", 0),
        (radix, "greater", "u64", "70", 0),
        (radix, "greater", "s16", "70", 0),
        (merging, "opaque", "f32", "3,1001", 1),
        (merging, "opaque", "f64", "32,2", 0),
    ],
)
def test_sort(monkeypatch, method, comparator, dtype, dims, axis):
    monkeypatch.setattr(sorting, "METHODS", [method])
    check(sort_module(comparator, dtype, dims, axis))


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_usual_comparators_are_seen_as_keys(comparator):
    order = orders.of_comparator(sort_module(comparator, "f32", "4", 0).entry.root.attr("to_apply"))
    assert isinstance(order, orders.ByKeys) == (comparator != "opaque")


def test_different_formulas_on_the_two_sides_are_no_key():
    a, b = (hlo.parameter(number, hlo.Shape.array(hlo.DType.F32)) for number in range(2))
    comparator = hlo.Computation("before", hlo.compare(hlo.abs(a), hlo.negate(b), "LT"))
    assert isinstance(orders.of_comparator(comparator), orders.ByComparator)


@pytest.mark.parametrize("method", [network, radix, selection, insertion])
@pytest.mark.parametrize(
    ("dtype", "dims", "k", "largest"),
    [("f32", "9,203", 7, True), ("s64", "2,3,40", 1, False), ("bf16", "50", 12, True)],
)
def test_top_k(monkeypatch, method, dtype, dims, k, largest):
    monkeypatch.setattr(sorting, "METHODS", [method])
    x = hlo.parameter(0, hlo.parse_shape(f"{dtype}[{dims}]"))
    top = hlo.make("topk", x, k=k, largest=largest)
    check(hlo.Module("top", hlo.Computation("main", top)))
