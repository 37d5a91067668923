"""Ways to shrink the entry in which every instruction that stays keeps its value."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence

from hloom import hlo
from hloom_plugins.tools.diagnosis.cases import Case, is_fixed
from hloom_plugins.tools.reduce.search import Proposal


def drop_instructions(case: Case) -> list[Proposal]:
    """Leave out each half, then each quarter, and so on. Constants go only with their users."""
    order = _order(case)
    working = [x for x in order if x.opcode != "parameter" and not is_fixed(x)]
    return [
        functools.partial(_without, case, chunk, exposes=exposes)
        for chunk in (*_chunks(working), ())
        for exposes in (True, False)
    ]


def drop_results(case: Case) -> list[Proposal]:
    results, order = _results(case), _order(case)

    def without(chunk: Sequence[hlo.Instruction]) -> Case:
        dropped = set(chunk)
        return case.part(order, [x for x in results if x not in dropped])

    return [functools.partial(without, chunk) for chunk in _chunks(results)]


def free_constants(case: Case) -> list[Proposal]:
    """Make parameters of constants, whose values then stay out of the text."""
    large = [x for x in _order(case) if is_fixed(x) and x.shape.size > 1]
    chunks = (large, *_chunks(large))
    return [functools.partial(_without, case, chunk, exposes=False) for chunk in chunks]


def _order(case: Case) -> list[hlo.Instruction]:
    """The entry's instructions, depth first, so that neighbours in the list read one another."""
    return hlo.post_order(_results(case), lambda x: x.operands)


def _results(case: Case) -> list[hlo.Instruction]:
    """What the entry returns, and what nothing reads: that too may be what a pass trips over."""
    entry = case.module.entry
    returned = entry.root.operands if entry.root.opcode == "tuple" else [entry.root]
    unread = (x for x in entry.instructions if not (x.users or x.is_root or not x.operands))
    return list(dict.fromkeys([*returned, *unread])) or [entry.root]


def _without(case: Case, chunk: Collection[hlo.Instruction], *, exposes: bool) -> Case:
    """What the chunk read is returned if it `exposes` that, and otherwise dies with it."""
    dropped = set(chunk)
    results = _results(case)
    if exposes:
        results += (x for inst in chunk for x in inst.operands if x.operands and not is_fixed(x))
    results = [x for x in dict.fromkeys(results) if x not in dropped]
    return case.part([x for x in _order(case) if x not in dropped], results)


def _chunks(items: Sequence[hlo.Instruction]) -> Iterator[Sequence[hlo.Instruction]]:
    """Later ones first, since a wrong value shows soonest where it is made."""
    size = len(items)
    while size > 1:
        size = (size + 1) // 2
        yield from (items[max(end - size, 0) : end] for end in range(len(items), 0, -size))
