"""The `interpreter` back end, which runs a module op by op on the NumPy evaluator."""

from __future__ import annotations

from typing import Any

import hloom
from hloom import evaluator


@hloom.hookimpl
def hloom_add_backends(backends: hloom.Backends) -> None:
    backends.add("interpreter", Interpreter, config="interpreter")


class Interpreter(hloom.Executable):
    """Run op by op on NumPy: slow, but the reference for what a module means."""

    def __init__(self, compilation: hloom.Compilation) -> None:
        super().__init__(compilation.module)
        self._custom_calls = compilation.custom_calls
        with self._custom_calls.active():
            evaluator.require_support(self.module)

    def run(self, arguments: list[Any]) -> Any:
        with self._custom_calls.active():
            return evaluator.evaluate(self.module, *arguments)
