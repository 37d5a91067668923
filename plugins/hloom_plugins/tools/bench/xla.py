"""Run a module on XLA, for comparison only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hloom
from hloom import hlo


def compile_call(module: hlo.Module, arguments: Sequence[Any], backend: str) -> Callable[[], Any]:
    """Return a function that runs the module on these arguments, and waits for the result."""
    try:
        import jax
        from jax.extend import mlir
        from jaxlib import xla_client
    except ImportError:
        raise hloom.HloomError("--against xla needs JAX; install hloom's `jax` extra") from None

    try:
        device = jax.devices("gpu" if backend == "gpu" else "cpu")[0]
        parsed = xla_client.hlo.hlo_module_from_text(str(module))  # type: ignore[attr-defined]
        executable = device.client.compile_and_load(
            mlir.hlo_to_stablehlo(parsed.as_serialized_hlo_module_proto()),
            xla_client.DeviceList((device,)),
            xla_client.CompileOptions(),
        )
        with jax.enable_x64(True):
            buffers = jax.device_put(list(flat(arguments)), device)
        jax.block_until_ready(executable.execute(buffers))
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise hloom.HloomError(f"XLA cannot run {module.name}: {reason}") from None
    return lambda: [result.block_until_ready() for result in executable.execute(buffers)]


def flat(value: Any) -> tuple[Any, ...]:
    """The arrays of nested tuples, from left to right, as XLA takes and returns them."""
    if isinstance(value, tuple | list):
        return tuple(array for part in value for array in flat(part))
    return () if value is None else (np.asarray(value),)
