"""`hloom.jit`: compile JAX functions, wherever `jax.jit` could stand."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import hloom


@hloom.hookimpl(trylast=True)
def hloom_jit(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    if not importlib.util.find_spec("jax"):
        raise hloom.HloomError("hloom.jit needs JAX; install hloom with its `jax` extra")
    from hloom_plugins.frontends.jax import tracing

    return tracing.jit(function, options)
