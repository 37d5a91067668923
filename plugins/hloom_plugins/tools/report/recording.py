"""Follow one compilation, and keep what the report shows of it."""

from __future__ import annotations

import contextlib
import time
from typing import TYPE_CHECKING, NamedTuple

import hloom
from hloom import hlo
from hloom_plugins.tools.diagnosis import diffs
from hloom_plugins.tools.report import conv_choices

if TYPE_CHECKING:
    from hloom_plugins.passes.algorithm_picker.choices import Choice

_CONTEXT = 2


class Step(NamedTuple):
    run: hloom.PassRun
    instructions: int
    """How many the module has afterwards."""
    diff: list[diffs.Line]


class Recording(hloom.Observer):
    def __init__(self, module: hlo.Module) -> None:
        self.original = self.latest = module
        self.steps: list[Step] = []
        self.choices: list[Choice] = []
        self.is_optimized = False
        self.program: hloom.Executable | None = None
        self.backend_seconds: float | None = None

    def compile(self, session: hloom.Session) -> hloom.Executable:
        token = conv_choices.set(self.choices)
        try:
            with hloom.Compilation.watching(self._follow):
                self.program = session.compile(self.original)
        finally:
            conv_choices.reset(token)
        return self.program

    def _follow(self, compilation: hloom.Compilation) -> hloom.Observer:
        self.latest = compilation.module
        return self

    def before_passes(self) -> None:
        self._snapshot = diffs.snapshot(self.latest)

    def after_pass(self, run: hloom.PassRun) -> None:
        before = self._snapshot
        if run.changed:
            # A graph with a cycle has no listing. The verifier comes next, and names the pass.
            with contextlib.suppress(hloom.InvalidHloError):
                self._snapshot = diffs.snapshot(self.latest, before)
        count = sum(len(listing.lines) for listing in self._snapshot.values())
        diff = diffs.diff(before, self._snapshot, _CONTEXT) if run.changed else []
        self.steps.append(Step(run, count, diff))

    def after_passes(self) -> None:
        self.is_optimized, self._backend_start = True, time.perf_counter()

    def compiled(self, executable: hloom.Executable) -> None:
        self.backend_seconds = time.perf_counter() - self._backend_start
