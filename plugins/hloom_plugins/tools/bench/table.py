"""Take a profile, and lay it out as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import hloom
from hloom import runtime
from hloom_plugins.tools.bench import timing, work

_MOST_NAMES = 4
_HEADER = "ms", "share", "runs", "GFLOP/s", "GB/s", "kernel", "result", "source ops"
_NUMBERS = 5  # So many columns are aligned to the right.


class Row(NamedTuple):
    """A step's figures for one call of the program."""

    step: runtime.Step
    seconds: float
    runs: int
    gigaflops: float | None
    gigabytes: float | None
    """Both per second."""


def profile(program: hloom.Executable, arguments: Sequence[Any], seconds: float) -> list[Row]:
    """Run a program that times its steps for about so long. The slowest step comes first."""
    assert program.take_profile is not None
    program(*arguments)
    program.take_profile()
    calls = len(timing.repeat(lambda: program(*arguments), seconds))
    return rows_of(program.take_profile(), calls)


def rows_of(timings: Sequence[runtime.Timing], calls: int) -> list[Row]:
    rows = []
    for step, runs, total in timings:
        amounts = work.flops(step), work.bytes_moved(step)
        rates = [n * runs / total / 1e9 if n and total else None for n in amounts]
        rows.append(Row(step, total / calls, round(runs / calls), *rates))
    return sorted(rows, key=lambda row: -row.seconds)


def kernel_table(timings: Sequence[Row], top: int) -> str:
    """Lay out the first `top` rows, or all of them."""
    total = sum(row.seconds for row in timings)
    shown, rest = (timings[:top], timings[top:]) if top else (timings, [])

    def time_cells(seconds: float) -> list[str]:
        return [f"{seconds * 1e3:.4f}", f"{seconds / total:.1%}" if total else ""]

    rows = [list(_HEADER)]
    for step, seconds, runs, *rates in shown:
        cells = [f"{rate:.1f}" if rate else "-" for rate in rates]
        rows.append([*time_cells(seconds), str(runs), *cells, *labels(step)])
    if rest:
        seconds = sum(row.seconds for row in rest)
        rows.append([*time_cells(seconds), "", "", "", f"{len(rest)} more", "", ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if i < _NUMBERS else '<'}{width}" for i, width in enumerate(widths)]
    return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in rows)


def labels(step: runtime.Step) -> list[str]:
    """The kernel's name, its result, and the source ops in it."""
    # JAX begins each name with that of the whole program.
    names = [x.partition("/")[2] if x.startswith("jit(") else x for x in work.op_names(step)]
    source = ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
    source = "".join(letter if letter.isprintable() else "?" for letter in source)
    if not isinstance(step, runtime.Run):
        return ["-", f"{step.buffers()[0].size} bytes", source]
    first, *others = [leaf for _, leaf in step.inst.shape.leaves()] or [step.inst.shape]
    return [step.inst.name, first.text(layouts=False) + ", ..." * bool(others), source]
