"""Which temporaries are alive at each step of a buffer plan."""

from __future__ import annotations

from typing import NamedTuple

from hloom import runtime


class Timeline(NamedTuple):
    steps: list[runtime.Step]
    """Kernels and copies, in the order of the program. A loop's come once."""
    lifetimes: dict[runtime.Buffer, tuple[int, int]]
    """The first and the last of the steps during which each temporary holds something."""


def timeline(plan: runtime.Plan) -> Timeline:
    steps: list[runtime.Step] = []
    lifetimes: dict[runtime.Buffer, tuple[int, int]] = {}

    def touch(buffer: runtime.Buffer) -> None:
        if buffer.kind == "temporary" and buffer.size and steps:
            now = len(steps) - 1
            lifetimes[buffer] = lifetimes.get(buffer, (now,))[0], now

    def follow(block: list[runtime.Step]) -> None:
        for step in block:
            start = len(steps)
            if isinstance(step, runtime.Loop):
                follow(step.condition + step.body)
                for buffer in step.buffers():  # What a loop finds there lasts through all rounds.
                    if lifetimes.get(buffer, (start,))[0] < start:
                        touch(buffer)
            elif isinstance(step, runtime.Branch):
                touch(step.selector)
                for branch in step.branches:
                    follow(branch)
            else:
                steps.append(step)
                for buffer in step.buffers():
                    touch(buffer)

    follow(plan.steps)
    return Timeline(steps, lifetimes)
