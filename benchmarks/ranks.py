"""Time data-parallel training of a conv net on one rank and on several, with a core for each.

    python benchmarks/ranks.py [--ranks 2] [--rounds 3]

The batch stays the same in all, so the ideal speed-up is the number of ranks.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

BATCH, SIDE, CHANNELS, CLASSES = 128, 32, (3, 32, 64, 128, 128), 10
WARM_UP, STEPS = 3, 30


def time_steps():
    """Run on each rank. Rank 0 prints the median seconds of a step."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    import hloom
    from hloom.runtime import job

    def loss(weights, x, labels):
        *kernels, dense = weights
        for kernel in kernels:
            layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layouts)
            x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, window, window)
        chances = jax.nn.log_softmax(x.mean((1, 2)) @ dense)
        return -jnp.take_along_axis(chances, labels[:, None], axis=1).mean()

    @hloom.jit(axis_name="batch")
    def step(weights, images, labels):
        gradients = jax.lax.pmean(jax.grad(loss)(weights, images, labels), "batch")
        return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)]

    (rank, size, _), random = job(), np.random.default_rng(0)
    shapes = [(3, 3, *CHANNELS[i : i + 2]) for i in range(len(CHANNELS) - 1)]
    weights = [
        jnp.asarray(random.normal(0, np.prod(shape[:-1]) ** -0.5, shape), jnp.float32)
        for shape in (*shapes, (CHANNELS[-1], CLASSES))
    ]
    images = jnp.asarray(random.normal(size=(BATCH, SIDE, SIDE, 3))[rank::size], jnp.float32)
    labels = jnp.asarray(random.integers(CLASSES, size=BATCH)[rank::size])
    seconds = []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        weights = jax.block_until_ready(step(weights, images, labels))
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        print(statistics.median(seconds[WARM_UP:]))


def seconds_on(ranks):
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=search) or sys.exit("install hloom's `mpi` extra")
    cores = sorted(os.sched_getaffinity(0))[:ranks]
    each = ((":", "-n", "1", sys.executable, __file__, f"--on-core={core}") for core in cores)
    command = [word for words in each for word in words][1:]
    return float(subprocess.check_output([launcher, *command]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--on-core", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on_core is not None:
        os.sched_setaffinity(0, [options.on_core])
        time_steps()
        return
    if not 1 < options.ranks <= len(os.sched_getaffinity(0)) or BATCH % options.ranks:
        parser.error(f"give at least 2 ranks, at most one a core, that can share {BATCH} images")
    rounds = [(seconds_on(1), seconds_on(options.ranks)) for _ in range(options.rounds)]
    one, many = map(statistics.median, zip(*rounds, strict=True))
    print(f"1 rank: {one * 1e3:.1f} ms a step")
    print(f"{options.ranks} ranks: {many * 1e3:.1f} ms a step, {one / many:.2f} times as fast")


if __name__ == "__main__":
    main()
