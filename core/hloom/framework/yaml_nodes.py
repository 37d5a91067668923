"""YAML as a tree that remembers its lines, so that every error can point at one.

Scalars stay text until a flag or an option says what type it wants.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hloom.errors import HloomError, suggestion
from hloom.files import read_text
from hloom.framework.blame import located

MAX_CHARACTERS = 100_000
MAX_DEPTH = 40
MAX_NODES = 20_000
"""Counted with every alias expanded."""


class Node(NamedTuple):
    content: str | list[Node] | dict[str, tuple[Node, Node]] | None
    """A mapping holds the node of each key beside that of its value."""
    place: str

    def blamed(self) -> contextlib.AbstractContextManager[None]:
        return located(self.place)

    def error(self, message: str) -> HloomError:
        return HloomError(f"{self.place}: {message}")

    def text(self, what: str) -> str:
        if not isinstance(self.content, str):
            raise self.error(f"expected {what}")
        return self.content

    def items(self) -> list[Node]:
        """The items of a list. One item may stand alone, and nothing is an empty list."""
        if self.content is None:
            return []
        return self.content if isinstance(self.content, list) else [self]

    def pairs(self) -> Iterator[tuple[str, Node, Node]]:
        """Yield each name of a mapping, with the nodes of its key and its value."""
        if self.content is None:
            return
        if not isinstance(self.content, dict):
            raise self.error("expected lines of the form 'name: value'")
        for name, (key, value) in self.content.items():
            yield name, key, value

    def fields(self, known: Collection[str], what: str = "key") -> dict[str, Node]:
        """The values of a mapping that may have only the `known` keys."""
        for name, key, _ in self.pairs():
            if name not in known:
                hint = suggestion(name, known) or f"; there are {', '.join(known) or 'none'}"
                raise key.error(f"unknown {what} '{name}'{hint}")
        return {name: value for name, _, value in self.pairs()}

    def data(self) -> object:
        if isinstance(self.content, list):
            return [item.data() for item in self.content]
        if isinstance(self.content, dict):
            return {name: value.data() for name, _, value in self.pairs()}
        return self.content or ""


def read_file(path: Path) -> Node:
    return _parse(read_text(path), str(path))


def from_data(data: object, place: str) -> Node:
    """Treat Python's dicts, lists and scalars as if they had been read from YAML."""
    representer = yaml.representer.SafeRepresenter(sort_keys=False)
    try:
        return _convert(representer.represent_data(data), place)
    except (yaml.YAMLError, RecursionError):
        raise HloomError(f"{place}: use only dicts, lists, strings, numbers and booleans") from None


class _ShallowLoader(yaml.SafeLoader):
    def fetch_more_tokens(self) -> Any:
        # Caught here, since the scanner takes quadratic time over nested brackets.
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        return super().fetch_more_tokens()


@functools.lru_cache(maxsize=32)
def _parse(text: str, file: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise HloomError(f"{file}: a config may have at most {MAX_CHARACTERS:,} characters")
    try:
        # PyYAML refuses the tabs that YAML allows at the end of a line.
        trimmed = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
        root = yaml.compose(trimmed, _ShallowLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{file}:{mark.line + 1}:{mark.column + 1}" if mark else file
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
        raise HloomError(f"{place}: bad YAML: {problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = trimmed.count("\n", 0, error.position) + 1
        raise HloomError(f"{file}:{line}: bad YAML: {error.reason}") from None
    if root is None:
        raise HloomError(f"{file}: the config is empty")
    return _convert(root, file)


def _convert(root: yaml.Node, file: str) -> Node:
    count = 0

    def convert(node: yaml.Node, depth: int) -> Node:
        nonlocal count
        count += 1
        empty = Node(None, f"{file}:{node.start_mark.line + 1}" if node.start_mark else file)
        if depth > MAX_DEPTH or count > MAX_NODES:
            raise empty.error(
                f"the limits are a depth of {MAX_DEPTH} and {MAX_NODES:,} values, aliases included"
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise empty.error(f"a config takes no tags, such as {node.tag}")
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, depth + 1) for item in node.value], empty.place)
        if isinstance(node, yaml.MappingNode):
            pairs: dict[str, tuple[Node, Node]] = {}
            for raw_key, value in node.value:
                key = convert(raw_key, depth + 1)
                name = key.text("a name before the colon")
                if name in pairs:
                    raise key.error(f"'{name}' is given twice")
                pairs[name] = key, convert(value, depth + 1)
            return Node(pairs, empty.place)
        return empty if node.tag.endswith(":null") else Node(node.value, empty.place)

    return convert(root, 0)
