"""A script for each rank: check `hloom.jit` with an axis against XLA on as many host devices."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import hloom
from hloom.runtime import job

RANK, SIZE, _ = job()


def kin(x):
    halves = [list(range(SIZE))[i::2] for i in range(min(SIZE, 2))]
    return (
        lax.psum(x, "batch"),
        lax.psum(x, "batch", axis_index_groups=halves),
        lax.pmean(x, "batch") + lax.pmin(x, "batch") * lax.axis_size("batch"),
        lax.all_gather(x, "batch", axis=1),
        lax.psum_scatter(x, "batch", scatter_dimension=1, tiled=True),
        lax.all_to_all(x, "batch", 0, 1, tiled=True),
        lax.ppermute(x, "batch", [(i, (i + 1) % SIZE) for i in range(SIZE)]),
        lax.scan(lambda c, y: (lax.psum(c, "batch") / 4 + y, lax.pmax(y, "batch")), x[0], x),
    )


def loss(x):
    layer = jnp.tanh(lax.all_gather(x, "batch", tiled=True) @ np.eye(8, k=1, dtype="f4"))
    return lax.pmean(layer.sum() * (1 + lax.axis_index("batch")), "batch")


def unordered(jit, x):
    """Two calls that share no data. On odd ranks the first one's operand comes late."""
    total = jit(lambda x: lax.psum(x, "batch"))
    slow = lax.fori_loop(0, 300_000 * (RANK % 2), lambda _, y: lax.optimization_barrier(y), x)
    return total(slow), total(-2 * x)


CASES = {
    "kin": lambda jit: jit(kin),
    "grad inside": lambda jit: jit(jax.grad(loss)),
    "grad outside": lambda jit: jax.grad(lambda x: jit(lambda i: (loss(x), i + 1))(3)[0]),
    "jvp": lambda jit: lambda x: jax.jvp(jit(loss), (x,), (x,)),
    "vmap": lambda jit: jax.vmap(jit(lambda x: lax.psum(x, ("batch", "v"))), axis_name="v"),
    "nested": lambda jit: jit(lambda x: jit(loss)(x) + lax.psum(x, "batch")),
    "looped": lambda jit: lambda x: lax.fori_loop(0, 3, lambda _, y: y + jit(loss)(y) / 100, x),
    "order": lambda jit: jax.jit(functools.partial(unordered, jit)),
    "interpreter": lambda jit: jit(loss, backend="interpreter"),
}


def on_xla(function, xs):
    def on_device(x):
        return jax.tree.map(lambda y: y[None], function(x[0]))

    mesh, spec = Mesh(jax.devices()[:SIZE], "batch"), P("batch")
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.tree.map(lambda y: np.asarray(y)[RANK], jax.jit(mapped)(xs))


def check(name):
    xs = np.random.default_rng(0).normal(size=(SIZE, 4, 8)).astype("f4")
    results = CASES[name](functools.partial(hloom.jit, axis_name="batch"))(xs[RANK])
    expected = on_xla(CASES[name](lambda f, **_: f), xs)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5, err_msg=name)
    jax.tree.map(close, results, expected)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", SIZE)
    for name in sys.argv[1:] or CASES:
        check(name)
        sys.stdout.write(f"{name} passed\n")
