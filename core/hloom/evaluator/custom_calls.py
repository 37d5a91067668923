"""What custom calls compute. Plugins supply a NumPy function for each, and perhaps native code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from hloom.errors import HloomError
from hloom.framework.blame import blame

if TYPE_CHECKING:
    from hloom.hlo import Instruction

Evaluate = Callable[..., Any]
"""Takes the instruction and the value of each operand, and returns the instruction's value."""

Native = Callable[["Instruction"], Any]
"""Returns a C function `int32 kernel(void **buffers)` for one instruction, as a ctypes function or
an address, or None to use the Python one. `buffers` holds each array among the operands and then
among the results, in the layouts of their shapes. The function returns 0 unless it fails.

With a pair of a function and a ctypes object, the function gets that object's address as a second
argument, so that one function can serve many instructions."""

Exchange = Callable[[str, Any], list[Any]]
"""Takes what is being computed and this rank's value, and returns every rank's value."""

_active: ContextVar[CustomCalls] = ContextVar("active custom calls")


class CustomCalls:
    """The custom-call targets that can be evaluated."""

    def __init__(self) -> None:
        self.targets: dict[str, Evaluate] = {}
        self.native: dict[str, Native] = {}
        self.runnable: set[str] = set()
        """The targets that compiled programs may call."""
        self.exchange: Exchange | None = None
        """How the evaluator's collectives reach the other ranks."""

    def add(
        self,
        target: str,
        evaluate: Evaluate,
        *,
        native: Native | None = None,
        reference_only: bool = False,
    ) -> None:
        """Define a target by `evaluate(inst, *operands)`, which must not write to its operands.

        Compiled programs call it back too, unless there is `native` code, or it is meant as a
        `reference_only`: for the evaluator to check a back end's own kernel against.
        """
        if target in self.targets:
            raise HloomError(f"the custom-call target {target!r} is defined twice")
        self.targets[target] = evaluate
        if native:
            self.native[target] = native
        if not reference_only:
            self.runnable.add(target)

    def evaluate(self, inst: Instruction, operands: Sequence[Any]) -> Any:
        """Run a call's Python function, and check what it returns."""
        from hloom.runtime.arguments import conformed  # Imports NumPy.

        target = inst.attr("custom_call_target")
        with blame(f"the custom call {target!r} at {inst.name}"):
            result = self.targets[target](inst, *operands)
        return conformed(
            result, inst.shape, f"what the custom call {target!r} returns for {inst.name}"
        )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Let the evaluator use these targets within the block, in this thread only."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @staticmethod
    def current() -> CustomCalls:
        """The active targets, or else those of the installed plugins."""
        from hloom.framework.plugins import Plugins

        return _active.get(None) or Plugins.including(()).custom_calls
