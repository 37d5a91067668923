import collections
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest

import hloom


@pytest.fixture
def dumps(tmp_path, redundant):
    """Compile, and return the text of each dump by the end of its file's name."""

    def dumps(module=redundant, backend="interpreter", plugins=(), **flags):
        flags["xla_dump_to"] = tmp_path / "new/folder"
        hloom.compile(module, backend, {"passes": ["dce", "dce", "cse"]}, flags, plugins)
        files = sorted(tmp_path.glob("new/folder/*"))
        return {
            re.sub(r"^hloom_module_\d{4,}\.", "", file.name): file.read_text() for file in files
        }

    return dumps


def test_the_module_is_dumped_before_and_after(dumps):
    files = dumps()
    assert len(files) == 2
    assert "sine" in str(hloom.parse(files["redundant.before_optimizations.txt"]))
    assert "sine" not in files["redundant.interpreter_after_optimizations.txt"]


@pytest.mark.parametrize(
    ("pattern", "stages"),
    [
        ("^cs", ["0000.main.before_cse", "0001.main.after_cse"]),
        (".*", ["0000.main.after_dce", "0001.main.after_cse"]),
        ("nothing", []),
    ],
)
def test_passes_are_chosen_by_pattern(dumps, pattern, stages):
    names = [name for name in dumps(xla_dump_hlo_pass_re=pattern) if "optimizations" not in name]
    assert names == [f"redundant.{stage}.txt" for stage in stages]


def test_modules_are_chosen_by_pattern(dumps):
    assert not dumps(xla_dump_hlo_module_re="^dant")
    assert dumps(xla_dump_hlo_module_re="dant")


@pytest.mark.parametrize("keep", [False, True])
def test_large_constants_are_left_out_unless_asked_for(dumps, keep):
    numbers = ", ".join(map(str, range(5000)))
    module = hloom.parse(f"HloModule m\nENTRY e {{ ROOT c = s32[5000] constant({{{numbers}}}) }}")
    assert (
        "4999" in dumps(module, xla_dump_large_constants=keep)["m.before_optimizations.txt"]
    ) == keep


def test_a_back_ends_artifacts_are_written(dumps, make_plugin):
    def add(backends):
        backends.add("b", lambda compilation: compilation.emit("ll", "ret void"), config="cpu")

    assert (
        dumps(backend="b", plugins=[make_plugin(hloom_add_backends=add)])["redundant.ll"]
        == "ret void\n"
    )


def test_a_modules_name_cannot_leave_the_folder(dumps, redundant):
    redundant.name = "../up" + "p" * 300
    assert [name[:8] for name in dumps()] == [".._upppp"] * 2


def test_a_dash_is_stdout(redundant, capsys):
    hloom.optimize(redundant, ["dce"], flags={"xla_dump_to": "-"})
    assert capsys.readouterr().out.count("HloModule redundant") == 2


def test_a_folder_that_cannot_be_made_is_an_error(dumps, tmp_path):
    (tmp_path / "new").touch()
    with pytest.raises(hloom.HloomError, match="cannot make the folder"):
        dumps()


def test_time_passes_prints_a_row_for_each_pass(redundant, capsys):
    hloom.compile(
        redundant, "interpreter", {"passes": ["dce", "dce", "cse"]}, {"time_passes": True}
    )
    table = capsys.readouterr().err
    assert re.search(r"^main/dce +[\d.]+ +2 +1\nmain/cse +[\d.]+ +1 +1$", table, re.MULTILINE)
    assert "back end interpreter" in table


def test_each_stage_can_be_drawn_too(dumps):
    files = dumps(xla_dump_hlo_as_dot=True, xla_dump_hlo_as_html=True, xla_dump_hlo_pass_re=".*")
    assert collections.Counter(Path(name).suffix for name in files) == {
        ".txt": 4,
        ".dot": 4,
        ".html": 4,
    }
    for suffix in "dot", "html":
        assert "sine" in files[f"redundant.before_optimizations.{suffix}"]
        assert "sine" not in files[f"redundant.0000.main.after_dce.{suffix}"]


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")
def test_graphviz_draws_fusions_and_odd_names(dumps, redundant):
    a, b = redundant.entry.root.operands
    hloom.hlo.fuse([a, b, redundant.entry.root]).name = odd = 'q" \\N &lt; <é> \\'
    text = dumps(xla_dump_hlo_as_dot=True)["redundant.before_optimizations.dot"]
    done = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True)
    texts = [node.text for node in ET.fromstring(done.stdout).iterfind(".//{*}text")]
    assert {odd, "fusion: 2 add, multiply", "product", "f32[4]{0}"} <= set(texts)
