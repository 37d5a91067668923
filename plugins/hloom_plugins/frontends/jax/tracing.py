"""Wrap a function so that JAX sees it as one call to hloom."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend import core

import hloom
from hloom_plugins.frontends.jax import dispatch, primitive

_COMPILE_OPTIONS = "backend", "config", "flags", "plugins"
# Outside its own jit, the primitive could be evaluated op by op, without hloom.
_IGNORED_OPTIONS = ("inline",)

dispatch.register()


def jit(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return a `jax.jit` function, which handles arguments and caching, that runs on hloom."""
    if not callable(function):
        raise hloom.HloomError(f"hloom.jit needs a function, not {type(function).__name__}")
    target = primitive.Target(_name_of(function), {k: options[k] for k in _COMPILE_OPTIONS})
    jax_options = {k: v for k, v in options.items() if k not in _COMPILE_OPTIONS + _IGNORED_OPTIONS}

    @functools.wraps(function, updated=())
    def call_hloom(*args: Any, **kwargs: Any) -> Any:
        result_tree: Any = None

        def flat() -> Any:
            nonlocal result_tree
            results, result_tree = jax.tree.flatten(function(*args, **kwargs))
            return results

        flat.__name__ = target.name
        # Arguments are closed over like any other tracer, so static ones need no separate care.
        jaxpr, operands = _lift_inputs(jax.make_jaxpr(flat)(), jax.tree.leaves((args, kwargs)))
        results = primitive.bind(jaxpr, operands, target)
        return jax.tree.unflatten(result_tree, results)

    call_hloom.__name__ = target.name
    return jax.jit(call_hloom, **jax_options)


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _lift_inputs(
    closed: core.ClosedJaxpr, arguments: list[Any]
) -> tuple[core.ClosedJaxpr, list[Any]]:
    """Make inputs of closed-over tracers and refs, arguments first. Arrays stay constants."""
    values = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))
    varying = jax.core.Tracer, jax.Ref
    constants = [v for v, x in values.items() if not isinstance(x, varying)]
    inputs = [v for v, x in values.items() if isinstance(x, varying)]
    positions = {id(x): i for i, x in enumerate(arguments)}
    inputs.sort(key=lambda v: positions.get(id(values[v]), len(arguments)))
    jaxpr = closed.jaxpr.replace(constvars=constants, invars=inputs)
    return core.ClosedJaxpr(jaxpr, [values[v] for v in constants]), [values[v] for v in inputs]
