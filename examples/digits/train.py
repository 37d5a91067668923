"""Train the digit classifier, and write digits.hlo and digits.npz beside this script.

Needs jax and scikit-learn; running the result needs neither. The images are the "Optical
Recognition of Handwritten Digits" data by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository, CC BY 4.0), as bundled with scikit-learn.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

HELD_OUT, BATCH, STEPS, RATE, MOMENTUM = 360, 64, 1500, 0.03, 0.9
SHAPES = {
    "filter1": (3, 3, 1, 16),
    "bias1": (16,),
    "filter2": (3, 3, 16, 32),
    "bias2": (32,),
    "dense": (2 * 2 * 32, 10),
    "bias3": (10,),
}


def conv_relu_pool(x, kernel, bias):
    x = jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    window = (1, 2, 2, 1)
    return jax.lax.reduce_window(jnp.maximum(x + bias, 0), -jnp.inf, jax.lax.max, window, window)


def logits(images, filter1, bias1, filter2, bias2, dense, bias3):
    x = conv_relu_pool(images / 16, filter1, bias1)
    x = conv_relu_pool(x, filter2, bias2)
    return x.reshape(len(x), -1) @ dense + bias3


def digits(images, labels, filter1, bias1, filter2, bias2, dense, bias3):
    """Return the digit seen in each image, its probability, and the share that is right."""
    scores = logits(images, filter1, bias1, filter2, bias2, dense, bias3)
    seen = scores.argmax(axis=1)
    return seen, jax.nn.softmax(scores).max(axis=1), jnp.mean(seen == labels)


@jax.jit
def step(weights, velocity, images, labels):
    def loss(weights):
        chances = jax.nn.log_softmax(logits(images, **weights))
        return -jnp.take_along_axis(chances, labels[:, None], axis=1).mean()

    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(weights))
    return jax.tree.map(lambda w, v: w - RATE * v, weights, velocity), velocity


def main():
    random, data = np.random.default_rng(0), load_digits()
    images, labels = data.images[..., None].astype(np.float32), data.target.astype(np.int32)
    held_out, training = np.split(random.permutation(len(images)), [HELD_OUT])

    weights = {}
    for name, shape in SHAPES.items():
        spread = 0 if name.startswith("bias") else np.sqrt(2 / np.prod(shape[:-1]))
        weights[name] = random.normal(0, spread, shape).astype(np.float32)
    velocity = jax.tree.map(np.zeros_like, weights)
    for _ in range(STEPS):
        batch = random.choice(training, BATCH, replace=False)
        weights, velocity = step(weights, velocity, images[batch], labels[batch])

    arrays = {"images": images[held_out], "labels": labels[held_out]}
    arrays |= {name: np.asarray(weights[name]) for name in SHAPES}
    folder = Path(__file__).parent
    text = jax.jit(digits).lower(*arrays.values()).as_text(dialect="hlo")
    (folder / "digits.hlo").write_text(text.rstrip() + "\n")
    np.savez_compressed(folder / "digits.npz", **arrays)
    print(f"right on {digits(**arrays)[2]:.1%} of {HELD_OUT} held-out images")


if __name__ == "__main__":
    main()
