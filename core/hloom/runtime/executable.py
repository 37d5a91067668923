"""What a back end returns: a compiled program that is called with NumPy arrays."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from hloom import hlo
    from hloom.runtime.arguments import Checker
    from hloom.runtime.planner import Plan
    from hloom.runtime.steps import Step


class NativeEntry(NamedTuple):
    """How native code runs a program without Python: `int32 function(context, void **buffers)`.

    `buffers` holds the address of each array among the parameters, then of each among the
    results, laid out as the executable's `signature` says. Any thread may call at any time for as
    long as the executable lives. A GPU program finds one more word in `buffers`: its stream.

    The result is 0, or 1 if memory ran out. 2 says that a custom call or the GPU failed, and
    `take_failure` on the same thread then says why. With 3, a signal has ended a loop early, and
    Python raises the handler's exception as soon as it runs again.
    """

    function: int
    context: int
    platform: str = "cpu"
    """Whose memory the addresses are in: "cpu" or "cuda"."""


class Image(Protocol):
    """An executable in a form that can be pickled, for another process on the same device."""

    def load(self, module: hlo.Module) -> Executable:
        """Make the executable again. `module` is the unoptimized one: it names the parameters."""


class Timing(NamedTuple):
    """How often a step of a plan ran, and how long that took in all."""

    step: Step
    runs: int
    seconds: float


class Executable(abc.ABC):
    """A compiled program."""

    plan: Plan | None = None
    """The schedule and buffer assignment, from back ends that make them."""
    native: NativeEntry | None = None
    ir: str | None = None
    """The generated code, if a flag asked to embed it."""
    image: Image | None = None
    """What a cache may store, from back ends that describe their device."""
    key: bytes | None = None
    """A digest of all that the program was made from, if a cache has worked one out."""
    is_reused: bool = False
    """Whether it came from a cache."""
    take_profile: Callable[[], list[Timing]] | None = None
    """Under `xla_hlo_profile`, returns the timings since it was last called."""

    def __init__(self, module: hlo.Module) -> None:
        self.module = module
        """The optimized module."""
        self.signature = module.entry_layout or module.entry.signature
        self.donations: dict[int, int] = {}
        """Those of `hlo.donations` that it uses. `native` needs each pair at one address."""

    @abc.abstractmethod
    def run(self, arguments: list[Any]) -> Any:
        """Compute the result from NumPy arrays, and tuples of them, that fit the signature.

        They are in the machine's byte order, but may be strided, unaligned or read-only.
        """

    def __call__(self, *arguments: Any) -> Any:
        """Return an array, or tuples that mirror the root's shape."""
        return self.run(self._checker.checked(arguments))

    @functools.cached_property
    def _checker(self) -> Checker:
        from hloom.runtime.arguments import Checker  # Imports NumPy.

        return Checker(self.module)
