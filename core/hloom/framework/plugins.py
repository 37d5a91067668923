"""Finding and loading plugins, and collecting what they offer."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import inspect
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy

from hloom.errors import HloomError, PluginError, suggestion
from hloom.framework import builtin, hookspecs
from hloom.framework.blame import blame
from hloom.framework.collector import collector_paused
from hloom.framework.flags import Flag, Flags
from hloom.framework.registries import (
    Backends,
    Commands,
    Configs,
    Frontends,
    Hookspecs,
    Passes,
    Registry,
)

if TYPE_CHECKING:
    from hloom.evaluator.custom_calls import CustomCalls

Table = TypeVar("Table", bound=Registry[Any])

_SWITCH_OFF = "no:"


class Plugins:
    """The installed plugins and some more, with all that they registered."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self.hooks = self._manager.hook
        with collector_paused():
            self._load(list(extra))
        self._misfits: list[tuple[str, str]] = []
        self._call("hloom_add_hookspecs", Hookspecs(self._add_hookspecs))
        self._check_hook_names()
        self._blame_crashes_in_hooks()

        flag_table = Registry[Flag]("flag")
        self.flags = Flags(flag_table)
        self._call("hloom_add_flags", self.flags, flag_table)
        self.passes = self._fill("hloom_add_passes", Passes())
        self.backends = self._fill("hloom_add_backends", Backends())
        self.frontends = self._fill("hloom_add_frontends", Frontends())
        self.configs = self._fill("hloom_add_configs", Configs())

    @staticmethod
    def including(extra: object) -> Plugins:
        """Each of `extra` is a module's name, a `.py` file, an object with hooks, or "no:NAME"."""
        if isinstance(extra, str) or not isinstance(extra, Iterable):
            extra = () if extra is None else [extra]
        listed = list(extra)
        return Plugins(listed) if listed else _installed_plugins()

    @functools.cached_property
    def custom_calls(self) -> CustomCalls:
        from hloom.evaluator.custom_calls import CustomCalls

        calls = CustomCalls()
        self._call("hloom_add_custom_calls", calls)
        return calls

    @property
    def loaded(self) -> dict[str, object]:
        """Each plugin by name, in the order of loading."""
        return dict(self._manager.list_name_plugin())

    def add_commands(self, commands: Commands) -> None:
        self._fill("hloom_add_commands", commands)

    def _load(self, extra: list[object]) -> None:
        switches = [x for x in extra if isinstance(x, str) and x.startswith(_SWITCH_OFF)]
        self.switched_off = switched_off = {switch.removeprefix(_SWITCH_OFF) for switch in switches}
        installed = [entry.name for entry in _entry_points()]
        for name in switched_off.difference(installed):
            raise HloomError(f"no plugin '{name}' is installed{suggestion(name, installed)}")

        self._register("hloom", builtin)
        for entry in _entry_points():
            if entry.name not in switched_off:
                with blame(self._culprit(entry.name)):
                    self._register(entry.name, entry.load())
        for wanted in extra:
            if wanted not in switches:
                name = self._name_of(wanted)
                with blame(f"plugin '{name}'"):
                    self._register(name, _imported(wanted))

    def _culprit(self, name: str) -> str:
        is_installed = any(entry.name == name for entry in _entry_points())
        return f"plugin '{name}'" + f" (switch it off with -p no:{name})" * is_installed

    def _name_of(self, plugin: object) -> str:
        if isinstance(plugin, str | os.PathLike):
            return str(plugin)
        name: str = getattr(plugin, "__name__", type(plugin).__name__)
        return f"{name}-{id(plugin):x}" if self._manager.has_plugin(name) else name

    def _register(self, name: str, plugin: Any) -> None:
        if self._manager.is_registered(plugin):
            return
        if self._manager.has_plugin(name):
            raise PluginError("another plugin has the same name")
        for hook in dir(plugin):
            if (
                hook.startswith(f"{hookspecs.PROJECT}_")
                and inspect.isroutine(getattr(plugin, hook))
                and self._manager.parse_hookimpl_opts(plugin, hook) is None
                and self._manager.parse_hookspec_opts(plugin, hook) is None
            ):
                raise PluginError(f"{hook} lacks the decorator @hloom.hookimpl")
        try:
            self._manager.register(plugin, name)
        except pluggy.PluginValidationError as error:
            raise PluginError("; ".join(str(error).splitlines())) from None

    def _add_hookspecs(self, specs: Any) -> None:
        try:
            self._manager.add_hookspecs(specs)
        except pluggy.PluginValidationError as error:
            # It is an implementation that does not fit, rather than the specification.
            self._misfits.append((self._manager.get_name(error.plugin) or "", str(error)))

    def _specified_hooks(self) -> list[str]:
        return [name for name, caller in vars(self.hooks).items() if caller.has_spec()]

    def _check_hook_names(self) -> None:
        for name, problem in self._misfits:
            raise PluginError(f"{self._culprit(name)}: {'; '.join(problem.splitlines())}")
        known = self._specified_hooks()
        for name in vars(self.hooks).keys() - known:
            for impl in getattr(self.hooks, name).get_hookimpls():
                if not impl.optionalhook:
                    raise PluginError(
                        f"{self._culprit(impl.plugin_name)}: unknown hook '{name}'"
                        + suggestion(name, known)
                    )

    def _blame_crashes_in_hooks(self) -> None:
        for hook in self._specified_hooks():
            for impl in getattr(self.hooks, hook).get_hookimpls():
                is_wrapper = impl.wrapper or impl.hookwrapper
                if not (is_wrapper or hook.startswith("hloom_add_") or hook == "hloom_jit"):
                    culprit = f"hook {hook} of {self._culprit(impl.plugin_name)}"
                    impl.function = blame(culprit, prefix=False)(impl.function)

    def _fill(self, hook: str, table: Table) -> Table:
        self._call(hook, table, table)
        return table

    def _call(self, hook: str, argument: object, table: Registry[Any] | None = None) -> None:
        """Call each plugin in turn, rather than all at once, to know who added or broke what."""
        for impl in getattr(self.hooks, hook).get_hookimpls():
            if table is not None:
                table.owner = impl.plugin_name
            with blame(self._culprit(impl.plugin_name)):
                impl.function(*[argument for _ in impl.argnames])


@functools.cache
def _entry_points() -> list[importlib.metadata.EntryPoint]:
    found = importlib.metadata.entry_points(group=hookspecs.PROJECT)
    return sorted(found, key=lambda entry: entry.name)


@functools.cache
def _installed_plugins() -> Plugins:
    return Plugins()


def _imported(plugin: object) -> object:
    if not isinstance(plugin, str | os.PathLike):
        return plugin
    if isinstance(plugin, os.PathLike) or plugin.endswith(".py") or os.sep in plugin:
        path = Path(plugin).resolve()
        if path.suffix != ".py" or not path.is_file():
            raise PluginError("there is no such Python file")
        return _run_file(path, path.read_bytes())
    try:
        return importlib.import_module(plugin)
    except ModuleNotFoundError as error:
        if error.name != plugin:
            raise
        raise PluginError("there is no such module; name a file as PATH.py") from None


@functools.lru_cache(maxsize=64)
def _run_file(path: Path, source: bytes) -> ModuleType:
    """Import a file, again only if it was edited. Python's bytecode cache can miss a quick edit."""
    module = ModuleType(f"hloom_plugin_files.{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses and pickle look their module up here.
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
