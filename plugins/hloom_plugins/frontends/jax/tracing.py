"""Wrap a function so that JAX sees it as one call to hloom."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

import hloom
from hloom_plugins.frontends.jax import dispatch, primitive, ranks

_COMPILE_OPTIONS = "backend", "config", "flags", "plugins"
# Outside its own jit, the primitive could be evaluated op by op, without hloom.
_IGNORED_OPTIONS = ("inline",)

dispatch.register()


def jit(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Return a `jax.jit` function, which handles arguments and caching, that runs on hloom."""
    if not callable(function):
        raise hloom.HloomError(f"hloom.jit needs a function, not {type(function).__name__}")
    compile_options, axis_name = {k: options[k] for k in _COMPILE_OPTIONS}, options.get("axis_name")
    if axis_name is not None and not isinstance(axis_name, str):
        raise hloom.HloomError(f"hloom.jit: axis_name must be a string, not {axis_name!r}")
    target = primitive.Target(_name_of(function), compile_options, axis_name)
    ours = *_COMPILE_OPTIONS, *_IGNORED_OPTIONS, "axis_name"
    jax_options = {k: v for k, v in options.items() if k not in ours}

    @functools.wraps(function, updated=())
    def call_hloom(*args: Any, **kwargs: Any) -> Any:
        result_tree: Any = None

        def flat() -> Any:
            nonlocal result_tree
            results, result_tree = jax.tree.flatten(function(*args, **kwargs))
            return results

        flat.__name__ = target.name
        # Arguments are closed over like any other tracer, so static ones need no separate care.
        closed = jax.make_jaxpr(flat, axis_env=ranks.axis_env(axis_name))()
        jaxpr, operands = primitive.lift_inputs(closed, jax.tree.leaves((args, kwargs)))
        communicates = axis_name is not None or ranks.COMMUNICATION in jaxpr.effects
        bind = ranks.bind if communicates else primitive.bind
        return jax.tree.unflatten(result_tree, bind(jaxpr, operands, target))

    call_hloom.__name__ = target.name
    return jax.jit(call_hloom, **jax_options)


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
