"""Fill in the template for a name."""

from __future__ import annotations

import importlib.util
import re
import shlex
import string
import tempfile
from pathlib import Path

import hloom

_TEMPLATE = Path(__file__).with_name("template")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*")


def write(folder: Path, session: hloom.Session) -> str:
    """Make the package, whole or not at all. Return what to tell its author."""
    name = folder.name.removeprefix("hloom-").removeprefix("hloom_")
    if not _NAME.fullmatch(name):
        raise hloom.HloomError(
            f"'{folder.name}' cannot name a plugin: begin with a letter, and go on with ASCII "
            "letters and digits, which single '-' or '_' may separate"
        )
    word = name.replace("-", "_").lower()
    names = {"name": name, "module": f"hloom_{word}", "flag": f"{word}_min_size"}
    try:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise hloom.HloomError(f"{folder} exists already")
        _refuse_taken(names, session)
        with tempfile.TemporaryDirectory(prefix=".hloom-", dir=folder.parent) as scratch:
            files = _fill(Path(scratch, name), names)
            Path(scratch, name).replace(folder)
    except OSError as error:
        raise hloom.HloomError(f"cannot write {folder}: {error.strerror}") from None
    listing = "".join(f"  {folder / file}\n" for file in files)
    steps = f"cd {shlex.quote(str(folder))} && pip install -e '.[test]' && pytest"
    return f"Wrote\n{listing}Install and test it with\n  {steps}"


def _refuse_taken(names: dict[str, str], session: hloom.Session) -> None:
    name, plugins = names["name"], session.plugins
    taken = {
        f"a plugin '{name}'": name in plugins.loaded,
        f"a pass '{name}'": name in plugins.passes,
        f"a config '{name}'": name in plugins.configs,
        f"a flag '{names['flag']}'": names["flag"] in session.flags,
        f"a Python module {names['module']}": importlib.util.find_spec(names["module"]),
    }
    for what, is_taken in taken.items():
        if is_taken:
            raise hloom.HloomError(f"there is {what} already; choose another name")


def _fill(folder: Path, names: dict[str, str]) -> list[Path]:
    files = []
    for source in sorted(_TEMPLATE.rglob("*.in")):
        file = str(source.relative_to(_TEMPLATE).with_suffix(""))
        files.append(Path(file.replace("MODULE", names["module"])))
        (folder / files[-1]).parent.mkdir(parents=True, exist_ok=True)
        text = string.Template(hloom.read_text(source)).substitute(names)
        (folder / files[-1]).write_text(text, encoding="utf-8")
    return files
