import os
import re
import subprocess
import sys

import pytest

import hloom
from hloom.framework.logging import Levels


@pytest.mark.parametrize(
    ("text", "level"),
    [("", 0), ("2", 2), ("dead_code=3", 3), ("dead-code=3", 3), ("passes=4", 4), ("code=3", 0), ("2,passes=1", 2)],
)  # fmt: skip
def test_a_module_is_named_by_any_part_of_its_path(text, level):
    assert Levels(text).of("plugins.passes.dead_code") == level


def test_silent_unless_a_flag_asks(log, redundant):
    hloom.optimize(redundant, ["cse"], flags={"vlog": "pipeline=1"})
    hloom.optimize(redundant, ["cse"])
    (message,) = log
    assert message.startswith("Ran main/cse in ")


def test_levels_go_by_module(log, redundant):
    hloom.optimize(redundant, ["cse"], flags={"vlog": "graph=10"})
    (message,) = log
    assert message.startswith("Replacing instruction")


def test_arguments_are_formatted_only_when_shown_and_stay_text(log):
    class Costly:
        def __str__(self):
            raise AssertionError

    with hloom.log_levels("1"):
        hloom.vlog(2, "{}", Costly())
        hloom.vlog(1, "got {}", "<red>{0}</b>")
    assert log == ["got <red>{0}</b>"]


def test_the_environment_sets_levels_for_the_whole_process():
    code = "import hloom; hloom.vlog(1, 'shown'); hloom.vlog(2, 'hidden')"
    env = os.environ | {"HLOOM_VLOG": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    assert b"shown" in done.stderr
    assert b"hidden" not in done.stderr


def test_the_command_line_names_the_package_that_logs(tmp_path):
    (tmp_path / "conv.hlo").write_text("""ENTRY main {
      x = f32[2,8,3] parameter(0)
      w = f32[3,3,4] parameter(1)
      y = convolution(x, w), window={size=3}, dim_labels=b0f_0io->b0f
    }""")
    words = [sys.executable, "-m", "hloom", "opt", "conv.hlo", "--backend", "gpu", "--vlog=1"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True, text=True)
    assert re.search(r" algorithm_picker:\d+\] Replacing convolution .* with .*\n", done.stderr)


def test_a_misspelt_module_gets_a_warning():
    with pytest.warns(RuntimeWarning) as caught:
        hloom.Session(flags={"vlog": "1,algsmp=5,conv-rewriter=1,hlo.graph=2,toolchain=1"})
    (warning,) = caught
    assert "there is no module 'algsmp'; did you mean 'algsimp'?" in str(warning.message)
