"""`hloom.jit` on a GPU's arrays. The emulator takes the same way, on arrays in host memory."""

import numpy as np
import pytest

import hloom
from hloom_plugins.backends.gpu import discovery

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


@pytest.fixture(autouse=True)
def jax_device(gpu_backend):
    try:
        device = jax.devices(discovery.open_device(gpu_backend).platform)[0]
    except RuntimeError:
        pytest.skip("JAX has no CUDA plugin")
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield device


def training_step(weights, images, labels):
    def convolve(x, w, **options):
        dimensions = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=dimensions, **options
        )

    def loss(weights):
        first, bias, depthwise, second, dense = weights
        x = jax.nn.relu(convolve(images, first) + bias)
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = convolve(convolve(x, depthwise, feature_group_count=8), second)
        x = jax.nn.relu(jax.nn.standardize(x, (0, 1, 2))).reshape(len(x), -1)
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ dense), labels[:, None], 1).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)


def test_a_conv_net_trains_as_on_xla(gpu_backend):
    rng = np.random.default_rng(0)
    shapes = (3, 3, 3, 8), (8,), (3, 3, 1, 8), (2, 2, 8, 16), (576, 10)
    ours = theirs = [rng.normal(0, 0.2, shape).astype(np.float32) for shape in shapes]
    step = hloom.jit(training_step, gpu_backend, flags={"xla_gpu_gemm_rewrite_size_threshold": 0})
    for _ in range(4):
        batch = rng.normal(size=(6, 12, 12, 3)).astype(np.float32), rng.integers(0, 10, 6)
        got, want = step(ours, *batch), jax.jit(training_step)(theirs, *batch)
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)
        ours, theirs = got[1], want[1]


def test_work_is_ordered_with_that_of_xla(gpu_backend, jax_device):
    """Nothing waits in between, and the same addresses come round again with other values."""
    ours, theirs = hloom.jit(lambda x: x[::-1] * 3 + 1, gpu_backend), jax.jit(lambda x: x ^ x >> 3)
    x, want = jnp.arange(1 << 18), np.arange(1 << 18, dtype=np.int32)
    for _ in range(12):
        x, want = theirs(ours(x)), want[::-1] * 3 + 1
        want ^= want >> 3
    assert x.devices() == {jax_device}
    np.testing.assert_array_equal(x, want)


def test_under_an_outer_jit_and_a_gradient(gpu_backend):
    def function(x):
        return jnp.sort(jnp.tanh(x)).cumsum()[::2].sum()

    x = jnp.linspace(1, -1, 50)
    got = jax.jit(jax.grad(lambda x: 2 * hloom.jit(function, gpu_backend)(x)))(x)
    np.testing.assert_allclose(got, 2 * jax.grad(function)(x), rtol=1e-5)


def test_arrays_are_exchanged_with_jax_without_copies(gpu_backend, parse):
    if gpu_backend != "gpu":
        pytest.skip("only a GPU's arrays have the CUDA array interface")
    program = hloom.compile(parse("x = f32[99] parameter(0)\nROOT y = f32[99] add(x, x)"), "gpu")
    result = program(jnp.arange(99.0) + 1)
    np.testing.assert_array_equal(jnp.asarray(result), 2 * np.arange(1, 100))
