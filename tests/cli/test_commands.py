from pathlib import Path

import pytest
import yaml

import hloom

COMMAND = """
import click, hloom, hloom.cli

@hloom.cli.session_command
@click.argument("file")
def count(session, file):
    "Count instructions."
    click.echo(len(session.optimize(session.load(file)).entry))

@hloom.hookimpl
def hloom_add_commands(commands):
    commands.add(count)
"""


def test_opt_prints_hlo_that_reads_back(cli, redundant):
    printed = cli("opt", "redundant.hlo", "--passes", "cse,dce").stdout
    assert str(hloom.parse(printed)) == str(hloom.optimize(redundant, ["cse", "dce"]))
    cli("opt", "redundant.hlo", "--passes=cse,dce", "-o", "out.hlo")
    assert Path("out.hlo").read_text() == printed


def test_flags_may_stand_anywhere(cli):
    assert (
        "sine" in cli("opt", "--xla_disable_hlo_passes=dce", "redundant.hlo", "--passes=dce").stdout
    )


def test_flags_shows_value_owner_and_source(cli, monkeypatch):
    Path("mine.yaml").write_text("flags:\n  xla_dump_to: here\n")
    monkeypatch.setenv("HLOOM_FLAGS", "--xla_backend_extra_options=a,b=1")
    lines = cli("flags", "--config", "mine.yaml", "--time_passes").stdout.splitlines()
    assert "--xla_dump_to=here  (str; owner: dump; source: mine.yaml:2)" in lines
    assert "--xla_backend_extra_options=a,b=1  (map; owner: hloom; source: HLOOM_FLAGS)" in lines
    assert "--time_passes=true  (bool; owner: timing; source: command line)" in lines
    assert "--vlog=  (str; owner: hloom; source: default)" in lines
    assert "vlog" not in cli("flags", "dump").stdout


def test_passes_shows_help_and_options(cli):
    printed = cli("passes").stdout
    assert "verifier  (owner: hloom)\n    Check that the module is valid HLO.\n" in printed
    assert "Option layout_sensitive, by default false." in printed


def test_the_resolved_config_reads_back_as_itself(cli):
    Path("mine.yaml").write_text(
        "extends: cpu\nremove: cse\ninsert-after: {fusion: {algsimp: {layout_sensitive: true}}}"
    )
    printed = cli("config", "--config=mine.yaml", "--xla_backend_extra_options=a,b=1").stdout
    assert yaml.safe_load(printed)["flags"] == {"xla_backend_extra_options": {"a": "", "b": "1"}}
    assert "cse" not in printed
    assert "layout_sensitive: true" in printed
    Path("stored.yaml").write_text(printed)
    assert cli("config", "--config=stored.yaml").stdout == printed


def test_a_plugin_adds_a_command(cli):
    Path("mine.py").write_text(COMMAND)
    assert cli("-p", "mine.py", "count", "redundant.hlo", "--passes=cse,dce").stdout == "4\n"
    assert "Count instructions." in cli("-p", "mine.py", "--help").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run gone.hlo", "cannot read gone.hlo: No such file"),
        ("run .", "cannot read .: Is a directory"),
        ("opt binary.hlo", "binary.hlo:2: this is not UTF-8 text"),
        ("opt broken.hlo", "broken.hlo:1"),
        ("run redundant.hlo --backend=cpuu", "unknown back end 'cpuu'; did you mean 'cpu'?"),
        ("run redundant.hlo --chek", "did you mean '--check'?"),
        ("run redundant.hlo --xla_dump_too=x", "did you mean 'xla_dump_to'?"),
        ("opt redundant.hlo --passes=cse,dse", "unknown pass 'dse'; did you mean"),
        ("opt redundant.hlo -o gone/out.hlo", "cannot write gone/out.hlo"),
        ("passes -p gone.py", "plugin 'gone.py'"),
    ],
)
def test_an_error_is_one_message(cli, words, message):
    Path("binary.hlo").write_bytes(b"ENTRY\n\xff")
    Path("broken.hlo").write_text("ENTRY main { what }")
    result = cli(*words.split(), exit_code=1)
    assert result.output.startswith("error: ")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_flag_with_a_space_before_its_value_gets_advice(cli):
    result = cli("opt", "redundant.hlo", "--xla_dump_to", "here", exit_code=2)
    assert "--xla_dump_to=VALUE" in result.stderr


def test_the_traceback_is_there_on_request(cli):
    assert "Traceback" in cli("--traceback", "run", "gone.hlo", exit_code=1).stderr
