"""Write docs/reference/ from the built-in plugins: their hooks, flags, passes and configs."""

from __future__ import annotations

import importlib.metadata
import inspect
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from hloom.framework import values
from hloom.framework.flags import Flag
from hloom.framework.plugins import Plugins

FOLDER = Path(__file__).parents[1] / "docs" / "reference"


def pages() -> dict[str, str]:
    entries = importlib.metadata.entry_points(group="hloom")
    others = [entry for entry in entries if not entry.module.startswith("hloom_plugins.")]
    plugins = Plugins(f"no:{entry.name}" for entry in others)
    notice = "<!-- Written by tools/write_references.py. -->"
    writers = {"hooks": _hooks, "flags": _flags, "passes": _passes, "configs": _configs}
    return {
        f"{name}.md": "\n\n".join([notice, f"# {name.title()}", *write(plugins)]) + "\n"
        for name, write in writers.items()
    }


def _hooks(plugins: Plugins) -> Iterator[str]:
    yield (
        "A [plugin](../plugins.md) marks a function with `@hloom.hookimpl`, gives it a hook's "
        "name, and declares only the parameters that it wants."
    )
    for name, caller in sorted(vars(plugins.hooks).items()):
        function = caller.spec.function
        signature = str(inspect.signature(function)).replace("'", "")
        answers = "The first answer that is not None counts. " * caller.spec.opts["firstresult"]
        yield f"## {name}"
        yield f"`{name}{signature}`"
        yield inspect.getdoc(function) or ""
        yield f"{answers}Defined in `{function.__module__}`."


def _flags(plugins: Plugins) -> Iterator[str]:
    yield "By the plugin that defines them. [Flags](../flags.md) says how to set one."
    flags = sorted(plugins.flags, key=lambda flag: (flag.owner, flag.name))
    for owner, group in itertools.groupby(flags, lambda flag: flag.owner):
        yield f"## {owner}"
        yield _table(["Flag", "Type", "Default", "Meaning"], map(_flag_row, group))


def _flag_row(flag: Flag) -> list[str]:
    remarks = [flag.help]
    if flag.choices is not None:
        remarks.append(f"Choices: {', '.join(_code(x) or 'empty' for x in flag.choices)}.")
    for word, bound in ("least", flag.minimum), ("most", flag.maximum):
        if bound is not None:
            remarks.append(f"At {word} {bound}.")
    return [
        _code(flag.name),
        values.type_name(flag.default),
        _code(flag.default),
        " ".join(remarks),
    ]


def _passes(plugins: Plugins) -> Iterator[str]:
    yield (
        "A [config](../configs.md) orders passes and sets their options. A pass's flags are "
        "[listed](flags.md) under its plugin."
    )
    rows = (
        [
            _code(each.name),
            each.owner,
            each.help,
            ", ".join(_code(f"{k}={values.spelling(v)}") for k, v in each.options.items()),
        ]
        for each in sorted(plugins.passes, key=lambda each: each.name)
    )
    yield _table(["Pass", "Plugin", "What it does", "Options and their defaults"], rows)


def _configs(plugins: Plugins) -> Iterator[str]:
    yield "The built-in [configs](../configs.md), for `--config` and `extends`."
    for name, path in sorted(plugins.configs.entries.items()):
        yield f"## {name}"
        yield f"```yaml\n{path.read_text()}```"


def _code(value: object) -> str:
    text = values.spelling(value)
    return text and f"`{text}`"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(x.replace("|", r"\|") for x in row) + " |" for row in lines)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text)
