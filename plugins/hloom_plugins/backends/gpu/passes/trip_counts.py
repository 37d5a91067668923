"""Count a loop's rounds while compiling, so that the host need not ask the GPU after each."""

from __future__ import annotations

import itertools
import json
import re

from hloom import hlo
from hloom.hlo import Instruction, match

_MOST_ROUNDS, _MOST_OPS = 8, 1000
_KNOWN = re.compile(r'"known_trip_count":\s*\{"n":\s*"?(\d{1,18})"?\}')


def annotate_trip_counts(module: hlo.Module) -> None:
    """Record, as XLA does, how often each loop with a plain counter runs."""
    for computation in module.executed_computations:
        for inst in computation.post_order():
            if inst.opcode == "while" and (count := _count(inst)) is not None:
                config = {"known_trip_count": {"n": str(count)}}
                inst.set_attrs(backend_config=json.dumps(config, separators=(",", ":")))


def unroll_loops(module: hlo.Module) -> None:
    """Spell out short loops with a plain counter, so that their rounds fuse."""
    for computation in module.executed_computations:
        for loop in [x for x in computation.post_order() if x.opcode == "while"]:
            count, body = _count(loop), loop.attr("body")
            is_short = (
                count is not None and count <= _MOST_ROUNDS and count * len(body) <= _MOST_OPS
            )
            if count is not None and is_short and not body.has_side_effects:
                calls = list(itertools.accumulate([body] * count, _call, initial=loop.operands[0]))
                loop.replace_with(calls[-1])
                for call in calls[1:]:
                    hlo.inline(call)


def _call(state: Instruction, body: hlo.Computation) -> Instruction:
    return hlo.call(body, state)


def known_trip_count(loop: Instruction) -> int | None:
    found = _KNOWN.search(str(loop.attrs.get("backend_config", "")))
    return int(found[1]) if found else None


def _count(loop: Instruction) -> int | None:
    """Recognize `for (i = start; i < stop; i += step)`."""
    (initial,), condition, body = loop.operands, loop.attr("condition"), loop.attr("body")
    test = condition.root
    if test.opcode != "compare" or test.attr("direction") != "LT" or condition.has_side_effects:
        return None
    index = _state_index(test.operands[0])
    if index is None or initial.opcode != "tuple" or body.root.opcode != "tuple":
        return None
    following = body.root.operands[index]
    if following.opcode != "add" or _state_index(following.operands[0]) != index:
        return None
    numbers = [match.splat_value(x) for x in (initial.operands[index], test.operands[1])]
    numbers.append(match.splat_value(following.operands[1]))
    if not following.dtype.is_integer or any(number is None for number in numbers):
        return None
    start, stop, step = map(int, numbers)
    may_wrap = stop + step > 1 << following.dtype.bits - following.dtype.is_signed
    return None if step <= 0 or may_wrap else max(-((start - stop) // step), 0)


def _state_index(x: Instruction) -> int | None:
    is_state = x.opcode == "get-tuple-element" and x.operands[0].opcode == "parameter"
    return x.attr("index") if is_state else None
