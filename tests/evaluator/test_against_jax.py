"""Programs that JAX lowers must give what XLA gives."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import hloom
from hloom.evaluator import mismatch

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def normal(*dims, dtype=np.float32):
    return np.random.default_rng(dims).normal(size=dims).astype(dtype)


def integers(high, *dims):
    return np.random.default_rng(dims).integers(0, high, dims, np.int32)


def check(function, *arguments):
    function = jax.jit(function, keep_unused=True)
    module = hloom.parse(function.lower(*arguments).as_text(dialect="hlo"))
    want = jax.tree.leaves(function(*arguments))
    assert mismatch(jax.tree.leaves(hloom.evaluate(module, *arguments)), want) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.complex64])
def test_math(dtype):
    functions = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.sin, jnp.cos]
    functions += [jnp.tan, jnp.tanh, jnp.exp2, jnp.log2, jnp.cosh, jnp.sinh, jnp.abs, jnp.sign]
    functions += [lambda x: x**x, lambda x: lax.atan2(x, x + 1)]
    x = normal(50) + 1j * normal(51)[1:] if dtype is np.complex64 else normal(50)
    check(lambda x: [f(x) for f in functions], x.astype(dtype))


def test_real_math():
    check(lambda x: (lax.erf(x), lax.cbrt(x), jnp.ceil(x), jnp.floor(x), x % 0.3), normal(50))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize(("exponent", "mantissa"), [(3, 2), (5, 0), (8, 7), (2, 23)])
def test_reduce_precision(dtype, exponent, mantissa):
    x = np.append(normal(99) * 8, [np.nan, np.inf, 1.5, 3]).astype(dtype)
    check(lambda x: lax.reduce_precision(x, exponent, mantissa), x)


def test_random_bits():
    check(lambda seed: jax.random.bits(jax.random.key(seed), (9,)), np.int32(3))


def test_dot_with_scattered_dimensions():
    numbers = (((3, 0), (0, 2)), ((2,), (3,)))
    check(lambda a, b: lax.dot_general(a, b, numbers), normal(2, 3, 4, 5), normal(5, 6, 2, 4))


def test_integer_dots_widen_or_wrap():
    x = (integers(255, 4, 4) - 128).astype(np.int8)
    check(lambda x: (x @ x, jnp.dot(x, x, preferred_element_type=np.int32)), x)


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (4, {"window_strides": (2, 3)}),
        (4, {"lhs_dilation": (2, 1), "rhs_dilation": (1, 2)}),
        (4, {"padding": [(-1, 2), (3, -2)], "lhs_dilation": (2, 3)}),
        (2, {"feature_group_count": 2}),
        (1, {"feature_group_count": 4}),
        (4, {"batch_group_count": 2}),
    ],
)
def test_convolution_and_its_gradients(features, options):
    options = {"window_strides": (1, 1), "padding": [(1, 0), (1, 2)]} | options

    def convolve(x, kernel):
        labels = ("CWNH", "HOWI", "WNCH")
        return lax.conv_general_dilated(x, kernel, dimension_numbers=labels, **options)

    def with_gradients(x, kernel):
        y, pull_back = jax.vjp(convolve, x, kernel)
        return y, pull_back(y)

    check(with_gradients, normal(4, 7, 6, 5), normal(2, 8, 3, features))


def test_reductions():
    def reductions(x):
        return x.sum((0, 2)), x.max(1), x.prod(), x.argmax(2), x.argmin(0), (x > 0).all(1)

    check(reductions, integers(4, 3, 5, 7))


def test_cumulative_ops():
    check(lambda x: (x.cumsum(1), lax.cummax(x, 0), lax.cumlogsumexp(x, 1, True)), normal(5, 23))


@pytest.mark.parametrize(("reducer", "initial"), [(lax.add, 0.0), (lax.max, -np.inf)])
def test_dilated_windows(reducer, initial):
    window = (3, 5), (2, 3), [(2, 1), (-1, 4)], (2, 1), (1, 2)
    check(lambda x: lax.reduce_window(x, initial, reducer, *window), normal(6, 19))


def test_max_pool_derivatives():
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME")

    with_ties = integers(3, 7, 6).astype(np.float32)
    check(jax.grad(lambda x: (pool(x) * normal(4, 6)).sum()), with_ties)
    check(lambda x: jax.jvp(pool, [x], [x * 2]), normal(7, 6))


@pytest.mark.parametrize("length", [0, 1, 2, 13, 64, 100])
def test_sort_is_stable(length):
    keys = integers(3, length, 2), integers(4, length, 2)
    check(lambda *xs: lax.sort(xs, dimension=0, num_keys=2), *keys, normal(length, 2))


def test_sort_and_top_k_of_special_values():
    x = np.float32([[1, np.nan, -0.0, 0, -np.inf, 1, np.inf]])
    check(lambda x: (jnp.argsort(x), jnp.argsort(x, descending=True), lax.top_k(x, 6)), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i[0], :2][1:],
        lambda x, i: x[i, :, i],
        lambda x, i: x.at[:, i].add(x[:, :1, None]),
        lambda x, i: x.at[i, :, 1].max(x[0, :, 0]),
        lambda x, i: x.at[i + 3].multiply(2, mode="drop"),
        jax.vmap(lambda x, i: x[i]),
        jax.vmap(lambda x, i: x.at[:, i].add(1), (1, 1)),
        jax.vmap(lambda x, i: lax.dynamic_slice(x, (i[0], i[1]), (2, 3))),
        jax.vmap(lambda x, i: lax.dynamic_update_slice(x, -x[:2, :3], (i[0], i[1]))),
    ],
)
def test_gather_and_scatter(function):
    check(function, normal(4, 5, 6), integers(4, 4, 5))


def test_movement():
    def move(x):
        padded = lax.pad(x, 9.0, [(1, -1, 2), (-2, 3, 0)])
        return jnp.concatenate([x.T.reshape(3, 4), x[::-1]], 1)[:, 1::3], padded, jnp.eye(3)

    check(move, normal(3, 4))


@pytest.mark.parametrize("branch", [0, 1, 2])
def test_control_flow(branch):
    def step(carry, x):
        carry = lax.cond(x.sum() > 0, jnp.add, jnp.subtract, carry, x)
        return lax.optimization_barrier((carry, carry * 2))

    def program(i, xs):
        return lax.scan(step, lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], xs[0]), xs)

    check(program, np.int32(branch), normal(6, 3))


def test_fourier_transforms():
    def transforms(x):
        z = jnp.fft.fft2(x)
        return z, jnp.fft.ifft(z), jnp.fft.rfftn(x), jnp.fft.irfft2(jnp.fft.rfft2(x), (4, 5))

    check(transforms, normal(3, 4, 5))
