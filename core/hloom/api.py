"""The functions that most users call. Each reads the flags and the config anew."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from hloom.errors import HloomError
from hloom.framework.config import PassStep
from hloom.framework.config_reader import ConfigLike
from hloom.framework.logging import warn
from hloom.framework.plugins import Plugins
from hloom.framework.session import Session

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from hloom import hlo
    from hloom.files import PathLike
    from hloom.framework.session import FlagsLike, PassesLike
    from hloom.runtime.executable import Executable


def load(
    path: PathLike,
    *,
    flags: FlagsLike | None = None,
    plugins: Iterable[object] = (),
    **options: object,
) -> hlo.Module:
    """Read a module from a file. `options` go to the front end that accepts the file."""
    return Session(flags=flags, plugins=plugins).load(path, **options)


def optimize(
    module: hlo.Module,
    passes: PassesLike | None = None,
    *,
    backend: str | None = None,
    config: ConfigLike | None = None,
    flags: FlagsLike | None = None,
    plugins: Iterable[object] = (),
) -> hlo.Module:
    """Return a copy of `module` after `passes`, or else after the config's pipeline.

    A pass with options is written as in a config: `{"algsimp": {"layout_sensitive": True}}`.
    """
    return Session(backend, config, flags, plugins, passes).optimize(module)


def compile(
    module: hlo.Module,
    backend: str | None = None,
    config: ConfigLike | None = None,
    flags: FlagsLike | None = None,
    plugins: Iterable[object] = (),
) -> Executable:
    """Compile a module into a program that is called with NumPy arrays.

    Args:
        module: It is left as it was.
        backend: By default the one that the config names, or else "cpu".
        config: A name, a YAML file or a dict. By default the back end's own.
        flags: Values by name. They override the config and the environment.
        plugins: Besides the installed ones: module names, `.py` files, or objects with hooks.
    """
    return Session(backend, config, flags, plugins).compile(module)


def jit(
    function: Callable[..., Any] | None = None,
    backend: str | None = None,
    *,
    config: ConfigLike | None = None,
    flags: FlagsLike | None = None,
    plugins: Iterable[object] = (),
    **options: Any,
) -> Callable[..., Any]:
    """Stand where `jax.jit` would, and take its options, such as `static_argnums`.

    The other arguments are those of `compile`. Without a function, return a decorator.
    """
    options |= {"backend": backend, "config": config, "flags": flags, "plugins": plugins}
    if function is None:
        return functools.partial(jit, **options)
    hooks = Plugins.including(plugins).hooks
    compiled: Callable[..., Any] | None = hooks.hloom_jit(function=function, options=options)
    if compiled is None:
        raise HloomError(f"no plugin can compile {function!r}")
    return compiled


def inside_xla(
    passes: PassesLike | None = None,
    *,
    config: ConfigLike | None = None,
    flags: FlagsLike | None = None,
    plugins: Iterable[object] = (),
) -> AbstractContextManager[None]:
    """Return a context in which stock XLA runs `passes`, or a config's, on all that JAX compiles.

    XLA's pipeline stands in for a back end's own: of a config that extends one, only the steps
    that it adds are run. The other arguments are those of `optimize`.
    """
    if passes is None and config is None:
        raise HloomError("hloom.inside_xla needs passes or a config")
    session = Session(None, config, flags, plugins, passes).with_added_passes_only()
    if not any(isinstance(step, PassStep) for _, step in session.pipeline.walk()):
        warn("hloom.inside_xla has no pass to run; it leaves out those of a back end's own config")
    hooks = session.plugins.hooks
    context: AbstractContextManager[None] | None = hooks.hloom_inside_xla(session=session)
    if context is None:
        raise HloomError("no plugin can run passes inside XLA")
    return context
