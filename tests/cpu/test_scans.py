"""Cumulative reduce-windows."""

import numpy as np
import pytest

import hloom
from hloom import evaluator, hlo
from hloom.codegen import indexing


def cumulative(reducer, shape, axis, backwards, initial):
    x = hlo.parameter(0, hlo.parse_shape(shape))
    length, window = x.shape.dims[axis], [hlo.WindowDim()] * x.shape.rank
    window[axis] = hlo.WindowDim(length, **{"high" if backwards else "low": length - 1})
    if isinstance(reducer, str):
        reducer = hlo.scalar_computation(reducer, x.dtype)
    start = hlo.constant(initial, x.dtype)
    scan = hlo.make("reduce-window", x, start, window=window, to_apply=reducer)
    return hlo.Module("scan", hlo.Computation("main", hlo.negate(scan)))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("opcode", "shape", "axis", "initial"),
    [
        ("add", "s32[70,1003]", 1, 0),
        ("add", "s8[2,70001]", 1, 0),
        ("add", "f32[5,3]", 1, 0),
        ("add", "bf16[300]", 0, 0),
        ("add", "s64[3,9,1100]", 1, 0),
        ("maximum", "f64[50,3]", 0, -np.inf),
        ("multiply", "u16[4,5,6]{1,0,2}", 0, 1),
    ],
)
def test_running_totals(opcode, shape, axis, initial, backwards):
    module = cumulative(opcode, shape, axis, backwards, initial)
    arguments = evaluator.random_arguments(module, 0)
    got = hloom.compile(module)(*arguments)
    assert evaluator.mismatch(got, hloom.evaluate(module, *arguments)) is None


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("shape", ["s32[66000]", "s32[40,3]"])
def test_elements_keep_their_order(shape, backwards):
    a, b = (hlo.parameter(number, hlo.Shape.array(hlo.DType.S32)) for number in range(2))
    last_nonzero = hlo.select(hlo.compare(b, hlo.zeros_like(b), "EQ"), a, b)
    module = cumulative(hlo.Computation("last", last_nonzero), shape, 0, backwards, 0)
    x = np.random.default_rng(0).integers(-40, 9, hlo.parse_shape(shape).dims, np.int32).clip(0)
    np.testing.assert_array_equal(hloom.compile(module)(x), hloom.evaluate(module, x))


def test_fusion_leaves_a_scan_alone():
    module = hloom.optimize(cumulative("add", "f32[100]", 0, False, 0), backend="cpu")
    assert any(map(indexing.cumulation, module.entry.instructions))
