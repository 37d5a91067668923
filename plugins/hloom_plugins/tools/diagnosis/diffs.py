"""What changed between two states of a module, instruction by instruction.

Instructions are paired by name, and their order does not count. That takes linear time, and is
quieter than a diff of the text.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from hloom import hlo

Line = tuple[str, str]
"""A mark and a text. The mark is "-", "+", " " for context, "~" for a gap, or "@" for a title."""


class Entry(NamedTuple):
    text: str
    literal: Any
    """A constant's values, which the text leaves out if they are many."""


class Listing(NamedTuple):
    """One computation, as it was at some time."""

    title: str
    lines: dict[str, Entry]
    """Each instruction by its name, operands first."""
    revision: int


Snapshot = dict[hlo.Computation, Listing]


def snapshot(module: hlo.Module, earlier: Snapshot | None = None) -> Snapshot:
    """List a module, entry first. What has not been edited since `earlier` is shared with it."""
    listings: Snapshot = {}
    for computation, title in titles(module).items():
        known = (earlier or {}).get(computation)
        if known and known.revision == computation.revision:
            lines = known.lines
        else:
            lines = {
                x.name: Entry("ROOT " * x.is_root + text_of(x), x.attrs.get("literal"))
                for x in computation.post_order()
            }
        listings[computation] = Listing(title, lines, computation.revision)
    return listings


def titles(module: hlo.Module) -> dict[hlo.Computation, str]:
    """Names for the computations, entry first. Many share their own, so each tells its caller."""
    callers = {
        callee: inst
        for computation in module.computations
        for inst in (computation.instructions if computation.callees else ())
        for callee in inst.called_computations
    }
    return {
        c: f"{c.name}, called by {callers[c].name}" if c in callers else c.name
        for c in reversed(module.computations)
    }


def text_of(inst: hlo.Instruction) -> str:
    """An instruction without its metadata."""
    text = str(inst)
    return text.removesuffix(f", metadata={{{inst.metadata.text}}}") if inst.metadata else text


def diff(before: Snapshot, after: Snapshot, context: int = 0) -> list[Line]:
    """Computations are paired by identity, or else by title, since passes often clone them."""
    gone = collections.defaultdict[str, collections.deque[Listing]](collections.deque)
    for computation, listing in before.items():
        if computation not in after:
            gone[listing.title].append(listing)
    lines: list[Line] = []
    for computation, new in after.items():
        old = before.get(computation) or (gone[new.title].popleft() if gone[new.title] else None)
        if old is None or old.lines is not new.lines:
            changes = list(_changes(old.lines if old else {}, new.lines))
            if shown := list(_near_changes(changes, context)):
                lines += [("@", new.title), *shown]
    for listing in (listing for listings in gone.values() for listing in listings):
        lines += [("@", listing.title), *_changes(listing.lines, {})]
    return lines


def _changes(old: dict[str, Entry], new: dict[str, Entry]) -> Iterator[Line]:
    """Follow the new order. A removed line stays behind the surviving one that it followed."""
    removed: dict[str | None, list[Line]] = {}
    survivor = None
    for name, (text, _) in old.items():
        if name in new:
            survivor = name
        else:
            removed.setdefault(survivor, []).append(("-", text))
    yield from removed.get(None, ())
    for name, (text, literal) in new.items():
        if name not in old:
            yield "+", text
        elif old[name].text != text:
            yield from (("-", old[name].text), ("+", text))
        elif not _is_same(old[name].literal, literal):
            yield from (("-", text), ("+", f"{text} // other values"))
        else:
            yield " ", text
        yield from removed.get(name, ())


def _is_same(old: Any, new: Any) -> bool:
    if old is hlo.ELIDED or new is hlo.ELIDED:
        return old is new
    if isinstance(old, tuple):
        return all(map(_is_same, old, new))
    return old is new or bool(old.tobytes() == new.tobytes())


def _near_changes(lines: list[Line], context: int) -> Iterator[Line]:
    last = None
    for i, line in enumerate(lines):
        if any(mark != " " for mark, _ in lines[max(i - context, 0) : i + context + 1]):
            if context and last not in (None, i - 1):
                yield "~", ""
            yield line
            last = i
