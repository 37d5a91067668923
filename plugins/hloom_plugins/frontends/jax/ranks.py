"""The JAX primitive that calls a jaxpr with a named axis across the ranks of a job.

JAX knows the axis only while it traces the function, so each transformation here traces again with
the axis bound. An ordered effect keeps JAX and XLA from reordering, merging or dropping the calls.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import jax
from jax._src import effects
from jax._src.core import NamedAxisEffect
from jax.extend import core
from jax.interpreters import ad, batching

import hloom
from hloom import runtime
from hloom_plugins.frontends.jax.primitive import Target, as_function, lift_inputs


class _Communication(core.Effect):  # type: ignore[misc]
    def __str__(self) -> str:
        return "hloom_collectives"


COMMUNICATION = _Communication()
for _allowed in (
    effects.ordered_effects,
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
):
    _allowed.add_type(_Communication)

across_ranks_p = core.Primitive("hloom_across_ranks")
across_ranks_p.multiple_results = True


def axis_env(axis_name: Hashable) -> list[tuple[Hashable, int]]:
    return [] if axis_name is None else [(axis_name, runtime.job().size)]


def is_axis_effect(effect: object) -> bool:
    return isinstance(effect, NamedAxisEffect)


def bind(jaxpr: core.ClosedJaxpr, operands: Sequence[Any], target: Target) -> Any:
    if any(isinstance(aval, jax.ref.AbstractRef) for aval in jaxpr.in_avals):
        raise hloom.UnsupportedError(
            f"hloom.jit cannot compile {target.name}: a function with an axis_name takes no refs"
        )
    return across_ranks_p.bind(*operands, jaxpr=jaxpr, target=target)


def _call(function: Callable[[], Any], target: Target, suffix: str) -> Any:
    """Call a function of the tracers that it closes over. Its result may be any pytree."""
    trace = jax.make_jaxpr(function, axis_env=axis_env(target.axis_name), return_shape=True)
    closed, shapes = trace()
    results = bind(*lift_inputs(closed, []), attrs.evolve(target, name=f"{target.name}_{suffix}"))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _compile_and_run(*operands: Any, jaxpr: core.ClosedJaxpr, target: Target) -> Any:
    with jax.disable_jit(False):
        return jax.jit(lambda *xs: bind(jaxpr, xs, target))(*operands)


def _abstract_eval(*_: Any, jaxpr: core.ClosedJaxpr, target: Target) -> Any:
    axes = {each for each in jaxpr.effects if is_axis_effect(each)}  # A `vmap` may name others.
    return jaxpr.out_avals, {COMMUNICATION, *axes} - {NamedAxisEffect(target.axis_name)}


def _jvp(primals: Any, tangents: Any, *, jaxpr: core.ClosedJaxpr, target: Target) -> Any:
    """Two calls, so that the second is linear in the tangents and can be transposed."""
    varies = [not isinstance(tangent, ad.Zero) for tangent in tangents]

    def linearize() -> Any:
        function = _of_some(jaxpr, target, primals, varies)
        return jax.linearize(function, *itertools.compress(primals, varies))

    def derivatives() -> Any:
        values = linear(*itertools.compress(tangents, varies))
        return [None if x.dtype == jax.dtypes.float0 else x for x in values]

    results, linear = _call(linearize, target, "forward")
    pairs = zip(_call(derivatives, target, "linear"), jaxpr.out_avals, strict=True)
    return results, [ad.Zero(aval.to_tangent_aval()) if x is None else x for x, aval in pairs]


def _transpose(cotangents: Any, *operands: Any, jaxpr: core.ClosedJaxpr, target: Target) -> Any:
    is_linear = list(map(ad.is_undefined_primal, operands))

    def transposed() -> Any:
        avals = (x.aval for x in itertools.compress(operands, is_linear))
        function = jax.linear_transpose(_of_some(jaxpr, target, operands, is_linear), *avals)
        return function(list(map(ad.instantiate_zeros, cotangents)))

    results = iter(_call(transposed, target, "transposed"))
    return [next(results) if linear else None for linear in is_linear]


def _batch(axis: Any, operands: Any, axes: Any, *, jaxpr: core.ClosedJaxpr, target: Target) -> Any:
    name = None if axis.name == target.axis_name else axis.name
    if all(each is None for each in axes) and NamedAxisEffect(name) not in jaxpr.effects:
        return bind(jaxpr, operands, target), [None] * len(jaxpr.out_avals)
    mapped = jax.vmap(as_function(jaxpr, target.name), tuple(axes), 0, name, axis.size)
    results = _call(lambda: mapped(*operands), target, "batched")
    return results, [0] * len(results)


def _of_some(
    jaxpr: core.ClosedJaxpr, target: Target, operands: Sequence[Any], is_free: Sequence[bool]
) -> Callable[..., Any]:
    def function(*free: Any) -> Any:
        given = iter(free)
        pairs = zip(operands, is_free, strict=True)
        return as_function(jaxpr, target.name)(*(next(given) if f else x for x, f in pairs))

    return function


across_ranks_p.def_impl(_compile_and_run)
across_ranks_p.def_effectful_abstract_eval(_abstract_eval)
ad.primitive_jvps[across_ranks_p] = _jvp
ad.primitive_transposes[across_ranks_p] = _transpose
batching.fancy_primitive_batchers[across_ranks_p] = _batch
