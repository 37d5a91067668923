"""The ops that `op-expander` and `library-rewriter` replace, and the shapes that are refused."""

import numpy as np
import pytest

import hloom
from hloom import evaluator


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_batch_norm(agrees, dtype):
    x, v = f"{dtype}[4,3,5]", f"{dtype}[3]"
    agrees(f"""ENTRY main {{
      x = {x} parameter(0)
      g = {x} parameter(1)
      scale = {v} parameter(2)
      offset = {v} parameter(3)
      variance = {v} abs(offset)
      train = ({x}, {v}, {v}) batch-norm-training(x, scale, offset), epsilon=0.01, feature_index=1
      infer = {x} batch-norm-inference(x, scale, offset, scale, variance), epsilon=0.01, feature_index=1
      grad = ({x}, {v}, {v}) batch-norm-grad(x, scale, offset, variance, g), epsilon=0.01, feature_index=1
      ROOT r = (({x}, {v}, {v}), {x}, ({x}, {v}, {v})) tuple(train, infer, grad)
    }}""")


def test_map_copies_hints_and_tokens(agrees):
    agrees("""
    f {
      a = f32[] parameter(0)
      b = s32[] parameter(1)
      two = f32[] constant(2)
      c = f32[] convert(b)
      d = f32[] multiply(a, two)
      ROOT r = pred[] compare(c, d), direction=LT
    }
    ENTRY main {
      x = f32[3,4] parameter(0)
      y = s32[3,4] parameter(1)
      start = (f32[3,4]{0,1}, f32[3,4], u32[]) copy-start(x)
      done = f32[3,4]{0,1} copy-done(start)
      hint = f32[3,4] custom-call(done), custom_call_target="Sharding"
      token0 = token[] after-all()
      later = f32[3,4] add-dependency(hint, token0)
      barrier = f32[3,4] opt-barrier(later)
      m = pred[3,4] map(barrier, y), dimensions={0,1}, to_apply=f
      n = s32[] get-dimension-size(x), dimensions={1}
      top = (f32[3,2], s32[3,2]) custom-call(x), custom_call_target="TopK"
      ROOT r = (pred[3,4], s32[], (f32[3,2], s32[3,2])) tuple(m, n, top)
    }""")


@pytest.mark.parametrize("lower", ["true", "false"])
@pytest.mark.parametrize("dtype", ["f64", "c64"])
def test_linear_algebra_ops(lower, dtype):
    module = hloom.parse(f"""ENTRY main {{
      a = {dtype}[2,4,4] parameter(0)
      c = {dtype}[2,4,4] cholesky(a), lower={lower}
      x = {dtype}[2,4,4] triangular-solve(c, a), lower={lower}, left_side={lower}, transpose_a=ADJOINT
      ROOT r = ({dtype}[2,4,4], {dtype}[2,4,4]) tuple(c, x)
    }}""")
    (m,) = evaluator.random_arguments(module, 0)
    a = m @ m.conj().mT + np.eye(4, dtype=m.dtype)
    a[1, 3, 3] = -1
    got, want = hloom.compile(module)(a), hloom.evaluate(module, a)
    assert np.isnan(got[0][1]).all()
    assert evaluator.mismatch([x[0] for x in got], [x[0] for x in want]) is None


def test_fourier_transforms(agrees):
    agrees("""ENTRY main {
      x = f32[3,4,6] parameter(0)
      r = c64[3,4,4] fft(x), fft_type=RFFT, fft_length={4,6}
      i = c64[3,4,4] fft(r), fft_type=IFFT, fft_length={4}
      f = c64[3,4,4] fft(i), fft_type=FFT, fft_length={3,4,4}
      ROOT y = f32[3,4,7] fft(f), fft_type=IRFFT, fft_length={7}
    }""")


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_rng_follows_its_distribution_and_moves_on(backend):
    program = hloom.compile(
        hloom.parse("""ENTRY main {
          a = f32[] constant(1)
          b = f32[] constant(3)
          i = s32[] constant(-2)
          j = s32[] constant(2)
          u = f32[9999] rng(a, b), distribution=rng_uniform
          v = f32[9999] rng(a, b), distribution=rng_uniform
          n = f32[9999] rng(a, b), distribution=rng_normal
          k = s32[99] rng(i, j), distribution=rng_uniform
          ROOT r = (f32[9999], f32[9999], f32[9999], s32[99]) tuple(u, v, n, k)
        }"""),
        backend=backend,
    )
    u, v, n, k = program()
    assert 1 <= u.min() < 1.01 < 2.99 < u.max() < 3
    np.testing.assert_allclose([u.mean(), n.mean(), n.std()], [2, 1, 3], atol=0.2)
    assert set(k) == {-2, -1, 0, 1}
    assert len(np.unique([u, v, program()[0]])) > 29000


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [("f32[<=8]", "dynamic dimension"), ("f32[8,128]{1,0:T(8,128)}", "tiled")],
)
def test_shapes_that_would_be_misread_are_refused(shape, complaint):
    module = hloom.parse(
        f"ENTRY main {{\n x = {shape} parameter(0)\n ROOT y = {shape} negate(x)\n}}"
    )
    with pytest.raises(hloom.UnsupportedError, match=complaint):
        hloom.compile(module)
