"""Whole NCHW networks run in the convolutions' layout, with copies only at their edges."""

import numpy as np
import pytest

import hloom
from hloom.evaluator import mismatch, random_arguments

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

IMAGE, FILTER = (2, 8, 12, 12), (8, 8, 3, 3)
WEIGHTS = np.random.default_rng(0).normal(0, 0.1, FILTER).astype(np.float32)
PREPARE = [
    "call-inliner",
    {"pipeline": "simplify", "fixed-point": True, "passes": ["algsimp", "tuple-simplifier", "cse", "dce"]},
    "conv-rewriter",
    "pad-insertion",
    "tuple-simplifier",
]  # fmt: skip
ASSIGN = ["layout-assignment", {"algsimp": {"layout_sensitive": True}}, "layout-verifier"]


def conv(x, w):
    return lax.conv_general_dilated(x, w.astype(x.dtype), (1, 1), "SAME")


def nhwc_conv(x, w):
    numbers = ("NHWC", "OIHW", "NHWC")
    y = lax.conv_general_dilated(x.transpose(0, 2, 3, 1), w, (1, 1), "SAME", None, None, numbers)
    return y.transpose(0, 3, 1, 2)


def pooling(x, w):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")


def batch_norm(x, w):
    centred = x - x.mean((0, 2, 3), keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean((0, 2, 3), keepdims=True) + 1e-3)


def group_norm(x, w):
    groups = x.reshape(2, 2, 4, 12, 12)
    return (groups - groups.mean((2, 3, 4), keepdims=True)).reshape(x.shape)


def residual(x, w):
    return jax.nn.relu(x + conv(jnp.tanh(conv(x, w)), w))


def dense_block(x, w):
    return jnp.concatenate([x, conv(x, w)], 1)[:, 4:12]


def squeeze_excite(x, w):
    return x * jax.nn.sigmoid(x.mean((2, 3)) @ w[:, :, 0, 0])[:, :, None, None]


def pad_and_crop(x, w):
    return jnp.pad(x, ((0, 0), (0, 0), (2, 1), (1, 2)), mode="reflect")[:, :, 1:, ::2]


def upsampling(x, w):
    return jnp.repeat(jnp.repeat(x, 2, 2), 2, 3)


def resizing(x, w):
    return jax.image.resize(x, (2, 8, 18, 18), "nearest")


def transposed_convolutions(x, w):
    return nhwc_conv(batch_norm(pooling(nhwc_conv(x, w), w), w), w)


def loop(x, w):
    return lax.scan(lambda h, _: (jnp.tanh(h + conv(h, w)), h), x, length=2)[0]


def branch(x, w):
    return lax.cond(x.sum() > 0, jnp.tanh, lambda h: conv(h, w), x)


def lowered(function):
    shapes = (jax.ShapeDtypeStruct(dims, np.float32) for dims in (IMAGE, FILTER))
    return hloom.parse(jax.jit(function).lower(*shapes).as_text("hlo"))


def rearranged(module):
    """The values that are still moved from one order to another."""
    moves = (x for x in module.post_order() if x.opcode in ("copy", "transpose", "reshape"))
    return [x for x in moves if x.shape.size > WEIGHTS.size]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("differentiate", [False, True], ids=["forward", "gradient"])
@pytest.mark.parametrize(
    "block",
    [
        pooling, batch_norm, group_norm, residual, dense_block, squeeze_excite, pad_and_crop,
        upsampling, resizing, transposed_convolutions, loop, branch,
    ],
)  # fmt: skip
def test_only_the_image_is_copied(block, differentiate, backend):
    def network(x, w):
        return jnp.tanh(conv(block(jnp.tanh(conv(x, w)), w), w)).mean((2, 3))

    def gradient(x, w):
        return jax.grad(lambda w: network(x, w).sum())(w)

    module = lowered(gradient if differentiate else network)
    result = hloom.optimize(module, PREPARE + ASSIGN, backend=backend)
    moved = rearranged(result)
    assert [x.shape.dims for x in moved] == [IMAGE], "\n".join(map(str, moved))
    x, _ = random_arguments(module, 0)
    got = hloom.compile(result, "interpreter")(x, WEIGHTS)
    assert mismatch(got, hloom.evaluate(module, x, WEIGHTS)) is None


def test_a_wide_stream_between_narrow_convolutions_keeps_their_layout():
    def network(x, w):
        for _ in range(5):
            x += conv(x.astype(jnp.float16), w).astype(x.dtype)
        return x

    result = hloom.optimize(lowered(network), PREPARE + ASSIGN, backend="gpu")
    assert [x.is_root or x.operands[0].opcode for x in rearranged(result)] == ["parameter", True]


def test_an_image_is_copied_after_it_has_shrunk():
    module = lowered(lambda x, w: conv(pooling(jnp.tanh(x), w), w).sum((2, 3)))
    result = hloom.optimize(module, PREPARE + ASSIGN, backend="cpu")
    assert [x.operands[0].opcode for x in result.post_order() if x.opcode == "copy"] == [
        "reduce-window"
    ]
