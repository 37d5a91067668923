"""The tutorial's test installs and runs what `hloom new-plugin` writes. These try its edges."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_the_package_passes_its_tests_before_it_is_installed(cli):
    Path("my plugins").mkdir()
    output = cli("new-plugin", "my plugins/hloom-My_pass-2").output
    assert "cd 'my plugins/hloom-My_pass-2' && " in output
    folder = Path("my plugins/hloom-My_pass-2")
    assert (folder / "hloom_my_pass_2/config.yaml").read_text().endswith("[My_pass-2]\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-k", "not random"],
        cwd=folder,
        capture_output=True,
        check=True,
    )
    assert b"2 passed" in done.stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("2fast", "cannot name a plugin"),
        ('a"b', "cannot name a plugin"),
        ("naïve", "cannot name a plugin"),
        (".", "cannot name a plugin"),
        ("cse", "there is a plugin 'cse'"),
        ("verifier", "there is a pass 'verifier'"),
        ("gpu-emulator", "there is a config 'gpu-emulator'"),
        ("plugins", "there is a Python module hloom_plugins"),
        ("nowhere/mine", "cannot write nowhere/mine"),
        ("x" * 300, "cannot write"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(cli, tmp_path, name, message):
    assert message in cli("new-plugin", name, exit_code=1).output
    assert [file.name for file in tmp_path.iterdir()] == ["redundant.hlo"]


def test_an_empty_folder_is_filled_and_any_other_is_left_alone(cli):
    Path("mine").mkdir()
    cli("new-plugin", "mine")
    Path("mine/README.md").write_text("edited")
    assert "mine exists already" in cli("new-plugin", "mine", exit_code=1).output
    assert Path("mine/README.md").read_text() == "edited"
