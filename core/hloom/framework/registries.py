"""The tables that plugins fill: passes, back ends, front ends, configs, commands and hooks."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from hloom.errors import HloomError, PluginError, suggestion
from hloom.framework import values
from hloom.framework.blame import located

if TYPE_CHECKING:
    import click

    from hloom import hlo
    from hloom.files import PathLike
    from hloom.framework.compilation import Compilation
    from hloom.framework.flags import Flags
    from hloom.runtime.executable import Executable

Entry = TypeVar("Entry")

NAME = re.compile(r"\w[\w.-]*")
"""What can stand in a config, a comma list and a file name with no quoting."""
_ON_REQUEST = ("flags", "hooks", "changed")


class Registry(Generic[Entry]):
    """Things by name, each with the plugin that it came from."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, Entry] = {}
        self.owners: dict[str, str] = {}
        self.owner = ""
        """The plugin whose hook is running."""

    def register(self, name: str, entry: Entry) -> None:
        if not NAME.fullmatch(name):
            raise PluginError(f"{self.kind} '{name}': use only letters, digits, '-', '_' and '.'")
        if name in self.entries:
            raise PluginError(f"{self.kind} '{name}' is taken by plugin '{self.owners[name]}'")
        self.entries[name], self.owners[name] = entry, self.owner

    def copy(self) -> Registry[Entry]:
        twin = Registry[Entry](self.kind)
        twin.entries, twin.owners = dict(self.entries), dict(self.owners)
        return twin

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            hint = suggestion(str(name), self.entries)
            if not hint and 0 < len(self.entries) <= 10:
                hint = f"; there are {', '.join(sorted(self.entries))}"
            raise HloomError(f"unknown {self.kind} '{name}'{hint}")
        return self.entries[name]

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries.values())


class Pass(NamedTuple):
    name: str
    owner: str
    help: str
    function: Callable[..., object]
    requests: tuple[str, ...]
    """Which of `flags`, `hooks` and `changed` the function declares."""
    options: Mapping[str, Any]
    """What a config may set, with the defaults."""

    def __str__(self) -> str:
        return f"pass '{self.name}' of plugin '{self.owner}'"


class Passes(Registry[Pass]):
    def __init__(self) -> None:
        super().__init__("pass")

    def add(self, name: str, function: Callable[..., object]) -> None:
        """Offer `function(module)`, which edits the module in place, as a pass.

        By declaring them it also receives `flags`, `hooks`, and `changed`: the computations that
        were edited since it last ran, with their callers. Any other parameter is an option that
        configs may set, and needs a default. The docstring's first line is the pass's help.
        """
        if not (isinstance(name, str) and callable(function)):
            raise PluginError("passes.add takes a name, then a function")
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise PluginError(f"pass '{name}' would never run, since it yields or is async")
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise PluginError(f"pass '{name}' must take the module as its first parameter")
        requests = tuple(p.name for p in parameters[1:] if p.name in _ON_REQUEST)
        options = {p.name: p.default for p in parameters[1:] if p.name not in _ON_REQUEST}
        for option, default in options.items():
            with located(f"parameter '{option}' of pass '{name}'"):
                if default is inspect.Parameter.empty:
                    hint = suggestion(option, _ON_REQUEST)
                    raise PluginError(f"an option needs a default{hint}")
                values.type_name(default)
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        self.register(name, Pass(name, self.owner, summary, function, requests, options))


class Backend(NamedTuple):
    name: str
    owner: str
    compile: Callable[[Compilation], Executable]
    config: PathLike
    requires: tuple[str, ...]
    device: Callable[[Flags], str] | None


class Backends(Registry[Backend]):
    def __init__(self) -> None:
        super().__init__("back end")

    def add(
        self,
        name: str,
        compile: Callable[[Compilation], Executable],
        *,
        config: PathLike,
        requires: Iterable[str] = (),
        device: Callable[[Flags], str] | None = None,
    ) -> None:
        """Offer a back end, with its default config and the passes that it cannot do without.

        `device(flags)` describes all about the hardware that the generated code depends on. With
        it, and an `image` on the executables, compiled programs can be cached.
        """
        self.register(name, Backend(name, self.owner, compile, config, tuple(requires), device))


class Frontend(NamedTuple):
    name: str
    owner: str
    read: Callable[..., hlo.Module]
    accepts: Callable[[Path], bool] | None


class Frontends(Registry[Frontend]):
    def __init__(self) -> None:
        super().__init__("front end")

    def add(
        self,
        name: str,
        read: Callable[..., hlo.Module],
        *,
        accepts: Callable[[Path], bool] | None = None,
    ) -> None:
        """Offer `read(path)` for the files that `accepts`, or else for those that no other does.

        `read` may declare `flags` and `hooks`. Its other parameters are `hloom.load`'s options.
        """
        self.register(name, Frontend(name, self.owner, read, accepts))


class Configs(Registry[Path]):
    def __init__(self) -> None:
        super().__init__("config")

    def add(self, name: str, path: PathLike) -> None:
        self.register(name, Path(path))


class Commands(Registry["click.Command"]):
    def __init__(self) -> None:
        super().__init__("command")

    def add(self, command: click.Command) -> None:
        self.register(command.name or "", command)


class Hookspecs(NamedTuple):
    add: Callable[[Any], None]
    """Define the hooks that a module or class marks with `hloom.hookspec`."""
