import functools

import jax
import numpy as np
import pytest

import hloom


@pytest.fixture(params=["cpu", "interpreter"])
def jit(request):
    """`hloom.jit`, once through native code and once through a Python callback."""
    return functools.partial(hloom.jit, backend=request.param)


@pytest.fixture
def assert_same():
    """Check that two pytrees hold jax.Arrays of the same types and values."""

    def check(got, want):
        assert jax.tree.structure(got) == jax.tree.structure(want)
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
            assert isinstance(a, jax.Array)
            assert jax.typeof(a) == jax.typeof(b)
            if jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
                a, b = jax.random.key_data(a), jax.random.key_data(b)
            np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=1e-5, atol=1e-6)

    return check
