"""Fixtures for every area."""

import os
import types

import pytest
from click.testing import CliRunner
from loguru import logger

import hloom
from hloom.cli import main
from hloom_plugins.backends.gpu import discovery
from hloom_plugins.backends.gpu.device import NoDeviceError

_REDUNDANT = """HloModule redundant

ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] parameter(1)
  a = f32[4] add(x, y)
  b = f32[4] add(x, y)
  unused = f32[4] sine(x)
  ROOT product = f32[4] multiply(a, b)
}
"""


def pytest_configure():
    """Leave no room for a disk cache: tests really compile, and the user's cache stays as it is."""
    os.environ["XDG_CACHE_HOME"] = os.devnull


@pytest.fixture(autouse=True)
def _no_flags_from_the_shell(monkeypatch):
    monkeypatch.delenv("HLOOM_FLAGS", raising=False)


@pytest.fixture(params=["gpu-emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def gpu_backend(request):
    """Run a test on the emulator, and again on a GPU if there is one."""
    try:
        discovery.open_device(request.param)
    except NoDeviceError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def log():
    """The messages that have been logged so far."""
    lines = []
    sink = logger.add(lambda message: lines.append(message.record["message"]))
    yield lines
    logger.remove(sink)


@pytest.fixture
def redundant():
    """A module with work for both `cse` and `dce`."""
    return hloom.parse(_REDUNDANT)


@pytest.fixture
def make_plugin():
    """Build a plugin from passes by name, flags' defaults by name, and any other hooks."""

    def make(name="mine", passes=None, flags=None, **hooks):
        offered_passes, offered_flags = passes or {}, flags or {}

        def hloom_add_passes(passes):
            for pass_name, function in offered_passes.items():
                passes.add(pass_name, function)

        def hloom_add_flags(flags):
            for flag, default in offered_flags.items():
                flags.add(flag, default=default, help="For a test.")

        plugin = types.ModuleType(name)
        hooks = {"hloom_add_passes": hloom_add_passes, "hloom_add_flags": hloom_add_flags} | hooks
        for hook, function in hooks.items():
            setattr(plugin, hook, hloom.hookimpl(function))
        return plugin

    return make


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `hloom WORDS...` in a folder that holds only redundant.hlo, and check its exit code."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "redundant.hlo").write_text(_REDUNDANT)

    def run(*words, exit_code=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run
