import io
import sys
import threading

import pytest

import hloom
from hloom_plugins.tools import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_slow_pass = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if text.endswith("compiling redundant: slow"):
            self.shows_slow_pass.set()
        return super().write(text)


@pytest.mark.parametrize("fails", [False, True])
def test_a_long_compilation_shows_its_stage_and_then_clears_the_line(
    redundant, make_plugin, monkeypatch, fails
):
    def slow(module):
        assert terminal.shows_slow_pass.wait(60)
        if fails:
            raise hloom.HloomError("no luck")

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    plugins = [make_plugin(passes={"slow": slow})]
    if fails:
        with pytest.raises(hloom.HloomError, match="no luck"):
            hloom.optimize(redundant, "slow", plugins=plugins)
    else:
        hloom.optimize(redundant, "slow", plugins=plugins)
    assert terminal.getvalue().endswith("slow\r\x1b[K")


@pytest.mark.parametrize(
    ("stream", "seconds", "flags"),
    [(Terminal, 600, {}), (io.StringIO, 0, {}), (Terminal, 0, {"progress": False})],
)
def test_otherwise_nothing_is_shown(redundant, monkeypatch, stream, seconds, flags):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", seconds)
    hloom.compile(redundant, flags=flags)
    assert not sys.stderr.getvalue()
