"""The algebraic simplifier: families of rules that leave a program in one canonical form."""

import functools

import hloom
from hloom import hlo
from hloom_plugins.passes.algsimp import (
    arithmetic,
    contractions,
    control,
    elementwise,
    empty,
    fast_math,
    layouts,
    no_ops,
    reshaping,
    slicing,
)

# These leave each instruction's operands in the layouts that it had been given.
_ANY_MODE = hloom.Rules(empty.rules, no_ops.rules, arithmetic.rules)
_LAYOUT_SENSITIVE = hloom.Rules(_ANY_MODE, layouts.rules)
_PLAIN = hloom.Rules(
    _ANY_MODE,
    reshaping.rules,
    elementwise.rules,
    slicing.rules,
    contractions.rules,
    control.rules,
)


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "fast_math",
        default=False,
        help="Let algsimp regroup float arithmetic and disregard NaN, infinity and signed zero.",
    )
    flags.add(
        "algsimp_disable_rules",
        default=(),
        choices=sorted(set(hloom.Rules(_PLAIN, layouts.rules, fast_math.rules).names)),
        help="Rules that algsimp must not apply.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("algsimp", simplify)


def simplify(module: hlo.Module, flags: hloom.Flags, *, layout_sensitive: bool = False) -> None:
    """Replace instructions with simpler ones that compute the same."""
    rules = _chosen(layout_sensitive, flags.fast_math, flags.algsimp_disable_rules)
    rules.apply(module, layout_sensitive=layout_sensitive)


@functools.lru_cache(maxsize=16)  # A set of rules builds up its index as it is used.
def _chosen(layout_sensitive: bool, fast: bool, disabled: tuple[str, ...]) -> hloom.Rules:
    exact = _LAYOUT_SENSITIVE if layout_sensitive else _PLAIN
    return (hloom.Rules(exact, fast_math.rules) if fast else exact).without(disabled)
