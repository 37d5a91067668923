"""One module's way through the passes and a back end, and how plugins follow it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, cast

from hloom.framework.blame import blame
from hloom.framework.logging import is_logging, warnings_given

if TYPE_CHECKING:
    from hloom import hlo
    from hloom.evaluator.custom_calls import CustomCalls
    from hloom.framework.flags import Flags
    from hloom.framework.hookspecs import Hooks
    from hloom.hlo.fuel import Rewrite
    from hloom.runtime.executable import Executable


class PassRun(NamedTuple):
    """One run of one pass. All but its name and pipeline are known only after it."""

    name: str
    pipeline: str
    """The name of the innermost pipeline around it."""
    seconds: float = 0.0
    changed: bool = False
    rewrites: Sequence[Rewrite] = ()
    """What it spent fuel on, if the flag `fuel` is set."""


class Observer:
    """Follows one compilation. Override the events of interest; none may edit the module."""

    needs_events = True
    """Unless this is false, the compilation takes place even if its result is in a cache."""

    def before_passes(self) -> None:
        """The module is as the front end made it."""

    def before_pass(self, run: PassRun) -> None:
        """A pass is about to run."""

    def after_pass(self, run: PassRun) -> None:
        """A pass has run, and its result has not been verified yet."""

    def after_passes(self) -> None:
        """The module is optimized. `hloom.optimize` ends here."""

    def artifact(self, suffix: str, text: str) -> None:
        """The back end made something readable, such as LLVM IR with the suffix "ll"."""

    def compiled(self, executable: Executable) -> None:
        """The back end has finished."""

    def finished(self) -> None:
        """The work that began with `before_passes` is over, perhaps with an error."""


_watch: ContextVar[Callable[[Compilation], Observer] | None] = ContextVar("watch", default=None)


class Compilation:
    """What a back end compiles, and what observers look at."""

    def __init__(
        self, module: hlo.Module, flags: Flags, hooks: Hooks, custom_calls: CustomCalls
    ) -> None:
        self.module = module
        """The compilation's own copy, which the passes edit."""
        self.flags = flags
        self.hooks = hooks
        self.custom_calls = custom_calls
        self._earlier_warnings = warnings_given.get()
        self._observers: list[tuple[Observer, str]] = []
        """Each with what to call it if it raises."""
        for impl in reversed(hooks.hloom_observe.get_hookimpls()):
            with blame("hook hloom_observe"):
                observer = impl.function(*[self for _ in impl.argnames])
            if observer is not None:
                name = f"observer {type(observer).__name__} of plugin '{impl.plugin_name}'"
                self._observers.append((cast(Observer, observer), name))
        if make_observer := _watch.get():
            self._observers.append((make_observer(self), "the command's observer"))

    @staticmethod
    @contextlib.contextmanager
    def watching(make_observer: Callable[[Compilation], Observer]) -> Iterator[None]:
        """Add an observer to the block's compilation, and to none that its passes may start."""
        token = _watch.set(make_observer)
        try:
            yield
        finally:
            _watch.reset(token)

    @property
    def is_watched(self) -> bool:
        """Whether an observer, or a log of more than the cache, would miss this compilation."""
        return any(each.needs_events for each, _ in self._observers) or is_logging(besides="cache")

    @property
    def has_warned(self) -> bool:
        """Whether `hloom.warn` was called since it began."""
        return warnings_given.get() > self._earlier_warnings

    @property
    def wants_artifacts(self) -> bool:
        """Whether anybody listens to `emit`, so that its text is worth making."""
        return any(type(each).artifact is not Observer.artifact for each, _ in self._observers)

    def emit(self, suffix: str, text: str) -> None:
        """Hand an artifact, such as generated code, to the observers."""
        self.notify("artifact", suffix, text)

    def notify(self, event: str, *arguments: object) -> None:
        if event == "before_passes":
            _watch.set(None)
        for observer, name in self._observers:
            with blame(name):
                getattr(observer, event)(*arguments)
