"""The JAX primitive that calls a jaxpr on hloom.

It is a call primitive, so JAX differentiates and batches the jaxpr inside and binds the primitive
again: derived programs reach hloom just as the original does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import jax
from jax.extend import core


@attrs.frozen(eq=False)
class Target:
    """What to call a program, and the options that `hloom.compile` gets for it."""

    name: str
    options: Mapping[str, Any]
    axis_name: Hashable = None
    """The name of the axis across the ranks, if there is one."""

    def __str__(self) -> str:
        return self.name


def as_function(jaxpr: core.ClosedJaxpr, name: str) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        return core.jaxpr_as_fun(jaxpr)(*args)

    function.__name__ = name
    return function


def lift_inputs(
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


if hasattr(core, "create_call_primitive"):
    hloom_p = core.create_call_primitive("hloom")

    def bind(jaxpr: core.ClosedJaxpr, operands: Sequence[Any], target: Target) -> Any:
        return hloom_p.bind(*operands, call_jaxpr=jaxpr, target=target)

else:
    # In older JAX, such as the last for Python 3.11, call primitives take a function, and share
    # their rules only through private tables.
    from jax._src.interpreters import ad, partial_eval
    from jax._src.state import discharge
    from jax.extend import linear_util

    hloom_p = core.CallPrimitive("hloom")
    hloom_p.def_impl(core.call_impl)
    ad.fancy_transposes[hloom_p] = functools.partial(ad.call_transpose_fancy, hloom_p)
    for rules in partial_eval.dce_rules, partial_eval.partial_eval_jaxpr_custom_rules:
        rules[hloom_p] = rules[core.primitives.call_p]
    discharge.register_discharge_rule(hloom_p)(
        functools.partial(discharge._call_primitive_discharge_rule, hloom_p)
    )

    def bind(jaxpr: core.ClosedJaxpr, operands: Sequence[Any], target: Target) -> Any:
        # Such a primitive makes operands of constants, unless a jit inside holds them.
        function = jax.jit(as_function(jaxpr, target.name))
        body = linear_util.wrap_init(function, debug_info=jaxpr.jaxpr.debug_info)
        return hloom_p.bind(*operands, subfuns=(body,), target=target)
