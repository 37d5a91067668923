"""Count a pass's rewrites, and stop it between two of them, with no help from the pass.

Each edit announces itself before it changes anything. Edits in a row to one instruction are one
rewrite, and so is all that happens inside `one_rewrite`.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_OUR_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)


class Rewrite(NamedTuple):
    action: str
    """The first edit's name, such as "set_attrs", or what `one_rewrite` was told."""
    target: str
    """The name of the instruction or computation that it edits."""
    place: str
    """The file and line in the pass."""
    is_whole: bool
    """Whether it replaces a value at one stroke. Edits in place may be steps of a larger change."""


class OutOfFuel(BaseException):
    """Unwinds a pass. It is no `Exception`, so that the pass's own handlers let it through."""


class Tank:
    """Allows so many rewrites, and as many more as it takes to reach a valid module."""

    def __init__(self, fuel: int, is_valid: Callable[[object], bool]) -> None:
        """`is_valid` is told what was edited last, which is where a fault is likeliest."""
        self.rewrites: list[Rewrite] = []
        self._fuel, self._is_valid = fuel, is_valid
        self._subject: object = None
        self._depth = 0

    @property
    def is_empty(self) -> bool:
        return len(self.rewrites) >= self._fuel

    def _burn(self, subject: object, action: str, code: object, *, is_whole: bool) -> None:
        if self._depth or subject is self._subject:
            return
        if self.is_empty and self._is_valid(self._subject):
            raise OutOfFuel
        self._subject = subject
        self.rewrites.append(Rewrite(action, getattr(subject, "name", ""), _place(code), is_whole))


_tank: ContextVar[Tank | None] = ContextVar("hloom_fuel_tank", default=None)


@contextlib.contextmanager
def drawing_from(tank: Tank | None) -> Iterator[None]:
    """Meter the block's edits, and leave it when the fuel is spent."""
    token = _tank.set(tank)
    try:
        with contextlib.suppress(OutOfFuel):
            yield
    finally:
        _tank.reset(token)
        if tank:
            tank._subject = None


def burn(subject: object, action: str) -> None:
    """Announce an edit in place."""
    if tank := _tank.get():
        tank._burn(subject, action, None, is_whole=False)


@contextlib.contextmanager
def one_rewrite(subject: object, action: str, code: object = None) -> Iterator[None]:
    """Count the block's edits as one rewrite, made by the function `code` or else by the caller."""
    tank = _tank.get()
    if tank is None:
        yield
        return
    tank._burn(subject, action, code, is_whole=True)
    tank._depth += 1
    try:
        yield
    finally:
        tank._depth -= 1


def _place(code: object) -> str:
    if inspect.isfunction(code):
        return f"{code.__code__.co_filename}:{code.__code__.co_firstlineno}"
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_OUR_FILES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
