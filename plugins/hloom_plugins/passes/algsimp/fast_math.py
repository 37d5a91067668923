"""Rules that can change a floating-point result, and so wait for the flag `fast_math`."""

from typing import Any

import hloom
from hloom import hlo
from hloom.hlo import Instruction, match
from hloom_plugins.passes.algsimp.arithmetic import has_normal_reciprocal

rules = hloom.Rules()
x, y, c, first, second = match.variables("x y c first second")
real = x.where(lambda inst: inst.dtype.is_float)


@rules.add(match.op(("add", "subtract"), x, 0))
def add_any_zero(x: Instruction) -> Instruction:
    """Keeps a -0 that would have become 0."""
    return x


@rules.add(x * 0)
@rules.add(x - x)
def assume_finite(x: Instruction) -> Instruction:
    """Gives 0 where an infinity or a NaN would have given NaN."""
    return hlo.zeros_like(x)


@rules.add(match.log(match.exponential(real)))
def log_of_exponential(x: Instruction) -> Instruction:
    """Skips the exponential's overflow and underflow."""
    return x


@rules.add(real / match.splat(c))
def divide_by_constant(x: Instruction, c: Any) -> Instruction | None:
    """Rounds the reciprocal."""
    if not has_normal_reciprocal(c):
        return None
    return hlo.multiply(x, hlo.full_like(x, 1 / float(c)))


@rules.add(real / match.sqrt(y).used_once())
def divide_by_square_root(x: Instruction, y: Instruction) -> Instruction:
    """Rounds the reciprocal."""
    return hlo.multiply(x, hlo.rsqrt(y))


@rules.add((real + match.splat(first)).used_once() + match.splat(second))
def gather_addends(x: Instruction, first: Any, second: Any) -> Instruction:
    """Rounds in another place."""
    return hlo.add(x, hlo.full_like(x, float(first) + float(second)))


@rules.add((real * match.splat(first)).used_once() * match.splat(second))
def gather_factors(x: Instruction, first: Any, second: Any) -> Instruction:
    """Rounds, and may overflow, in another place."""
    return hlo.multiply(x, hlo.full_like(x, float(first) * float(second)))


@rules.add(match.convert(match.convert(real).where(lambda inst: inst.dtype.is_float)))
def skip_float_conversion(root: Instruction, x: Instruction) -> Instruction:
    """Keeps the precision and range that a narrower type would have lost."""
    return root.clone([x])
