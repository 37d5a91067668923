"""Find the amount of fuel at which a pass goes wrong."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from typing import NamedTuple

_FEW = 16


class Spell(NamedTuple):
    """A stretch of fuel over which the module is wrong."""

    start: int
    end: int | None
    """Where it is right again, if that was seen."""


def wrong_spells(is_wrong: Callable[[int], bool], right: int, wrong: int) -> Iterator[Spell]:
    """Yield spells in order, given two amounts whose outcome is known. The last has no end.

    A few amounts are all tried. Among many, halving may pass over a spell that ends.
    """
    while True:
        amounts = range(right + 1, wrong)
        if len(amounts) <= _FEW:
            start = next(filter(is_wrong, amounts), wrong)
        else:
            start = amounts.start + bisect.bisect_left(amounts, True, key=is_wrong)
        end = next((fuel for fuel in _onwards(start, wrong) if not is_wrong(fuel)), None)
        yield Spell(start, end)
        if end is None:
            return
        right = end


def _onwards(start: int, limit: int) -> Iterator[int]:
    """Each of the next few amounts, and then ever sparser ones."""
    step = 1
    while start + step < limit:
        yield start + step
        step = step + 1 if step < 4 else step * 2
