"""XLA's syntax for flags, in environment variables and on the command line."""

import os
import re
from collections.abc import Iterator

from hloom.errors import HloomError
from hloom.files import read_text
from hloom.framework.blame import located
from hloom.framework.flags import Assignment, Flags

XLA_VARIABLE = "XLA_FLAGS"
HLOOM_VARIABLE = "HLOOM_FLAGS"

_WORD = re.compile(
    r"""(?P<name>-[\w-]*=) (?: '(?P<single>[^']*)'? | "(?P<double>(?:\\.|[^"])*)"? )
      | [^ \t\r\n]+""",
    re.VERBOSE | re.DOTALL,
)


def split(text: str) -> Iterator[str]:
    """Split text into words. A quote is special only right after the `=` that ends a name."""
    for word in _WORD.finditer(text):
        if word["single"] is not None:
            yield word["name"] + word["single"]
        elif word["double"] is not None:
            yield word["name"] + re.sub(r"(?s)\\(.)", r"\1", word["double"])
        else:
            yield word[0]


def assignment(word: str, source: str) -> Assignment:
    """Read `--name` or `--name=value`."""
    if not word.startswith("--"):
        raise HloomError(f"{source}: '{word}' is no flag; write each as --name or --name=value")
    name, equals, value = word[2:].partition("=")
    return Assignment(name, value if equals else None, source)


def from_environment(known: Flags) -> Iterator[Assignment]:
    """Yield what the two variables set, weakest first. XLA's own flags are passed over."""
    for word in _words(XLA_VARIABLE):
        found = assignment(word, XLA_VARIABLE)
        if found.name in known:
            yield found
    for word in _words(HLOOM_VARIABLE):
        yield assignment(word, HLOOM_VARIABLE)


def _words(variable: str) -> Iterator[str]:
    text = os.environ.get(variable, "").strip()
    if text and not text.startswith("-"):
        with located(f"{variable} does not begin with '-', so it names a file"):
            text = read_text(text)
    return split(text)
