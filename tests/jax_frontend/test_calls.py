"""hloom.jit accepts and returns what jax.jit does."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hloom

X = np.arange(6, dtype=np.float32).reshape(2, 3)
KEY = jax.random.key(3)
Pair = collections.namedtuple("Pair", "first second")

CALLS = {
    "pytrees": (
        lambda t: {"sum": t["a"] + t["b"][0], "p": Pair(t["a"], None)},
        {"a": X, "b": [-X]},
    ),
    "no arguments": (lambda: jnp.arange(3) * 2,),
    "no results": (lambda x: None, X),
    "python scalars stay weak": (lambda a, b, c: (a + 1, b * 2, c, 7), 1, 2.5, True),
    "weak times narrow": (lambda x, s: x * s, np.int8([1, 2]), 3),
    "unused arguments": (lambda x, y, z: z - x, X, np.ones(5), 2 * X),
    "results that are arguments": (lambda x: (x, x), X),
    "empty arrays": (lambda x, y: (x + 1, x.sum() + y), np.zeros((0, 3), np.float32), X),
    "transposed result": (lambda x: x.T, X),
    "column-major argument": (lambda x: x.reshape(-1), np.asfortranarray(X)),
    "transposed loop state": (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y.T + 1, x), X[:, :2]),
    "booleans": (lambda p: ~p, X > 2),
    "bfloat16": (lambda x: x + x, X.astype(jnp.bfloat16)),
    "keys": (lambda key: (jax.random.split(key), jax.random.uniform(key, (3,))), KEY),
    "a closed-over key": (lambda: jax.random.bits(KEY, (2,)),),
    "many arguments": (sum, [np.float32(i) for i in range(150)]),
}


@pytest.mark.parametrize("case", CALLS)
def test_agrees_with_jax(case, jit, assert_same):
    function, *args = CALLS[case]
    assert_same(jit(function)(*args), jax.jit(function)(*args))


def test_64_bit_mode():
    with jax.enable_x64():
        assert hloom.jit(lambda x: x + 1)(2**40) == 2**40 + 1


def test_keyword_and_static_arguments(assert_same):
    def f(x, times, *, mode, offset=0):
        return jnp.tile(x, times) + offset if mode == "tile" else x - offset

    ours = hloom.jit(f, static_argnums=1, static_argnames="mode")
    assert_same(ours(X, 2, mode="tile", offset=X[0, 1]), jnp.tile(X, 2) + 1)
    assert_same(ours(X, (2, 1), mode="tile"), jnp.tile(X, (2, 1)))
    assert_same(ours(offset=X, x=2 * X, times=2, mode="other"), jnp.asarray(X))


def test_traces_once_for_each_signature():
    seen = []

    @hloom.jit
    def double(x):
        seen.append((x.shape, x.dtype.name))
        return x * 2

    for x in X, X + 1, X[0], np.int32(X), X:
        np.testing.assert_array_equal(double(x), x * 2)
    assert seen == [((2, 3), "float32"), ((3,), "float32"), ((2, 3), "int32")]
    double.clear_cache()
    double(X)
    assert len(seen) == 4


def test_decorates_methods_and_keeps_their_names():
    class Scaler:
        factor = 3

        @functools.partial(hloom.jit, static_argnums=0)
        def apply(self, x):
            """Scale."""
            return x * self.factor

    np.testing.assert_array_equal(Scaler().apply(X), X * 3)
    assert (Scaler.apply.__name__, Scaler.apply.__doc__) == ("apply", "Scale.")


def test_takes_options_before_the_function():
    @hloom.jit(static_argnames="n", backend="interpreter")
    def repeat(x, n):
        return jnp.tile(x, n)

    np.testing.assert_array_equal(repeat(X, 2), np.tile(X, 2))


def test_takes_partials_and_callable_objects():
    class Negate:
        def __call__(self, x):
            return -x

    np.testing.assert_array_equal(hloom.jit(Negate())(X), -X)
    np.testing.assert_array_equal(hloom.jit(functools.partial(jnp.multiply, X))(X), X * X)


def test_a_donated_argument_holds_the_result():
    function = hloom.jit(lambda x, y: (y.sum(), x[::-1] + y), donate_argnums=0)
    x = jnp.array(X) + 0
    address = x.unsafe_buffer_pointer()
    assert "copy(" not in function.lower(x, X).compile().as_text()
    _, result = function(x, X)
    assert (result.unsafe_buffer_pointer(), x.is_deleted()) == (address, True)
    np.testing.assert_array_equal(result, X[::-1] + X)


def test_updates_refs_passed_or_closed_over():
    total, count = jax.new_ref(jnp.ones((2, 3))), jax.new_ref(jnp.int32(0))

    @hloom.jit
    def accumulate(total, x):
        total[...] += x
        count[...] += 1

    accumulate(total, X)
    accumulate(total, X)
    np.testing.assert_array_equal(total[...], 2 * X + 1)
    assert count[...] == 2


def test_refuses_to_run_per_device():
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "i"), jax.P("i")
    sharded = jax.shard_map(hloom.jit(jnp.negative), mesh=mesh, in_specs=spec, out_specs=spec)
    with pytest.raises(hloom.HloomError, match="negative under shard_map or pmap"):
        jax.jit(sharded)(X)


@pytest.mark.parametrize(
    "effect",
    [
        lambda x: jax.debug.print("{}", x),
        lambda x: jax.debug.callback(print, x),
        lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    ],
)
def test_refuses_callbacks(effect):
    def noisy(x):
        return jax.lax.map(effect, x)

    with pytest.raises(hloom.HloomError, match=r"cannot compile noisy: \w+ at .*test_calls.py:\d+"):
        hloom.jit(noisy)(X)


def test_tracing_errors_name_the_function_and_argument():
    def branchy(flag):
        return 1 if flag else 0

    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"(?s)branchy.*argument flag"):
        hloom.jit(branchy)(True)
