"""Lay a profile out as text."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import runtime
from hloom_plugins.tools.bench import work

_MOST_NAMES = 4
_HEADER = "ms", "share", "runs", "GFLOP/s", "GB/s", "kernel", "result", "source ops"
_NUMBERS = 5  # So many columns are aligned to the right.


def kernel_table(timings: Sequence[runtime.Timing], calls: int, top: int) -> str:
    """The `top` slowest steps, with their figures for one of the `calls` that were timed."""
    timings = sorted(timings, key=lambda timing: -timing.seconds)
    total = sum(timing.seconds for timing in timings)
    shown, rest = (timings[:top], timings[top:]) if top else (timings, [])

    def time_cells(seconds: float) -> list[str]:
        return [f"{seconds / calls * 1e3:.4f}", f"{seconds / total:.1%}" if total else ""]

    rows = [list(_HEADER)]
    for step, runs, seconds in shown:
        amounts = work.flops(step), work.bytes_moved(step)
        rates = [f"{n * runs / seconds / 1e9:.1f}" if n and seconds else "-" for n in amounts]
        rows.append([*time_cells(seconds), f"{round(runs / calls)}", *rates, *_labels(step)])
    if rest:
        seconds = sum(timing.seconds for timing in rest)
        rows.append([*time_cells(seconds), "", "", "", f"{len(rest)} more", "", ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if i < _NUMBERS else '<'}{width}" for i, width in enumerate(widths)]
    return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in rows)


def _labels(step: runtime.Step) -> list[str]:
    # JAX begins each name with that of the whole program.
    names = [x.partition("/")[2] if x.startswith("jit(") else x for x in work.op_names(step)]
    source = ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
    source = "".join(letter if letter.isprintable() else "?" for letter in source)
    if not isinstance(step, runtime.Run):
        return ["-", f"{step.buffers()[0].size} bytes", source]
    first, *others = (leaf for _, leaf in step.inst.shape.leaves())
    return [step.inst.name, first.text(layouts=False) + ", ..." * bool(others), source]
