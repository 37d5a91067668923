"""hloom.jit is right under JAX's transformations, and hloom compiles the programs they derive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hloom

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
W = np.linspace(0, 1, 3 * 400, dtype=np.float32).reshape(3, 400) / 9


def loss(x):
    return jnp.mean(jnp.tanh(x @ W) ** 2)


@jax.custom_vjp
def tripled_gradient(x):
    return x


tripled_gradient.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))


def recurrence(x):
    return lax.scan(lambda h, row: (jnp.tanh(h * row + 1), None), x[0], x)[0].sum()


def closing_over(jit):
    return lambda x: jit(lambda y: loss(x * y))(X + 1)


def sqrt_of_a_constant_result(jit):
    # A tangent known to be zero must stay symbolic, or it meets an infinite slope.
    def f(x):
        y, zero = jit(lambda x: (x * 2, jnp.zeros(())))(x)
        return y + jnp.sqrt(zero)

    return jax.jvp(f, (X,), (X,))


USES = {
    "grad": lambda jit: jax.value_and_grad(jit(loss))(X),
    "grad inside": lambda jit: jit(jax.grad(loss))(X),
    "third derivative": lambda jit: jax.grad(jax.grad(jax.grad(jit(jnp.tanh))))(0.3),
    "hessian": lambda jit: jax.hessian(jit(loss))(X),
    "jvp": lambda jit: jax.jvp(jit(loss), (X,), (X + 1,)),
    "symbolic zeros": sqrt_of_a_constant_result,
    "transpose": lambda jit: jax.linear_transpose(jit(lambda x: x @ W), X)(X @ W),
    "integers under grad": lambda jit: jax.grad(
        jit(lambda x, n: (loss(x * n), n + 1)), has_aux=True
    )(X, 2),
    "custom_vjp": lambda jit: jax.grad(jit(lambda x: loss(tripled_gradient(x))))(X),
    "checkpoint": lambda jit: jax.grad(jax.checkpoint(jit(loss)))(X),
    "grad of an inner scan": lambda jit: jax.grad(jit(recurrence))(X),
    "vmap": lambda jit: jax.vmap(jit(lambda a, b: a * b.sum()), (1, None), 1)(X, W),
    "unbatched result": lambda jit: jax.vmap(jit(lambda a, b: (a, -b)), (0, None), (0, None))(X, X),
    "named axis": lambda jit: jax.vmap(jit(lambda x: x - lax.pmean(x, "i")), axis_name="i")(X),
    "vmap of grad": lambda jit: jax.vmap(jax.grad(jit(loss)))(X),
    "outer jit": lambda jit: jax.jit(lambda x: jit(loss)(x.T.T + 1) * 2)(X),
    "outer scan": lambda jit: lax.scan(jit(lambda h, x: (h + loss(x), h * x)), 1.0, X),
    "grad of an outer scan": lambda jit: jax.grad(lambda x: lax.map(jit(loss), x).sum())(X),
    "closed-over tracer in grad": lambda jit: jax.grad(closing_over(jit))(X),
    "closed-over tracer in vmap": lambda jit: jax.vmap(closing_over(jit))(X),
    "closed-over tracer in jit": lambda jit: jax.jit(closing_over(jit))(X),
    "nested": lambda jit: jax.grad(jit(lambda x: jit(loss)(x) * jit(loss)(-2 * x)))(X),
}


@pytest.mark.parametrize("use", USES)
def test_agrees_with_jax(use, jit, assert_same):
    assert_same(USES[use](jit), USES[use](jax.jit))


@pytest.mark.parametrize(
    "transform",
    [lambda f: f, jax.grad, jax.vmap, jax.jacfwd, jax.hessian],
    ids=lambda t: t.__name__,
)
def test_leaves_no_arithmetic_to_xla(transform):
    def left_to_xla(jit):
        return jax.jit(transform(jit(loss))).lower(X).as_text()

    assert "stablehlo.dot_general" in left_to_xla(jax.jit)
    ours = left_to_xla(hloom.jit)
    assert "@hloom(" in ours
    assert "stablehlo.dot_general" not in ours
    assert "stablehlo.tanh" not in ours


def test_nested_calls_become_one_program():
    inner = hloom.jit(jnp.tanh)
    outer = hloom.jit(lambda x: lax.map(inner, inner(x)))
    assert outer.lower(X).as_text().count("stablehlo.custom_call") == 1
