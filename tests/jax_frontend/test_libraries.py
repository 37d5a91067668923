"""JAX's own custom calls and random bits, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.lax import linalg

import hloom
from hloom import evaluator


def tridiagonal_solve(a):
    return linalg.tridiagonal_solve(
        a[:, 0].at[:, 0].set(0), a[:, 1] + 9, a[:, 2].at[:, -1].set(0), a
    )


def eig(a):
    values, vectors = jnp.linalg.eig(a)
    return abs(a @ vectors - vectors * values[:, None]).max() < 1e-4, abs(values).sum(-1)


def rebuilt(u, s, vt):
    return s, u * s[:, None] @ vt


def schur(a):
    form, vectors = linalg.schur(a)
    return vectors @ form @ vectors.conj().mT


ROUTINES = {
    "cholesky": lambda a: jnp.linalg.cholesky(a @ a.conj().mT + jnp.eye(5)),
    "solve": lambda a: jnp.linalg.solve(a + 4 * jnp.eye(5), a),
    "qr": lambda a: jnp.linalg.qr(a[..., :3], mode="complete"),
    "pivoted qr": lambda a: jax.scipy.linalg.qr(a, pivoting=True),
    "svd": lambda a: rebuilt(*jnp.linalg.svd(a[:, :3], full_matrices=False)),
    "svd by qr": lambda a: rebuilt(*linalg.svd(a, algorithm=linalg.SvdAlgorithm.QR)),
    "eigh": lambda a: jax.tree.map(abs, jnp.linalg.eigh(a)),
    "eig": eig,
    "schur": schur,
    "hessenberg": linalg.hessenberg,
    "tridiagonal": linalg.tridiagonal,
    "tridiagonal solve": tridiagonal_solve,
}


def check(function, *arguments, backend="cpu"):
    got, want = (
        jax.tree.leaves(f(*arguments))
        for f in (hloom.jit(function, backend=backend), jax.jit(function))
    )
    assert evaluator.mismatch(got, want) is None


@pytest.mark.parametrize("name", ROUTINES)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_lapack(name, dtype):
    parts = np.random.default_rng(0).normal(size=(2, 5, 5, np.dtype(dtype).itemsize // 4))
    check(ROUTINES[name], parts.astype("float32").view(dtype)[..., 0])


def test_a_matrix_of_nans_gives_nans():
    a = np.full((3, 3), np.nan, "float32")
    check(lambda a: (jnp.linalg.svd(a, compute_uv=False), jnp.linalg.eigvals(a).real), a)


def test_special_functions():
    check(
        lambda x: (lax.lgamma(x), lax.digamma(x)),
        np.float32([-np.inf, -2.5, -2, -0.0, 0, 0.1, 7, 1e20, np.inf, np.nan]),
    )


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_random_bits(algorithm, backend):
    def generate(key):
        kinds = ((), "uint32"), ((3, 5, 3), "uint8"), ((3, 4), "uint16"), ((0,), "uint32")
        return [lax.rng_bit_generator(key, *kind, algorithm=algorithm) for kind in kinds]

    check(generate, np.uint32([1, 2, 2**32 - 2, 2**32 - 1]), backend=backend)


def test_a_custom_calls_error_reaches_jax(make_plugin):
    def fail(inst, x):
        raise ValueError("out of luck")

    plugin = make_plugin(hloom_add_custom_calls=lambda calls: calls.add("fail", fail))
    function = hloom.jit(lambda x: jax.ffi.ffi_call("fail", x)(x), plugins=[plugin])
    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: out of luck"):
        function(jnp.ones(3)).block_until_ready()


@pytest.mark.parametrize("name", ["cholesky", "solve", "qr", "eigh"])
@pytest.mark.parametrize("batch", [(), (3, 7)])
def test_common_factorizations_need_no_python(name, batch, monkeypatch):
    monkeypatch.setattr("hloom_plugins.libraries.lapack._routine", None)
    check(ROUTINES[name], np.random.default_rng(0).normal(size=(*batch, 5, 5)).astype("float32"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("dims", [(3, 3), (70, 2), (40, 90)])
def test_singular_values_pass_over_matrices_that_are_not_finite(dtype, dims, monkeypatch):
    def svd(a):
        return rebuilt(*jnp.linalg.svd(a, full_matrices=False)), jnp.linalg.svd(a)[1]

    monkeypatch.setattr("hloom_plugins.libraries.lapack._routine", None)
    a = np.random.default_rng(0).normal(size=(4, *dims)).astype(dtype)
    a[1, -1, -1], a[2, 0, 0] = np.inf, np.nan
    with jax.enable_x64():
        (values, product), again = hloom.jit(svd)(a)
        assert np.isnan(values[1:3]).all()
        want = np.linalg.svd(a[::3], compute_uv=False)
        assert (
            evaluator.mismatch([values[::3], again[::3], product[::3]], [want, want, a[::3]])
            is None
        )
