"""Turn a jaxpr into an HLO module whose constants never pass through text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax._src.core import extend_axis_env_nd
from jax.extend import core, source_info_util
from jax.interpreters import mlir

import hloom
from hloom import hlo, runtime
from hloom_plugins.frontends.jax import ranks
from hloom_plugins.frontends.jax.primitive import Target, as_function, hloom_p

_PLACEHOLDER = "hloom_constant_"

# Stands for a closed-over array while JAX lowers and prints the program.
_placeholder_p = core.Primitive("hloom_constant")
_placeholder_p.def_abstract_eval(lambda *, number, aval: aval)
mlir.register_lowering(
    _placeholder_p,
    lambda ctx, *, number, aval: jax.ffi.ffi_lowering(f"{_PLACEHOLDER}{number}")(ctx),
    cacheable=False,
)


def _lower_on_axis(
    ctx: mlir.LoweringRuleContext, *operands: Any, jaxpr: Any, target: Target
) -> Any:
    """Have JAX lower collectives as it would in a `shard_map` over the ranks."""
    context, axes = ctx.module_context, ranks.axis_env(target.axis_name)
    if axes:
        ((name, size),) = axes
        mesh = jax.sharding.AbstractMesh((size,), (name,))
        context = context.replace(axis_context=mlir.SPMDAxisContext(mesh, frozenset([name])))
    with extend_axis_env_nd(axes):
        lower = mlir.lower_fun(as_function(jaxpr, target.name))
        return lower(ctx.replace(module_context=context), *operands)


# Stands for a call across the ranks inside the program that hloom compiles.
_on_axis_p = core.Primitive("hloom_on_axis")
_on_axis_p.multiple_results = True
_on_axis_p.def_abstract_eval(lambda *_, jaxpr, target: jaxpr.out_avals)
mlir.register_lowering(_on_axis_p, _lower_on_axis, cacheable=False)


def to_module(jaxpr: core.Jaxpr, name: str) -> tuple[hlo.Module, str, list[np.ndarray[Any, Any]]]:
    """Return the module, and what determines it: its text, and the arrays left out of that."""
    preparer = _Preparer(name)
    program = as_function(core.ClosedJaxpr(preparer.rewrite(jaxpr), ()), name)
    traced = jax.jit(program, keep_unused=True).trace(*(v.aval for v in jaxpr.invars))
    text = traced.lower(lowering_platforms=("cpu",)).as_text("hlo", debug_info=True)
    module = hloom.parse(text)
    for inst in module.post_order():
        # JAX's buffers are row-major, and the other layouts in its HLO are accidents of printing.
        inst.shape = inst.shape.with_default_layout()
        if inst.opcode == "custom-call":
            target = inst.attr("custom_call_target")
            if target.startswith(_PLACEHOLDER):
                number = int(target.removeprefix(_PLACEHOLDER))
                inst.replace_with(hlo.constant(preparer.arrays[number]))
    if hlo.collectives_in(module):
        module.attrs["num_partitions"] = str(runtime.job().size)
    module.entry_layout = module.entry.signature
    return module, text, preparer.arrays


class _Preparer:
    """Rewrites jaxprs: placeholders for constants, and plain calls for nested calls to hloom."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.arrays: list[np.ndarray[Any, Any]] = []
        self._numbers: dict[tuple[int, Any], int] = {}
        # A jaxpr with many callers stays one object, which JAX then lowers once.
        self._rewritten: dict[int, Any] = {}

    def rewrite(self, value: Any) -> Any:
        """Rewrite a jaxpr, or an equation's parameter that may hold some."""
        if isinstance(value, tuple):
            parts = [self.rewrite(part) for part in value]
            if all(new is old for new, old in zip(parts, value, strict=True)):
                return value
            return getattr(value, "_make", tuple)(parts)
        if not isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            return value
        if id(value) not in self._rewritten:
            self._rewritten[id(value)] = (
                core.ClosedJaxpr(self._jaxpr(value.jaxpr, value.consts), ())
                if isinstance(value, core.ClosedJaxpr)
                else self._jaxpr(value, ())
            )
        return self._rewritten[id(value)]

    def _jaxpr(self, jaxpr: core.Jaxpr, constants: Sequence[Any]) -> core.Jaxpr:
        placeholders = map(self._placeholder, jaxpr.constvars, constants)
        return jaxpr.replace(
            constvars=jaxpr.constvars[len(constants) :],
            eqns=[*placeholders, *map(self._equation, jaxpr.eqns)],
            effects=jaxpr.effects - {ranks.COMMUNICATION},
        )

    def _equation(self, eqn: core.JaxprEqn) -> core.JaxprEqn:
        params = {name: self.rewrite(value) for name, value in eqn.params.items()}
        eqn = eqn.replace(effects=eqn.effects - {ranks.COMMUNICATION})
        if eqn.primitive is ranks.across_ranks_p:
            return eqn.replace(primitive=_on_axis_p, params=params)
        if eqn.primitive is hloom_p:
            del params["target"]
            return eqn.replace(primitive=core.primitives.call_p, params=params)
        # In a job of several ranks, even one device's collectives would be taken to join them.
        if eqn.primitive.name == "shard_map" and params["mesh"].size * runtime.job().size > 1:
            raise hloom.UnsupportedError(
                f"hloom.jit cannot compile {self.name}: it uses shard_map or pmap, which are for "
                "JAX's devices; to span ranks, give hloom.jit an axis_name"
            )
        has_effects = not all(map(ranks.is_axis_effect, eqn.effects))
        if "callback" in params or (has_effects and not any(core.jaxprs_in_params(params))):
            raise hloom.UnsupportedError(
                f"hloom.jit cannot compile {self.name}: {eqn.primitive} at "
                f"{source_info_util.summarize(eqn.source_info)} needs JAX's own runtime; "
                "move it out of the function"
            )
        return eqn.replace(params=params)

    def _placeholder(self, variable: Any, constant: Any) -> core.JaxprEqn:
        key = id(constant), variable.aval
        if key not in self._numbers:
            self._numbers[key] = len(self.arrays)
            self.arrays.append(_snapshot(constant, variable.aval.dtype))
        params = {"number": self._numbers[key], "aval": variable.aval}
        return core.new_jaxpr_eqn([], [variable], _placeholder_p, params, core.no_effects)


def _snapshot(constant: Any, dtype: Any) -> np.ndarray[Any, Any]:
    """Copy a value as it is now, in the form that JAX gives it in memory."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        array = np.array(jax.random.key_data(constant), order="C")
    elif dtype == jax.dtypes.float0:
        array = np.zeros(constant.shape, bool)
    else:
        array = np.array(constant, dtype, order="C")
    array.flags.writeable = False
    return array
