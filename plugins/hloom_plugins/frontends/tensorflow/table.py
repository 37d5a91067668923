"""The table of op lowerings, and the hook through which plugins extend it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import hloom

Lower = TypeVar("Lower", bound=Callable[..., Any])


class Lowering(NamedTuple):
    lower: Callable[..., Any]
    outputs: tuple[str, ...]
    stateful: bool
    takes_any: bool
    ignores_inputs: bool


class Ops(dict[str, Lowering]):
    """Lowerings by the name of their TensorFlow op."""

    def add(
        self,
        names: str,
        lower: Callable[..., Any],
        *,
        outputs: Sequence[str] = (),
        stateful: bool = False,
        takes_any: bool = False,
        ignores_inputs: bool = False,
    ) -> None:
        """Lower the ops in `names`, which spaces separate, with `lower(op, *inputs)`.

        It gets a `Context` and an instruction for each input, and returns one instruction or a
        list of them.

        Args:
            outputs: The op's names for its outputs, if it has several. Functions refer to them.
            stateful: The op changes a variable, so it runs if anything is ordered after it.
            takes_any: Inputs may also be tensor lists, resources and strings.
            ignores_inputs: It gets no inputs, and what only they need is pruned.
        """
        lowering = Lowering(lower, tuple(outputs), stateful, takes_any, ignores_inputs)
        self.update(dict.fromkeys(names.split(), lowering))

    def lowers(self, names: str, **traits: Any) -> Callable[[Lower], Lower]:
        """`add` as a decorator."""

        def register(lower: Lower) -> Lower:
            self.add(names, lower, **traits)
            return lower

        return register


BUILT_IN = Ops()
"""Filled by importing the package `ops`."""


@hloom.hookspec
def hloom_add_tensorflow_ops(ops: Ops) -> None:
    """Add or replace lowerings of TensorFlow ops, with `ops.add(name, lower)`."""
