"""Identify the code that takes part in a compilation, so that any edit changes the cache's key."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import hloom

_OWN_PACKAGES = "hloom", "hloom_plugins"
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_CLOCK_SLACK_NS = 20_000_000  # Files are stamped by a coarser clock.


class UnknowableError(Exception):
    """No key could stand for all that decides this compilation's result."""


class Stamp(NamedTuple):
    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike `modified_ns`, no tool sets this back."""


def stamps(plugins: Mapping[str, object]) -> list[Stamp]:
    """Stamp every file of the plugins' packages, and of the uninstalled code that they import."""
    pending = list(dict.fromkeys(x for item in plugins.items() for x in _roots_of_plugin(*item)))
    own = {root for name in _OWN_PACKAGES for root in _roots_of(name)}
    found: dict[str, list[Stamp]] = {}
    while pending:
        if (root := pending.pop()) not in found:
            found[root] = list(_stamps_under(root))
            if root not in own and not _is_installed(root):
                names = {name for stamp in found[root] for name in _imports_in(stamp)}
                pending += (x for name in names for x in _roots_of(name) if not _is_installed(x))
    everything = sorted(stamp for group in found.values() for stamp in group)
    for stamp in everything:
        if stamp.changed_ns > hloom.IMPORTED_AT_NS - _CLOCK_SLACK_NS:
            raise UnknowableError(f"{stamp.path} has changed since this process imported hloom")
    return everything


@functools.cache
def versions() -> list[str]:
    """Python's version, and the name and version of each installed distribution."""
    names = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            names += [x for x in os.listdir(folder) if x.endswith((".dist-info", ".egg-info"))]
    return [sys.version, *sorted(set(names))]


def _roots_of_plugin(name: str, plugin: object) -> list[str]:
    file = getattr(plugin, "__file__", None)
    if not isinstance(plugin, ModuleType) or not file or plugin.__name__ == "__main__":
        raise UnknowableError(f"plugin '{name}' is no imported module or file, and may have state")
    package, _, rest = plugin.__name__.partition(".")
    return list(getattr(sys.modules.get(package) if rest else plugin, "__path__", [file]))


def _roots_of(name: str) -> list[str]:
    """The folders of a top-level package, or the file of a module, without importing it."""
    try:
        spec = None if name in sys.stdlib_module_names else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def _stamps_under(root: str) -> Iterator[Stamp]:
    paths = [] if os.path.isdir(root) else [root]
    for folder, folders, files in os.walk(root):
        folders[:] = [x for x in folders if x != "__pycache__" and not x.startswith(".")]
        paths += (f"{folder}{os.sep}{name}" for name in files if not name.startswith("."))
    for path in paths:
        status = os.stat(path)
        yield Stamp(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _imports_in(stamp: Stamp) -> frozenset[str]:
    """The top-level names in a file's import statements, inside functions too."""
    if not stamp.path.endswith(".py"):
        return frozenset()
    statements = _IMPORT.findall(Path(stamp.path).read_bytes())
    items = (item for first, listed in statements for item in (first or listed).split(b","))
    return frozenset(x.split()[0].partition(b".")[0].decode() for x in items if x.strip())
