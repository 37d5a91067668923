"""Run the examples in the README and the manual.

A Python block is run, and also saved if the text before it says "saved as `NAME.py`". A YAML block
must resolve. Of a shell block, the `hloom` commands are run. `<!-- not run: WHY -->` on the line
above a block exempts it.
"""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import hloom

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"((?:^(?!```).+\n)*)\n?^```(\w*)\n([\s\S]*?)^```$", re.MULTILINE)
COMMAND = re.compile(r"(?:\$ )?(?:HLOOM_FLAGS=(\S+) )?hloom ([a-z].*)")
LEFT_OUT = {
    "needs a GPU": r"hloom devices|hloom (run|bench) .*--backend gpu( |$)",
    "takes minutes": r"--count \d{4}",
    "needs the reader's own pass": r"-p mine\.py",
    "needs an installed plugin; test_packaging.py installs it": r"reciprocal\.yaml",
}


def blocks(page):
    found = BLOCK.findall(page.read_text())
    return [(text, kind, code) for text, kind, code in found if "<!-- not run:" not in text]


def commands(code):
    """Each as its HLOOM_FLAGS and its words."""
    lines = (part for line in code.splitlines() for part in line.split(" && "))
    wanted = (x for x in lines if not any(re.search(why, x) for why in LEFT_OUT.values()))
    found = filter(None, map(COMMAND.fullmatch, wanted))
    return [(each[1] or "", shlex.split(each[2], comments=True)) for each in found]


def has_examples(page):
    return any(kind in ("python", "yaml") or commands(code) for _, kind, code in blocks(page))


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [x for x in PAGES if x != TUTORIAL and has_examples(x)], ids=name_of
)
def test_the_examples_run(page, cli, make_plugin, monkeypatch, request):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    Path("examples").symlink_to(ROOT / "examples")
    shutil.copy("examples/digits/digits.hlo", "net.hlo")
    names = {"hloom": hloom, "__name__": "example"}
    for text, kind, code in blocks(page):
        if kind == "python":
            for file in re.findall(r"saved as `(\w+\.py)`", text):
                Path(file).write_text(code)
            exec(compile(code, f"a block of {page}", "exec"), names)
        elif kind == "yaml":
            data = yaml.safe_load(code)
            plugins = [make_plugin(passes={"my-pass": lambda module: None})]
            hloom.Session(
                config=data if isinstance(data, dict) else {"passes": data}, plugins=plugins
            )
        else:
            for flags, words in commands(code):
                monkeypatch.setenv("HLOOM_FLAGS", flags)
                cli(*words, exit_code=int(words[0] == "bisect"))  # It is shown finding a fault.
    for name, test in names.items():
        if name.startswith("test_"):
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))


# Tests have no network. So this environment stands in for the new one, and of the plugin's
# installation only the metadata is made, which is what lets hloom find it.
STAND_INS = """
set -e
python3() { :; }
source() { :; }
python() { "$PYTHON" "$@"; }
hloom() { python -m hloom "$@"; }
pytest() { python -m pytest "$@"; }
pip() {
  if [ "$2" = -e ]; then
    python -c 'import setuptools.build_meta as b; b.prepare_metadata_for_build_editable(".")'
    export PYTHONPATH=$PWD
  fi
}
"""


def test_the_tutorial_works_from_an_empty_folder(tmp_path):
    script = [STAND_INS]
    for _, kind, code in blocks(TUTORIAL):
        if kind == "python":
            script.append(f"cat > {code.split()[1]} <<'END'\n{code}END")
        elif kind == "sh":
            script.append(code)
    script.append("hloom opt model.hlo --passes lora | grep -c ' dot('")
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        env=os.environ | {"PYTHON": sys.executable},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("3 passed") == 2
    assert re.search(r"check passed.*\nhloom: .*x\nXLA: .*x\n12\n$", done.stdout)


def test_the_references_are_current():
    tool = runpy.run_path(str(ROOT / "tools/write_references.py"))
    written = {file.name: file.read_text() for file in tool["FOLDER"].iterdir()}
    assert written == tool["pages"](), "run tools/write_references.py"
