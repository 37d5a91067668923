"""Train a conv net on handwritten digits, with each rank working on a share of every batch.

    mpiexec -n 4 python examples/data_parallel/train.py

Rank 0 then trains again alone, on the whole batches, and checks that the weights are the same.
Needs hloom's `jax` and `mpi` extras.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import hloom
from hloom.runtime import job

BATCH, STEPS, RATE, TOLERANCE = 48, 60, 0.2, 1e-4
SHAPES = {"filter1": (3, 3, 1, 16), "filter2": (3, 3, 16, 32), "dense": (2 * 2 * 32, 10)}


def loss(weights, images, labels):
    x = images / 8 - 1
    for kernel in weights["filter1"], weights["filter2"]:
        layouts = "NHWC", "HWIO", "NHWC"
        x = jnp.tanh(jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, layouts))
    chances = jax.nn.log_softmax(x.reshape(len(x), -1) @ weights["dense"])
    return -jnp.take_along_axis(chances, labels[:, None], axis=1).mean()


def step(weights, images, labels, average):
    value, gradients = average(jax.value_and_grad(loss)(weights, images, labels))
    return jax.tree.map(lambda w, g: w - RATE * g, weights, gradients), value


@hloom.jit(axis_name="batch")
def step_together(weights, images, labels):
    return step(weights, images, labels, lambda x: jax.lax.pmean(x, "batch"))


@hloom.jit
def step_alone(weights, images, labels):
    return step(weights, images, labels, lambda x: x)


def train(take_step, share):
    """Every rank draws the same weights and batches, and takes its own share of each batch."""
    random = np.random.default_rng(0)
    with np.load(Path(__file__).parents[1] / "digits" / "digits.npz") as data:
        images, labels = data["images"], data["labels"]
    weights = {
        name: random.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32)
        for name, shape in SHAPES.items()
    }
    losses = []
    for _ in range(STEPS):
        batch = random.choice(len(images), BATCH, replace=False)[share]
        weights, value = take_step(weights, images[batch], labels[batch])
        losses.append(value)
    return weights, losses


def main():
    rank, size, _ = job()
    if BATCH % size:
        sys.exit(f"{size} ranks cannot share a batch of {BATCH} evenly")
    weights, losses = train(step_together, slice(rank, None, size))
    if rank == 0:
        print(f"ranks: {size}; the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
        expected, _ = train(step_alone, slice(None))
        difference = max(np.abs(weights[name] - expected[name]).max() for name in SHAPES)
        print(f"the weights differ from a single process's by at most {difference:.1e}")
        if not difference < TOLERANCE:
            sys.exit("that is more than rounding explains")


if __name__ == "__main__":
    main()
