"""Show where a compilation's time goes."""

from __future__ import annotations

import sys
import time

import hloom


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("time_passes", default=False, help="Print the time of each pass and the back end.")


@hloom.hookimpl
def hloom_observe(compilation: hloom.Compilation) -> hloom.Observer | None:
    return Timer(compilation) if compilation.flags.time_passes else None


class Timer(hloom.Observer):
    def __init__(self, compilation: hloom.Compilation) -> None:
        self._compilation = compilation
        self._runs: dict[str, list[hloom.PassRun]] = {}
        self._start = time.perf_counter()

    def after_pass(self, run: hloom.PassRun) -> None:
        self._runs.setdefault(f"{run.pipeline}/{run.name}", []).append(run)

    def after_passes(self) -> None:
        rest = self._lap()
        _row(f"passes on {self._compilation.module.name}", "ms", "runs", "changed")
        for name, runs in self._runs.items():
            seconds = sum(run.seconds for run in runs)
            rest -= seconds
            _row(name, f"{seconds * 1e3:.2f}", len(runs), sum(run.changed for run in runs))
        _row("checkers and observers", f"{rest * 1e3:.2f}")

    def compiled(self, executable: hloom.Executable) -> None:
        _row(f"back end {self._compilation.flags.backend}", f"{self._lap() * 1e3:.2f}")

    def _lap(self) -> float:
        start, self._start = self._start, time.perf_counter()
        return self._start - start


def _row(name: str, *cells: object) -> None:
    print(f"{name:40}", *(f"{cell:>9}" for cell in cells), file=sys.stderr)
