"""A cursor over HLO text, with the lexical rules that all its readers share."""

from __future__ import annotations

import re
from typing import NoReturn

from hloom.errors import InvalidHloError

COMMENT = r"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)"
"""Also matches an unclosed comment, so that a search does not scan the same text again."""
GAP = r"\s*+(?:/(?:/[^\n]*+|\*(?s:.*?)\*/)\s*+)*+"
"""Whatever may stand between two tokens."""
NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*+"
STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'

_GAP = re.compile(GAP)
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_GROUP_MARKS = {a: re.compile(rf'{STRING}|["\{a}\{b}]') for a, b in _CLOSERS.items()}
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{1,2}|.)", re.DOTALL)
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_EXCERPT = 60


class ParseError(InvalidHloError):
    """Text that is not valid HLO. The message starts with `source:line:column:`."""


def token(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` so that it first passes over blanks and comments."""
    return re.compile(f"{GAP}(?:{pattern})", re.ASCII)


class Scanner:
    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.position = 0

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.match(pattern) or self.expected(what)

    def peek(self) -> str:
        """Move to the next token and return its first character, or nothing at the end."""
        self.match(_GAP)
        return self.text[self.position : self.position + 1]

    def accept(self, symbol: str) -> bool:
        found = bool(self.peek()) and self.text.startswith(symbol, self.position)
        if found:
            self.position += len(symbol)
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.expected(f"'{symbol}'")

    def continues(self, closer: str) -> bool:
        """After an item of a list: pass a comma and return True, or `closer` and return False."""
        if self.accept(","):
            return True
        if not self.accept(closer):
            self.expected(f"',' or '{closer}'")
        return False

    def skip_group(self) -> None:
        """Move from an opening bracket to just past its partner."""
        end = group_end(self.text, self.position)
        if end is None:
            self.fail(f"this '{self.text[self.position]}' is never closed")
        self.position = end

    def expected(self, what: str) -> NoReturn:
        self.peek()
        words = self.text[self.position : self.position + 20].split()
        self.fail(f"expected {what}, found {repr(words[0]) if words else 'the end of the text'}")

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        at = self.position if position is None else position
        line, start = self.text.count("\n", 0, at) + 1, self.text.rfind("\n", 0, at) + 1
        before = self.text[max(start, at - _EXCERPT) : at].lstrip()
        after = self.text[at : at + _EXCERPT].partition("\n")[0].rstrip()
        excerpt = "".join(c if c.isprintable() else " " for c in before + after)
        raise ParseError(
            f"{self.source}:{line}:{at - start + 1}: {message}\n  {excerpt}\n  {' ' * len(before)}^"
        ) from None


def group_end(text: str, start: int) -> int | None:
    """The position just past the partner of the bracket at `start`, passing over strings."""
    opener, depth = text[start], 0
    for mark in _GROUP_MARKS[opener].finditer(text, start):
        if mark[0] == '"':
            break
        depth += (mark[0] == opener) - (mark[0] == _CLOSERS[opener])
        if depth == 0:
            return mark.end()
    return None


def unquote(text: str) -> str:
    """Read a string with C's escapes. Bytes that are not UTF-8 survive as surrogates."""

    def byte(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        if code[0] in b"01234567":
            return bytes([int(code, 8)])
        return bytes([int(code[1:], 16) if code[1:] else _CONTROLS.get(code[0], code[0])])

    if "\\" not in text:
        return text[1:-1]
    return _ESCAPE.sub(byte, _encoded(text[1:-1])).decode(errors="surrogateescape")


def quote(text: str) -> str:
    def escape(byte: re.Match[bytes]) -> bytes:
        return b"\\" + (byte[0] if byte[0] in b'"\\' else b"%03o" % byte[0][0])

    return f'"{_NEEDS_ESCAPE.sub(escape, _encoded(text)).decode()}"'


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
