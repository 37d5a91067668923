"""Apply the ways of shrinking until none keeps the failure."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence

from hloom import hlo
from hloom_plugins.tools.diagnosis.cases import Case, is_fixed

Proposal = Callable[[], Case]
Way = Callable[[Case], Sequence[Proposal]]
"""Lists smaller cases, boldest first. Making one may fail, and it need not be valid."""


def shrink(case: Case, ways: Sequence[Way], fails: Callable[[Case], bool]) -> Iterator[Case]:
    """Yield ever smaller cases that still fail."""
    tried: set[bytes] = set()
    size, idle = _size(case), 0
    while idle < len(ways):
        for way in ways:
            proposals, position, is_useful = way(case), 0, False
            while position < len(proposals):
                candidate = _made(proposals[position], size, tried)
                if candidate and fails(candidate):
                    case, size, is_useful = candidate, _size(candidate), True
                    yield case
                    # What was refused just now would be refused again, unless much has changed.
                    before, proposals = len(proposals), way(case)
                    position = max(0, position - max(before - len(proposals), 0))
                else:
                    position += 1
            idle = 0 if is_useful else idle + 1
            if idle == len(ways):
                return


def _made(proposal: Proposal, size: tuple[int, ...], tried: set[bytes]) -> Case | None:
    with contextlib.suppress(Exception):  # A proposal is only a guess.
        case = proposal()
        hlo.verify(case.module)
        if _size(case) < size and (digest := _digest(case)) not in tried:
            tried.add(digest)
            return case
    return None


def _size(case: Case) -> tuple[int, ...]:
    """It falls with each step, so the search ends."""
    everything = list(case.module.post_order())
    return (
        sum(1 + len(x.shape.elements) for x in everything if x.opcode == "while"),
        sum(x.opcode not in ("parameter", "tuple") and not is_fixed(x) for x in everything),
        len(everything),
        sum(x.shape.size for x in everything if x.opcode == "constant"),
        sum(x.shape.size for x in everything),
        len(hlo.module_text(case.module, elide_constants=True)),
    )


def _digest(case: Case) -> bytes:
    return hashlib.sha256(hlo.module_text(case.module, elide_constants=True).encode()).digest()
