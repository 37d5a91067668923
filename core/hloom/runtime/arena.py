"""Give each temporary buffer an offset in one arena. Those never alive together may overlap."""

from __future__ import annotations

import collections
import heapq

from hloom.runtime.steps import Branch, Buffer, Loop, Step, blocks

ALIGNMENT = 64
_MOST_OVERLAPS = 2_000_000  # Beyond this, the tighter method would take seconds.

Lifetimes = dict[Buffer, list[int]]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lay_out(steps: list[Step]) -> int:
    """Set the offsets, and return the arena's size."""
    lifetimes: Lifetimes = {}
    _measure(steps, 0, lifetimes)
    lifetimes = {b: span for b, span in lifetimes.items() if b.kind == "temporary" and b.size}
    neighbours = _overlaps(lifetimes)
    if neighbours is None:
        _in_order_of_birth(lifetimes)
    else:
        _largest_first(neighbours)
    return max((b.offset + aligned(b.size) for b in lifetimes), default=0)


def _measure(steps: list[Step], time: int, lifetimes: Lifetimes) -> int:
    """Record each buffer's first and last step, and return the time after the last."""

    def touch(buffer: Buffer) -> None:
        lifetimes.setdefault(buffer, [time, time])[1] = time

    for step in steps:
        for swap in step.swaps if isinstance(step, Loop) else ():
            touch(swap.source)  # Its memory may hold the state from one round to the next.
            time += 1
        start = time
        if isinstance(step, Branch):
            touch(step.selector)
        for block in blocks(step):
            time = _measure(block, time + 1, lifetimes)
        for buffer in step.buffers():
            # What a loop finds there must last through all its rounds.
            needed = isinstance(step, Loop) and lifetimes.get(buffer, [start])[0] < start
            if needed or not blocks(step) or (isinstance(step, Loop) and buffer is step.predicate):
                touch(buffer)
        time += 1
    return time


def _overlaps(lifetimes: Lifetimes) -> dict[Buffer, list[Buffer]] | None:
    neighbours: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    count = 0
    for buffer, (birth, _) in lifetimes.items():
        alive = [other for other in alive if lifetimes[other][1] >= birth]
        if (count := count + len(alive)) > _MOST_OVERLAPS:
            return None
        neighbours[buffer] = list(alive)
        for other in alive:
            neighbours[other].append(buffer)
        alive.append(buffer)
    return neighbours


def _largest_first(neighbours: dict[Buffer, list[Buffer]]) -> None:
    placed: set[Buffer] = set()
    for buffer in sorted(neighbours, key=lambda b: -b.size):
        buffer.offset = 0
        for other in sorted(placed.intersection(neighbours[buffer]), key=lambda b: b.offset):
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = max(buffer.offset, other.offset + aligned(other.size))
        placed.add(buffer)


def _in_order_of_birth(lifetimes: Lifetimes) -> None:
    """Reuse only the room of a dead buffer of the same size."""
    dying: list[tuple[int, int, int]] = []
    vacant: dict[int, list[int]] = collections.defaultdict(list)
    end = 0
    for buffer, (birth, death) in lifetimes.items():
        while dying and dying[0][0] < birth:
            _, size, offset = heapq.heappop(dying)
            vacant[size].append(offset)
        size = aligned(buffer.size)
        buffer.offset = vacant[size].pop() if vacant[size] else end
        end = max(end, buffer.offset + size)
        heapq.heappush(dying, (death, size, buffer.offset))
