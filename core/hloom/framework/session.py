"""Plugins, a config and flags, resolved together and ready to load and compile modules."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hloom import hlo
from hloom.errors import HloomError, PluginError
from hloom.files import PathLike
from hloom.framework import flag_syntax, pipeline
from hloom.framework.blame import blame
from hloom.framework.builtin import VERIFIER
from hloom.framework.collector import collector_paused
from hloom.framework.compilation import Compilation
from hloom.framework.config import PassStep
from hloom.framework.flags import Assignment
from hloom.framework.logging import log_levels, warn_of_unknown_modules
from hloom.framework.plugins import Plugins

if TYPE_CHECKING:
    from hloom.framework.config_reader import ConfigLike
    from hloom.runtime.executable import Executable

FlagsLike = Mapping[str, object] | Sequence[str]
"""Values by name, or words as on the command line."""
PassesLike = str | Sequence[str | Mapping[str, Any]]
"""A comma list of names, or the items of a config's `passes`."""


class Session:
    """The settings of a compilation. The environment and config files are read when it is made."""

    def __init__(
        self,
        backend: str | None = None,
        config: ConfigLike | None = None,
        flags: FlagsLike | None = None,
        plugins: Iterable[object] = (),
        passes: PassesLike | None = None,
    ) -> None:
        from hloom.framework.config_reader import ConfigReader  # `hloom --help` needs no YAML.

        self.plugins = Plugins.including(plugins)
        self.config = ConfigReader(self.plugins, backend).read(config, passes)
        defaults = self.plugins.flags
        assignments = (
            *self.config.flags,
            *flag_syntax.from_environment(defaults),
            *_assignments(flags),
        )
        self.flags = defaults.assigned(assignments, self.config.backend)
        warn_of_unknown_modules(self.flags.vlog, self.plugins.loaded.values())
        self.pipeline = pipeline.selected(self.config.pipeline, self.flags, self.plugins.passes)
        """The config's pipeline, less the passes that flags switch off."""

    def with_flags(self, flags: FlagsLike) -> Session:
        """Return a session like this one, with more flags set. Its pipeline stays as it is."""
        twin = copy.copy(self)
        twin.flags = self.flags.assigned(_assignments(flags), self.config.backend)
        return twin

    def with_added_passes_only(self) -> Session:
        """Return a session like this one, without the passes of a back end's own config."""
        twin = copy.copy(self)
        twin.pipeline = self.pipeline.spliced(
            lambda step: () if isinstance(step, PassStep) and step.is_from_backend else None
        )
        return twin

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Apply the log levels, and let `hloom.evaluate` find the plugins' custom calls."""
        with log_levels(self.flags.vlog), self.plugins.custom_calls.active():
            yield

    def load(self, path: PathLike, **options: object) -> hlo.Module:
        """Read a file with the front end that accepts it."""
        if not isinstance(path, str | os.PathLike) or "{\n" in str(path):
            raise HloomError("hloom.load takes the path of a file; hloom.parse reads HLO text")
        path = Path(path)
        for frontend in sorted(self.plugins.frontends, key=lambda each: each.accepts is None):
            culprit = f"front end '{frontend.name}' of plugin '{frontend.owner}'"
            with blame(culprit, prefix=False), log_levels(self.flags.vlog):
                if frontend.accepts is None or frontend.accepts(path):
                    signature = inspect.signature(frontend.read)
                    offers = {"flags": self.flags, "hooks": self.plugins.hooks}
                    options |= {k: v for k, v in offers.items() if k in signature.parameters}
                    try:
                        signature.bind(path, **options)
                    except TypeError as error:
                        raise HloomError(f"{path}: front end '{frontend.name}': {error}") from None
                    return frontend.read(path, **options)
        raise HloomError(f"{path}: no front end reads such a file")

    def optimize(self, module: hlo.Module) -> hlo.Module:
        """Return an optimized copy of the module."""
        with self.active(), collector_paused(), self._running(compilation := self._begin(module)):
            return compilation.module

    def compile(self, module: hlo.Module) -> Executable:
        backend = self.plugins.backends[self.config.backend]
        planned = {step.name for _, step in self.pipeline.walk() if isinstance(step, PassStep)}
        for name in backend.requires:
            if name not in planned:
                listed = any(step.name == name for _, step in self.config.pipeline.walk())
                cause = "a flag switches it off" if listed else "the config leaves it out"
                raise HloomError(f"back end '{backend.name}' needs the pass '{name}', but {cause}")

        crashes: list[Exception] = []

        def build() -> Executable:
            with self._running(compilation):
                try:
                    executable = backend.compile(compilation)
                except Exception as error:
                    # A crash here must not pass for a refusal of the module, so it keeps its type.
                    if not isinstance(error, HloomError):
                        error.add_note(f"in back end '{backend.name}' of plugin '{backend.owner}'")
                        crashes.append(error)
                    raise
                compilation.notify("compiled", executable)
            return executable

        with self.active(), collector_paused():
            compilation = self._begin(module)
            hooks = self.plugins.hooks
            try:
                supplied = hooks.hloom_compile(session=self, compilation=compilation, compile=build)
            except PluginError as error:
                if error.__cause__ not in crashes:
                    raise
                # The hook that called the back end is not at fault.
                raise crashes[-1] from crashes[-1].__cause__
            return supplied or build()

    @contextlib.contextmanager
    def _running(self, compilation: Compilation) -> Iterator[None]:
        """Run the passes, then the block."""
        try:
            with self.active():
                pipeline.Runner(compilation).run(self.pipeline, self.plugins.passes[VERIFIER])
                yield
        finally:
            compilation.notify("finished")

    def _begin(self, module: hlo.Module) -> Compilation:
        if not isinstance(module, hlo.Module):
            raise HloomError(
                f"expected a module, not {type(module).__name__}; "
                "make one with hloom.parse(text) or hloom.load(path)"
            )
        plugins = self.plugins
        return Compilation(module.clone(), self.flags, plugins.hooks, plugins.custom_calls)


def _assignments(flags: FlagsLike | None) -> Iterator[Assignment]:
    if isinstance(flags, Mapping):
        for name, value in flags.items():
            if value is None:
                raise HloomError(f"flags=: flag '{name}' is None; leave it out to keep its value")
            yield Assignment(name, value, "flags=")
    elif isinstance(flags, str):
        yield from (flag_syntax.assignment(word, "flags=") for word in flag_syntax.split(flags))
    elif isinstance(flags, Iterable):
        yield from (flag_syntax.assignment(str(word), "command line") for word in flags)
    elif flags is not None:
        raise HloomError(f"flags= takes a dict of values by name, not {type(flags).__name__}")
