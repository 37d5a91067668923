"""On a terminal, keep one line up to date while a long compilation runs."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time

import hloom

QUIET_SECONDS = 1.5
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"
_PASSES_WITH_OWN_BAR = ("algorithm-picker",)


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("progress", default=True, help="Show long compilations' progress on a terminal.")


@hloom.hookimpl
def hloom_observe(compilation: hloom.Compilation) -> hloom.Observer | None:
    try:
        is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # There is no stderr, or it is closed.
        return None
    return Progress(compilation) if compilation.flags.progress and is_terminal else None


class Progress(hloom.Observer):
    """Draws from a thread of its own, since LLVM reports nothing while it works."""

    needs_events = False

    def __init__(self, compilation: hloom.Compilation) -> None:
        self._compilation = compilation
        self._stage = "verifying"
        self._done = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def before_passes(self) -> None:
        if not self._compilation.is_watched:  # Dumps and logs may want the terminal.
            self._painter.start()

    def before_pass(self, run: hloom.PassRun) -> None:
        self._stage = run.name

    def after_passes(self) -> None:
        self._stage = f"generating {self._compilation.flags.backend} code"

    def finished(self) -> None:
        self._done.set()
        if self._painter.is_alive():
            self._painter.join()

    def _paint(self) -> None:
        start = time.monotonic()
        if self._done.wait(QUIET_SECONDS):
            return
        name = self._compilation.module.name.encode("unicode_escape").decode()
        while not self._done.is_set():
            if self._stage not in _PASSES_WITH_OWN_BAR:
                line = f"hloom: {time.monotonic() - start:.0f} s compiling {name}: {self._stage}"
                _show(line[: shutil.get_terminal_size().columns - 1])
            self._done.wait(_REDRAW_SECONDS)
        _show("")


def _show(line: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(_CLEAR_LINE + line)
        sys.stderr.flush()
