"""Time rival implementations fairly on a noisy machine."""

import time
from collections.abc import Callable, Mapping
from statistics import median

SETTLING_SECONDS = 0.05  # Longer than any side's idle threads keep spinning.


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(
    sides: Mapping[str, Callable[[], object]], rounds: int = 5, turn_seconds: float = 0.2
) -> dict[str, float]:
    """Return each side's seconds per call. A call must wait for its result.

    The sides take turns, so that a slow spell of the machine hits them all. The result is the
    median over the rounds of the median call in a turn.
    """
    turns = [[_turn(call, turn_seconds) for call in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(median, zip(*turns, strict=True)), strict=True))


def repeat(call: Callable[[], object], seconds: float) -> list[float]:
    """Call for about so long, and at least once. Return the time of each call."""
    end = time.perf_counter() + seconds
    times = [seconds_of(call)]
    while time.perf_counter() < end:
        times.append(seconds_of(call))
    return times


def _turn(call: Callable[[], object], seconds: float) -> float:
    time.sleep(SETTLING_SECONDS)
    call()  # Wakes this side's threads and refills the caches.
    return median(repeat(call, seconds))
