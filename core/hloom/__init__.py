"""A tensor compiler for XLA's HLO. Each name here is imported when it is first used."""

import importlib
import time
from typing import TYPE_CHECKING

IMPORTED_AT_NS = time.time_ns()
"""Source files that changed after this may differ from the code that this process runs."""

if TYPE_CHECKING:
    from hloom import hlo as hlo
    from hloom.api import compile as compile
    from hloom.api import inside_xla as inside_xla
    from hloom.api import jit as jit
    from hloom.api import load as load
    from hloom.api import optimize as optimize
    from hloom.errors import HloomError as HloomError
    from hloom.errors import InvalidHloError as InvalidHloError
    from hloom.errors import PluginError as PluginError
    from hloom.errors import UnsupportedError as UnsupportedError
    from hloom.errors import suggestion as suggestion
    from hloom.evaluator import evaluate as evaluate
    from hloom.evaluator.custom_calls import CustomCalls as CustomCalls
    from hloom.files import read_text as read_text
    from hloom.files import write_whole as write_whole
    from hloom.framework.blame import located as located
    from hloom.framework.compilation import Compilation as Compilation
    from hloom.framework.compilation import Observer as Observer
    from hloom.framework.compilation import PassRun as PassRun
    from hloom.framework.flags import Flags as Flags
    from hloom.framework.hookspecs import Hooks as Hooks
    from hloom.framework.hookspecs import hookimpl as hookimpl
    from hloom.framework.hookspecs import hookspec as hookspec
    from hloom.framework.logging import log_levels as log_levels
    from hloom.framework.logging import vlog as vlog
    from hloom.framework.logging import warn as warn
    from hloom.framework.registries import Backends as Backends
    from hloom.framework.registries import Commands as Commands
    from hloom.framework.registries import Configs as Configs
    from hloom.framework.registries import Frontends as Frontends
    from hloom.framework.registries import Hookspecs as Hookspecs
    from hloom.framework.registries import Passes as Passes
    from hloom.framework.session import Session as Session
    from hloom.hlo import parse as parse
    from hloom.hlo.rules import Rules as Rules
    from hloom.runtime.executable import Executable as Executable
else:
    _EXPORTS = {
        "api": "compile inside_xla jit load optimize",
        "errors": "HloomError InvalidHloError PluginError UnsupportedError suggestion",
        "evaluator": "evaluate",
        "evaluator.custom_calls": "CustomCalls",
        "files": "read_text write_whole",
        "framework.blame": "located",
        "framework.compilation": "Compilation Observer PassRun",
        "framework.flags": "Flags",
        "framework.hookspecs": "Hooks hookimpl hookspec",
        "framework.logging": "log_levels vlog warn",
        "framework.registries": "Backends Commands Configs Frontends Hookspecs Passes",
        "framework.session": "Session",
        "hlo": "parse",
        "hlo.rules": "Rules",
        "runtime.executable": "Executable",
    }
    _HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
    __all__ = ["hlo", *_HOMES]  # noqa: PLE0604

    def __getattr__(name: str) -> object:
        if name == "hlo":
            return importlib.import_module("hloom.hlo")
        if name not in _HOMES:
            raise AttributeError(f"module 'hloom' has no attribute '{name}'")
        value = globals()[name] = getattr(importlib.import_module(f"hloom.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
