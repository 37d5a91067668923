"""JAX programs for `run.py`. A builder returns a function and its NumPy arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Program(NamedTuple):
    build: Callable[[], tuple[Callable[..., Any], tuple[Any, ...]]]
    x64: bool = False
    torch: Callable[..., Any] | None = None
    """The same computation in PyTorch: takes the `torch` module, then the arguments as tensors."""


PROGRAMS: dict[str, Program] = {}
rng = np.random.default_rng(7)


def program(x64=False, torch=None):
    def register(build):
        PROGRAMS[build.__name__] = Program(build, x64, torch)
        return build

    return register


def randn(*dims, dtype=np.float32):
    return rng.standard_normal(dims).astype(dtype)


def matrix(rows, columns, dtype=np.float32):
    return (rng.standard_normal((rows, columns)) / rows**0.5).astype(dtype)


def integers(limit, *dims):
    return rng.integers(limit, size=dims, dtype=np.int32)


def label_loss(logits, labels):
    picked = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, -1) - picked)


def rms_norm(x, gain):
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def llama_weights(width, hidden, dtype=np.float32):
    squares = {name: matrix(width, width, dtype) for name in "qkvo"}
    mlp = {name: matrix(width, hidden, dtype) for name in ("gate", "up")}
    gains = {name: np.ones(width, dtype) for name in ("norm1", "norm2")}
    return squares | mlp | gains | {"down": matrix(hidden, width, dtype)}


def gated_mlp(w, x):
    h = rms_norm(x, w["norm2"])
    return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]


# Training


@program()
def mlp_momentum_step():
    def loss(layers, x, labels):
        for w, b in layers[:-1]:
            x = jax.nn.gelu(x @ w + b)
        return label_loss(x @ layers[-1][0] + layers[-1][1], labels)

    def step(layers, velocity, x, labels):
        value, gradient = jax.value_and_grad(loss)(layers, x, labels)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
        return value, jax.tree.map(lambda p, v: p - 0.01 * v, layers, velocity), velocity

    layers = [(matrix(a, b), randn(b)) for a, b in [(784, 300), (300, 100), (100, 10)]]
    return step, (layers, jax.tree.map(np.zeros_like, layers), randn(100, 784), integers(10, 100))


@program()
def autoencoder_adamw_step():
    def loss(weights, x):
        h = x
        for w in weights:
            h = jnp.tanh(h @ w)
        return jnp.mean((h - x) ** 2)

    def step(weights, mean, square, x):
        gradient = jax.grad(loss)(weights, x)
        clip = jnp.minimum(1, lax.rsqrt(sum(jnp.sum(g * g) for g in gradient)))
        mean = [0.9 * m + 0.1 * clip * g for m, g in zip(mean, gradient, strict=True)]
        square = [0.99 * s + 0.01 * (clip * g) ** 2 for s, g in zip(square, gradient, strict=True)]
        state = zip(weights, mean, square, strict=True)
        return [w - 1e-3 * (m / (jnp.sqrt(s) + 1e-8) + 0.01 * w) for w, m, s in state], mean, square

    weights = [matrix(a, b) for a, b in [(1000, 500), (500, 30), (30, 500), (500, 1000)]]
    moments = [0.01 * w for w in weights], [w * w + 0.01 for w in weights]
    return step, (weights, *moments, randn(250, 1000))


@program()
def small_cnn_gradient():
    def loss(weights, x, labels):
        for w in weights[:2]:
            x = lax.conv_general_dilated(
                x, w, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
            )
            x = (
                lax.reduce_window(jnp.tanh(x), 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
                / 4
            )
        return label_loss(x.reshape(len(x), -1) @ weights[2], labels)

    weights = [randn(5, 5, 1, 20) / 5, randn(5, 5, 20, 50) / 22, matrix(800, 10)]
    return jax.grad(loss), (weights, randn(50, 28, 28, 1), integers(10, 50))


@program()
def matrix_factorization_step():
    def loss(tables, users, items, ratings):
        return jnp.mean((jnp.sum(tables[0][users] * tables[1][items], -1) - ratings) ** 2)

    def step(tables, *batch):
        return jax.tree.map(lambda t, g: t - 50 * g, tables, jax.grad(loss)(tables, *batch))

    batch = integers(6040, 20_000), integers(3706, 20_000), randn(20_000)
    return step, ((randn(6040, 50), randn(3706, 50)), *batch)


@program(torch=lambda t, x, y: t.nn.functional.cross_entropy(x, y.long()))
def vocabulary_loss():
    return label_loss, (randn(127, 50_257), integers(50_257, 127))


# Language models and recurrent nets


@program()
def decode_with_kv_cache():
    width, heads, context, prompt = 288, 6, 200, 150

    def layer(w, x, keys, values, position):
        q, k, v = ((rms_norm(x, w["norm1"]) @ w[name]).reshape(heads, -1) for name in "qkv")
        keys, values = keys.at[position].set(k), values.at[position].set(v)
        scores = jnp.einsum("hd,thd->ht", q, keys) / q.shape[-1] ** 0.5
        scores = jnp.where(jnp.arange(context) <= position, scores, -jnp.inf)
        mixed = jnp.einsum("ht,thd->hd", jax.nn.softmax(scores), values)
        return gated_mlp(w, x + mixed.reshape(-1) @ w["o"]), (keys, values)

    def decode(layers, embedding, caches, token):
        def step(state, position):
            token, caches = state
            x, updated = embedding[token], []
            for w, cache in zip(layers, caches, strict=True):
                x, cache = layer(w, x, *cache, position)
                updated.append(cache)
            token = jnp.argmax(embedding @ x)
            return (token, updated), (token, x)

        return lax.scan(step, (token, caches), prompt + jnp.arange(24))[1]

    layers = [llama_weights(width, 768) for _ in range(3)]
    caches = [tuple(randn(2, context, heads, width // heads)) for _ in layers]
    return decode, (layers, matrix(4099, width), caches, np.int32(1))


@program()
def llama_block_bf16():
    tokens, width, heads = 333, 512, 8

    def rotated(x):
        half = x.shape[-1] // 2
        angles = jnp.arange(tokens)[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
        cos, sin, a, b = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)

    def block(w, x):
        q, k, v = ((rms_norm(x, w["norm1"]) @ w[n]).reshape(tokens, heads, -1) for n in "qkv")
        mixed = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        return gated_mlp(w, x + mixed.reshape(tokens, width) @ w["o"])

    weights = llama_weights(width, 1376, jnp.bfloat16)
    return block, (weights, randn(tokens, width, dtype=jnp.bfloat16))


@program()
def top_k_sampling():
    def sample(logits, seed):
        best, tokens = lax.top_k(logits / 0.8, 40)
        mass = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(mass, -1) - mass < 0.9, best, -jnp.inf)
        choice = jax.random.categorical(jax.random.key(seed), best)
        return jnp.take_along_axis(tokens, choice[:, None], -1)

    return sample, (randn(12, 32_003), np.int32(3))


def torch_gru(t, w, u, b, xs):
    h = t.zeros(1, xs.shape[1], len(u))
    return t.gru(xs, h, [w.T, u.T, b, t.zeros_like(b)], True, 1, 0.0, False, False, False)[0]


@program(torch=torch_gru)
def gru_sequence():
    def gru(w, u, b, xs):
        def step(h, x):
            (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ w + b, 3, -1), jnp.split(h @ u, 3, -1)
            reset, keep = jax.nn.sigmoid(xr + hr), jax.nn.sigmoid(xz + hz)
            h = keep * h + (1 - keep) * jnp.tanh(xn + reset * hn)
            return h, h

        return lax.scan(step, jnp.zeros((xs.shape[1], len(u))), xs)[1]

    return gru, (matrix(39, 450), matrix(150, 450), randn(450), randn(300, 5, 39))


@program()
def rnn_gradient():
    def loss(weights, xs, targets):
        def step(h, x):
            h = jnp.tanh(x @ weights[0] + h @ weights[1])
            return h, h @ weights[2]

        return jnp.mean((lax.scan(step, jnp.zeros((20, 100)), xs)[1] - targets) ** 2)

    weights = matrix(17, 100), 0.8 * matrix(100, 100), matrix(100, 3)
    return jax.grad(loss), (weights, randn(120, 20, 17), randn(120, 20, 3))


@program()
def viterbi():
    def best_path(transitions, emissions):
        def forward(scores, emission):
            candidates = scores[:, None] + transitions
            return candidates.max(0) + emission, candidates.argmax(0)

        scores, parents = lax.scan(forward, emissions[0], emissions[1:])
        return lax.scan(lambda s, p: (p[s], s), scores.argmax(), parents, reverse=True)[1]

    return best_path, (randn(45, 45), randn(1000, 45))


# Science, in f64


@program(x64=True)
def conjugate_gradient():
    def laplacian(u):
        padded = jnp.pad(u, 1)
        return 4 * u - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]

    def solve(b):
        return jax.scipy.sparse.linalg.cg(laplacian, b, maxiter=60)[0]

    return solve, (randn(257, 257, dtype=np.float64),)


@program(x64=True)
def lattice_boltzmann():
    velocities = np.array([(x, y) for x in (0, 1, -1) for y in (0, 1, -1)])
    weights = (4 / 9 / 4.0 ** np.abs(velocities).sum(1))[:, None, None]

    def step(_, f):
        density = f.sum(0)
        flow = jnp.einsum("qa,qxy->axy", velocities.astype(float), f) / density
        along = jnp.einsum("qa,axy->qxy", velocities.astype(float), flow)
        balance = weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (flow**2).sum(0))
        f += 1.2 * (balance - f)
        return jnp.stack([jnp.roll(f[q], tuple(v), (0, 1)) for q, v in enumerate(velocities)])

    start = weights * rng.uniform(0.95, 1.05, (9, 210, 90))
    return lambda f: lax.fori_loop(0, 20, step, f), (start,)


@program(x64=True)
def kalman_filter():
    def track(motion, sensor, readings):
        def step(state, reading):
            mean, spread = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * jnp.eye(6)
            gain = spread @ sensor / (sensor @ spread @ sensor + 0.5)
            mean += gain * (reading - sensor @ mean)
            return (mean, spread - jnp.outer(gain, sensor @ spread)), mean

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), readings)[1]

    motion = 0.98 * np.linalg.qr(rng.standard_normal((6, 6)))[0]
    return track, (motion, rng.standard_normal(6), rng.standard_normal(5000))


def option_prices(xp, normal_cdf, spot, strike, years):
    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(spot / strike) + 0.065 * years) / spread
    return spot * normal_cdf(d) - strike * xp.exp(-0.02 * years) * normal_cdf(d - spread)


@program(x64=True, torch=lambda t, *args: option_prices(t, t.special.ndtr, *args))
def black_scholes():
    def prices(*args):
        return option_prices(jnp, jax.scipy.special.ndtr, *args)

    return prices, (*rng.uniform(50, 150, (2, 500_001)), rng.uniform(0.1, 3, 500_001))


@program(x64=True)
def hamiltonian_leapfrog():
    def trajectory(position, momentum, x, y):
        def energy(w):
            return jnp.sum(jax.nn.softplus(-y * (x @ w))) + w @ w / 2

        def step(_, state):
            momentum = state[1] - 0.005 * jax.grad(energy)(state[0])
            return state[0] + 0.005 * momentum, momentum

        return lax.fori_loop(0, 100, step, (position, momentum))

    data = rng.standard_normal((1000, 25)), rng.choice([-1.0, 1.0], 1000)
    return trajectory, (*rng.standard_normal((2, 25)), *data)


# Statistics


@program()
def k_means():
    def cluster(points, centers):
        def step(_, centers):
            nearest = jnp.argmin(jnp.sum((points[:, None] - centers) ** 2, -1), 1)
            sums = jax.ops.segment_sum(points, nearest, len(centers))
            return sums / jnp.maximum(jnp.bincount(nearest, length=len(centers)), 1)[:, None]

        return lax.fori_loop(0, 5, step, centers)

    centers = 4 * randn(23, 13)
    return cluster, (centers[integers(23, 20_011)] + randn(20_011, 13), centers)


@program(torch=lambda t, x: t.corrcoef(x.T))
def correlation_matrix():
    return lambda x: jnp.corrcoef(x, rowvar=False), (randn(10_007, 131),)


def column_moments(xp, x):
    centered = x - x.mean(0)
    variance = (centered**2).mean(0)
    return variance, (centered**4).mean(0) / variance**2, xp.amin(x, 0), xp.amax(x, 0)


@program(torch=column_moments)
def column_statistics():
    return lambda x: column_moments(jnp, x), (randn(100_003, 37),)


@program(torch=lambda t, x: t.quantile(x, t.tensor([0.05, 0.5, 0.95]), 1))
def row_quantiles():
    return lambda x: jnp.quantile(x, jnp.array([0.05, 0.5, 0.95]), 1), (randn(201, 999),)


@program()
def gaussian_mixture_em():
    def step(x, means, variances):
        distances = jnp.sum((x[:, None] - means) ** 2 / variances + jnp.log(variances), -1)
        shares = jax.nn.softmax(-distances / 2)
        totals = shares.sum(0)[:, None]
        means = shares.T @ x / totals
        return means, shares.T @ x**2 / totals - means**2

    return step, (randn(50_000, 3), randn(7, 3), np.ones((7, 3), np.float32))


# Single operations


@program(torch=lambda t, table, ids: t.nn.functional.embedding_bag(ids, table))
def embedding_bag():
    return lambda table, ids: table[ids].mean(1), (randn(100_000, 72), integers(100_000, 1500, 26))


@program(torch=lambda t, a, x: a @ x)
def matrix_vector():
    return jnp.matmul, (randn(3001, 2049), randn(2049))


@program(x64=True, torch=lambda t, a, b: a.T @ b)
def transposed_product_f64():
    return lambda a, b: a.T @ b, (rng.standard_normal((701, 515)), rng.standard_normal((701, 389)))


@program(torch=lambda t, x: ((x.float() / 255 - 0.45) / 0.225).permute(0, 3, 1, 2).contiguous())
def normalize_images():
    def normalize(x):
        return ((x.astype(jnp.float32) / 255 - 0.45) / 0.225).transpose(0, 3, 1, 2)

    return normalize, (rng.integers(256, size=(8, 299, 299, 3), dtype=np.uint8),)


@program(torch=lambda t, x: (x + x.T) / 2)
def symmetrize():
    return lambda x: (x + x.T) / 2, (randn(1501, 1501),)


@program(torch=lambda t, w, b, x: t.tanh(t.tanh(x @ w[0] + b) @ w[1]))
def tiny_policy():
    def act(w, b, x):
        return jnp.tanh(jnp.tanh(x @ w[0] + b) @ w[1])

    return act, ((matrix(17, 64), matrix(64, 6)), randn(64), randn(17))
