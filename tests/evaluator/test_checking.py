"""Random arguments, and the comparison of results."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy import float32 as f32
from numpy import inf, nan

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", [dtype for dtype in hlo.DType if dtype.bits], ids=str)
def test_random_arguments_fit_vary_and_repeat(dtype):
    module = hloom.parse(f"ENTRY e {{ ROOT x = ({dtype}[64], ({dtype}[])) parameter(0) }}")
    vector, (scalar,) = hloom.evaluate(module, *random_arguments(module, 1))
    assert (vector.dtype, vector.shape, scalar.shape) == (dtype.numpy, (64,), ())
    assert np.isfinite(vector.astype(complex)).all()
    assert len(set(vector.tolist())) > 1
    assert mismatch(random_arguments(module, 1)[0][0], vector, tolerance=0) is None
    assert mismatch(random_arguments(module, 2)[0][0], vector, tolerance=0)


def test_a_module_too_large_for_memory_is_an_error():
    module = hloom.parse(f"ENTRY e {{ ROOT x = f32[{2**56}] parameter(0) }}")
    with pytest.raises(hloom.HloomError, match="out of memory for e's arguments"):
        random_arguments(module)
    module = hloom.parse(f"ENTRY e {{ ROOT x = s32[{2**56}] iota(), iota_dimension=0 }}")
    with pytest.raises(hloom.HloomError, match="out of memory while evaluating e"):
        hloom.evaluate(module)


def test_a_deep_network_stays_finite_on_random_arguments():
    jax = pytest.importorskip("jax")

    @jax.jit
    def layer(x, kernel, variance):
        y = jax.lax.conv(x, kernel, (1, 1), "SAME")
        return y * jax.lax.rsqrt(variance + 1e-3)[:, None, None]

    def network(x, layers):
        for weights in layers:
            x = layer(x, *weights)
        return x

    layers = [(np.zeros((16, 16, 3, 3), f32), np.zeros(16, f32))] * 50
    lowered = jax.jit(network).lower(np.zeros((1, 16, 8, 8), f32), layers)
    module = hloom.parse(lowered.as_text(dialect="hlo"))
    arguments = random_arguments(module, 0)
    assert arguments[0].min() < 0
    assert 1e-3 < hloom.evaluate(module, *arguments).std() < 1e3


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (f32([nan, inf, -inf, -0.0]), f32([nan, inf, -inf, 0])),
        (f32([1e-5, 1.00001]), f32([0, 1])),
        (f32([1e5, 1e10]), f32([0, 1e10])),
        (f32([0]), f32([1e-40])),
        (np.array([101], bfloat16), np.array([100], bfloat16)),
        ((f32([]), ()), (f32([]), ())),
    ],
)
def test_agreement(got, want):
    assert mismatch(got, want) is None


@pytest.mark.parametrize(
    ("got", "want", "message"),
    [
        (f32([1]), np.float64([1]), "got f32[1] instead of f64[1]"),
        ((f32(1),), f32(1), "got (f32[]) instead of f32[]"),
        (f32([1, nan]), f32([1, 2]), "the first, at [1], is nan instead of 2.0"),
        (f32(3e38), f32(inf), "got 3e+38 instead of inf"),
        (f32(-inf), f32(inf), "got -inf instead of inf"),
        (np.complex64(complex(1, nan)), np.complex64(complex(nan, 1)), "instead of"),
        (np.int64([2**60 + 1]), np.int64([2**60]), "1 of 1 elements differ"),
        (f32([2e-20]), f32([1e-20]), "off by 1e-20"),
        (f32([-1e9, -1e9, 1.5]), f32([-1e9, -1e9, 1]), "at [2], is 1.5 instead of 1.0"),
        (np.float64(1 + 1e-7), np.float64(1), "off by 1e-07 where 2e-10 is allowed"),
        (
            (f32(0), (f32([[1, 1.5], [3, 1]]),)),
            (f32(0), (np.ones((2, 2), f32),)),
            "result 1.0: 2 of 4 elements differ; the worst, at [1, 0], is 3.0 instead of 1.0, off by 2",
        ),
    ],
)
def test_disagreement(got, want, message):
    assert message in mismatch(got, want)
