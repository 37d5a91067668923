"""An installed plugin that misbehaves is named in the error, and can be switched off by name."""

import importlib.metadata
import sys

import pytest

from hloom.framework import plugins

HEAD = "import hloom\n@hloom.hookimpl\n"
PASS = HEAD + "def hloom_add_passes(passes): passes.add({!r}, {})"
CONVOLUTION = """ENTRY main {
  x = f32[1,8,8,4] parameter(0)
  k = f32[3,3,4,4] parameter(1)
  ROOT y = convolution(x, k), window={size=3x3}, dim_labels=b01f_01io->b01f
}"""


@pytest.fixture
def install(cli, tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "hloom_faulty.py").write_text(source)
        (tmp_path / "conv.hlo").write_text(CONVOLUTION)
        monkeypatch.syspath_prepend(tmp_path)
        entries = [*plugins._entry_points()]
        entries.append(importlib.metadata.EntryPoint("faulty", "hloom_faulty", "hloom"))
        monkeypatch.setattr(plugins, "_entry_points", lambda: entries)
        monkeypatch.setattr(plugins, "_installed_plugins", plugins.Plugins)

    yield install
    sys.modules.pop("hloom_faulty", None)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nothing_of_the_kind", "No module named 'nothing_of_the_kind'"),
        ("raise SystemExit('no licence')", "no licence"),
        (HEAD + "def hloom_add_pases(passes): ...", "did you mean 'hloom_add_passes'"),
        ("def hloom_add_pases(passes): ...", "lacks the decorator"),
        (HEAD + "def hloom_conv_algorithms(conv): ...", "{'conv'}"),
        (HEAD + "def hloom_add_flags(flags): flags.add('vlog', default=1, help='')", "is taken"),
        (PASS.format("dce", "lambda module: None"), "pass 'dce' is taken by plugin 'dce'"),
        (HEAD + "def hloom_add_custom_calls(calls): 1 / 0", "ZeroDivisionError"),
        (HEAD + "def hloom_observe(): 1 / 0", "ZeroDivisionError"),
        (HEAD + "def hloom_compile(): 1 / 0", "ZeroDivisionError"),
        (HEAD + "def hloom_conv_algorithms(): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_fault_outside_its_passes(cli, install, source, cause):
    install(source)
    message = cli("run", "conv.hlo", exit_code=1).output
    assert "plugin 'faulty' (switch it off with -p no:faulty)" in message
    assert cause in message
    cli("run", "conv.hlo", "-p", "no:faulty")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("lambda module: 1 / 0", "raised ZeroDivisionError"),
        ("lambda module: module.entry.root.set_operands([])", "takes 2 operands, not 0"),
        ("lambda module: module.entry.root.set_operand(0, module.entry.root)", "depends on itself"),
    ],
)
def test_a_fault_in_a_pass(cli, install, function, cause):
    install(PASS.format("bad", function))
    message = cli("opt", "redundant.hlo", "--passes", "bad,dce", exit_code=1).output
    assert "pass 'bad' of plugin 'faulty'" in message
    assert cause in message
    cli("opt", "redundant.hlo", "--passes", "bad,dce", "--xla_disable_hlo_passes=bad")


def test_a_fault_in_an_observer(cli, install):
    watcher = "class Watcher(hloom.Observer):\n def before_passes(self): 1 / 0"
    install(f"{HEAD}def hloom_observe(): return Watcher()\n{watcher}")
    assert "Watcher of plugin 'faulty'" in cli("opt", "conv.hlo", exit_code=1).output


def test_the_switch_works_after_another_plugins_command(cli, install):
    install("import nothing_of_the_kind")
    assert "-p no:faulty" in cli("new-plugin", "mine", exit_code=1).output
    cli("new-plugin", "mine", "-p", "no:faulty")
