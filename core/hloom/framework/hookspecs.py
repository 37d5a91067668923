"""The hooks that a plugin may implement. It declares only the parameters that it wants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from hloom.evaluator.custom_calls import CustomCalls
    from hloom.framework.compilation import Compilation, Observer
    from hloom.framework.flags import Flags
    from hloom.framework.registries import Backends, Commands, Configs, Frontends, Hookspecs, Passes
    from hloom.framework.session import Session
    from hloom.runtime.executable import Executable

PROJECT = "hloom"
"""pluggy's project name, the prefix of every hook, and the entry-point group."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
Hooks = pluggy.HookRelay
"""Calls any hook by name, as in `hooks.hloom_conv_targets(backend="cpu")`."""


@hookspec
def hloom_add_hookspecs(hookspecs: Hookspecs) -> None:
    """Define hooks for other plugins to implement, with `hookspecs.add(module_or_class)`."""


@hookspec
def hloom_add_flags(flags: Flags) -> None:
    """Define flags, with `flags.add(name, default=..., help=...)`."""


@hookspec
def hloom_add_passes(passes: Passes) -> None:
    """Offer passes, with `passes.add(name, function)`. A config decides where they run."""


@hookspec
def hloom_add_backends(backends: Backends) -> None:
    """Offer back ends, with `backends.add(name, compile, config=...)`."""


@hookspec
def hloom_add_frontends(frontends: Frontends) -> None:
    """Offer readers of files, with `frontends.add(name, read, accepts=...)`."""


@hookspec
def hloom_add_configs(configs: Configs) -> None:
    """Give configs names for `--config` and `extends`, with `configs.add(name, path)`."""


@hookspec
def hloom_add_custom_calls(calls: CustomCalls) -> None:
    """Say what custom calls compute, with `calls.add(target, evaluate, native=...)`."""


@hookspec
def hloom_add_commands(commands: Commands) -> None:
    """Add subcommands to `hloom`, with `commands.add(click_command)`."""


@hookspec
def hloom_observe(compilation: Compilation) -> Observer | None:
    """Return an observer to follow a compilation that is about to start, or None."""


@hookspec(firstresult=True)
def hloom_compile(
    session: Session, compilation: Compilation, compile: Callable[[], Executable]
) -> Executable | None:
    """Supply the executable for a module that no pass has seen yet, as a cache does, or None.

    `compile()` runs the passes and the back end, and may be called once, now or later.
    """


@hookspec(firstresult=True)
def hloom_jit(
    function: Callable[..., Any], options: Mapping[str, Any]
) -> Callable[..., Any] | None:
    """Return what `hloom.jit(function, **options)` returns, or None to leave it to others.

    `options` always holds `backend`, `config`, `flags` and `plugins`, for `hloom.compile`.
    """


@hookspec(firstresult=True)
def hloom_inside_xla(session: Session) -> AbstractContextManager[None] | None:
    """Return what `hloom.inside_xla` returns, or None to leave it to others."""
