"""What custom calls mean to the evaluator. Plugins supply a NumPy function for each target."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from hloom.errors import HloomError

Evaluate = Callable[..., Any]
"""Takes the instruction and the value of each operand, and returns the instruction's value."""

_active: ContextVar[CustomCalls] = ContextVar("active custom calls")


class CustomCalls:
    """The custom-call targets that can be evaluated."""

    def __init__(self) -> None:
        self.targets: dict[str, Evaluate] = {}

    def add(self, target: str, evaluate: Evaluate) -> None:
        """Define a target by `evaluate(inst, *operands)`, which must not write to its operands."""
        if target in self.targets:
            raise HloomError(f"the custom-call target {target!r} is defined twice")
        self.targets[target] = evaluate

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
        return _active.get(CustomCalls())
