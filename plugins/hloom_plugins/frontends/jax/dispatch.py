"""Lower hloom's primitive: compile its jaxpr, and leave XLA one call that runs the result."""

from __future__ import annotations

import atexit
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax._src.core import abstract_token
from jax.extend import core
from jax.interpreters import mlir

import hloom
from hloom import hlo
from hloom_plugins.frontends.jax import ffi, primitive, ranks, translation


def register() -> None:
    mlir.register_lowering(primitive.hloom_p, _lower, cacheable=False)
    mlir.register_lowering(ranks.across_ranks_p, _lower_across_ranks, cacheable=False)


def _lower_across_ranks(
    ctx: mlir.LoweringRuleContext, *operands: Any, jaxpr: core.ClosedJaxpr, target: primitive.Target
) -> Any:
    call = jax.make_jaxpr(lambda *xs: ranks.bind(jaxpr, xs, target))(*ctx.avals_in).jaxpr
    token = ctx.tokens_in.get(ranks.COMMUNICATION)
    *results, token = _lower(ctx, *operands, call_jaxpr=call, target=target, token=token)
    ctx.set_tokens_out(ctx.tokens_in.update_tokens(mlir.TokenSet({ranks.COMMUNICATION: token})))
    # Calls return before they end. Registered last, this runs before the rank takes its leave.
    atexit.unregister(jax.effects_barrier)
    atexit.register(jax.effects_barrier)
    return results


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    call_jaxpr: core.Jaxpr,
    target: primitive.Target,
    token: Any = None,
    **_: Any,
) -> Any:
    """With a token, the call waits for it, and a new one follows the results."""
    if getattr(ctx.module_context.axis_context, "manual_axes", None):
        raise hloom.UnsupportedError(
            f"hloom.jit cannot compile {target.name} under shard_map or pmap: it runs on one device"
        )
    module, text, constants = translation.to_module(call_jaxpr, target.name)
    if not ctx.avals_out and token is None:
        return []
    hlo.set_donations(module, _donations(ctx, operands))
    executable = hloom.compile(module, **target.options)
    if not _can_run_in_place(executable, ctx.module_context.platforms):
        return _call_through_python(ctx, operands, executable, token)

    program = ffi.Program(executable, executable.key or _digest(text, constants))
    # XLA holds host callbacks for as long as its executable exists or runs. A keepalive is held
    # only by Python caches, which JAX's C++ dispatch and calls in flight can outlive.
    ctx.module_context.add_host_callback(program)
    aliases = {operand: result for result, operand in executable.donations.items()}
    if token is not None:
        last, operands = abstract_token, (*operands, token)
        ctx = ctx.replace(avals_in=[*ctx.avals_in, last], avals_out=[*ctx.avals_out, last])
    lower = jax.ffi.ffi_lowering(
        ffi.TARGET, operand_output_aliases=aliases, has_side_effect=token is not None
    )
    return lower(ctx, *operands, key=np.uint64(program.key))


def _donations(ctx: mlir.LoweringRuleContext, operands: Sequence[Any]) -> dict[int, int]:
    """Pair results with operands as JAX paired them in the enclosing function.

    That is only a guess at what saves a copy: XLA copies an operand that it may not give away.
    """
    pairs = {}
    for number, operand in enumerate(operands):
        if isinstance(operand, mlir.ir.BlockArgument):
            function = operand.owner.owner.attributes
            notes = function["arg_attrs"][operand.arg_number] if "arg_attrs" in function else {}
            if "tf.aliasing_output" in notes:
                result = notes["tf.aliasing_output"].value - len(ctx.tokens_in)  # Those come first.
                given, taken = ctx.avals_in[number], ctx.avals_out[result : result + 1]
                if [(x.shape, x.dtype) for x in taken] == [(given.shape, given.dtype)]:
                    pairs[result] = number
    return pairs


def _digest(text: str, constants: Sequence[np.ndarray[Any, Any]]) -> bytes:
    digest = hashlib.sha256(text.encode())
    for constant in constants:
        digest.update(constant.reshape(-1).view(np.uint8).data)
    return digest.digest()


def _can_run_in_place(executable: hloom.Executable, platforms: Sequence[str]) -> bool:
    """Whether native code can work on JAX's buffers. XLA packs types of under a byte."""
    shapes = (*executable.signature.parameters, executable.signature.result)
    return (
        executable.native is not None
        and tuple(platforms) == (executable.native.platform,)
        and all(leaf.dtype.bits >= 8 for shape in shapes for _, leaf in shape.leaves())
    )


def _call_through_python(
    ctx: mlir.LoweringRuleContext, operands: Sequence[Any], executable: hloom.Executable, token: Any
) -> Any:
    def run(*arguments: Any) -> Any:
        return jax.tree.leaves(executable(*arguments))

    # The module's shapes, unlike JAX's, spell out PRNG keys as the integers that they hold.
    shapes = [leaf for _, leaf in executable.signature.result.leaves()]
    avals = [jax.core.ShapedArray(shape.dims, shape.dtype.numpy) for shape in shapes]
    results, following, _ = mlir.emit_python_callback(
        ctx, run, token, operands, ctx.avals_in, avals, has_side_effect=token is not None
    )
    return results if token is None else [*results, following]
