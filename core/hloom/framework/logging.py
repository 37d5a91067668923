"""Warnings, and verbose logging with a level for each module, like XLA's VLOG."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from hloom.errors import HloomError, suggestion

ENVIRONMENT_VARIABLE = "HLOOM_VLOG"


class Levels:
    """A parsed "1,graph=10": a bare level is for all modules, and a named one for that module."""

    def __init__(self, text: str) -> None:
        self.by_name: dict[str, int] = {}
        for entry in filter(None, map(str.strip, text.split(","))):
            name, _, level = entry.rpartition("=")
            if not (level.isdecimal() and len(level) < 10):
                raise HloomError(f"'{entry}' is no log level; write LEVEL or MODULE=LEVEL")
            self.by_name[name.replace("-", "_")] = int(level)
        self.highest = max(self.by_name.values(), default=0)

    def of(self, module: str) -> int:
        """A name covers each module whose dotted path holds it, so a package covers its files."""
        path = f".{module}."
        levels = (n for name, n in self.by_name.items() if not name or f".{name}." in path)
        return max(levels, default=0)


_active: ContextVar[Levels | None] = ContextVar("hloom_log_levels", default=None)
warnings_given: ContextVar[int] = ContextVar("hloom_warnings_given", default=0)


@functools.cache
def _from_environment() -> Levels:
    try:
        return Levels(os.environ.get(ENVIRONMENT_VARIABLE, ""))
    except HloomError as error:
        raise HloomError(f"{ENVIRONMENT_VARIABLE}: {error}") from None


def vlog(level: int, message: str, *arguments: object) -> None:
    """Log `message.format(*arguments)` if the caller's module is at `level` (1 or more) or above.

    Nothing is formatted otherwise, so pass instructions as they are, never in an f-string.
    """
    levels = _active.get() or _from_environment()
    if level <= levels.highest and level <= levels.of(sys._getframe(1).f_globals["__name__"]):
        from loguru import logger

        logger.opt(depth=1).bind(vlog_level=level).debug(message, *arguments)


def keep_out_of_caches() -> None:
    """Have caches treat the running compilation as one that warned, and not store it."""
    warnings_given.set(warnings_given.get() + 1)


def warn(message: str) -> None:
    """Give a `RuntimeWarning`. No cache keeps a compilation that warned, so it warns each time."""
    keep_out_of_caches()
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def warn_of_unknown_modules(text: str, plugins: Iterable[object]) -> None:
    """Warn of each name that covers no imported module, and none in a plugin's package."""
    names = [name for name in Levels(text).by_name if name]
    if not names:
        return
    packages = {getattr(plugin, "__name__", "").partition(".")[0] for plugin in plugins}
    paths = [
        (top, *file.relative_to(folder).with_suffix("").parts)
        for top in packages
        for folder in map(Path, getattr(sys.modules.get(top), "__path__", ()))
        for file in folder.rglob("*.py")
    ]
    modules = [*map(".".join, paths), *sys.modules]
    for name in names:
        if not any(f".{name}." in f".{module}." for module in modules):
            hint = suggestion(name, {part for path in paths for part in path})
            warn(f"flag 'vlog': there is no module '{name}'{hint}")


def is_logging(*, besides: str) -> bool:
    """Whether a level is set under any name but `besides`."""
    levels = _active.get() or _from_environment()
    return any(level for name, level in levels.by_name.items() if name != besides)


@contextlib.contextmanager
def log_levels(text: str) -> Iterator[None]:
    """Log at these levels, such as "1,graph=10", inside the block. Empty text changes nothing."""
    token = _active.set(Levels(text) if text else _active.get())
    try:
        yield
    finally:
        _active.reset(token)
