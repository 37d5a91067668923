"""Prune each function to what is needed, and find every op that cannot be lowered."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import hloom
from hloom_plugins.frontends.tensorflow.graph import (
    VARIABLES,
    Function,
    Node,
    check_nesting,
    ordered,
    reached,
)
from hloom_plugins.frontends.tensorflow.library import Library

_SOURCES = "_Arg", "Placeholder", *VARIABLES
_NAMES_SHOWN = 5


class Schedule(NamedTuple):
    function: Function
    nodes: list[Node]
    """What has to be lowered, in an order that respects control edges too."""
    has_effects: bool
    depth: int


def prerequisites(library: Library, *, controls: bool = True) -> Callable[[Node], list[Node]]:
    """A function from a node to those that it needs."""

    def of(node: Node) -> list[Node]:
        is_read = node.op not in library.ops or not library.ops[node.op].ignores_inputs
        return [x.node for x in node.inputs if is_read] + (node.controls if controls else [])

    return of


class Schedules:
    """The schedule of the main graph, and by name those of the functions that it may call."""

    def __init__(self, main: Function, library: Library) -> None:
        self._library = library
        self.by_name: dict[str, Schedule] = {}
        self.main = self._schedule(main, [])
        self._refuse_unsupported_ops()

    @functools.cached_property
    def readers(self) -> dict[Node, list[tuple[Node, int]]]:
        """For each node, those that read it, and as which input."""
        found = defaultdict(list)
        for schedule in self.main, *self.by_name.values():
            for node in schedule.nodes:
                for place, x in enumerate(node.inputs):
                    found[x.node].append((node, place))
        return found

    def _schedule(self, function: Function, callers: list[str]) -> Schedule:
        edges = prerequisites(self._library)
        order = ordered(reached(function.roots, edges), edges)
        callees = {
            node: [self._callee(x, callers) for x in self._library.callees(node)] for node in order
        }
        effects = [node for node in order if self._has_effects(node, callees[node])]
        # A control edge orders side effects. It gives no reason to compute anything else.
        wanted = [*(x.node for x in function.results), *effects]
        needed = set(reached(wanted, prerequisites(self._library, controls=False)))
        depth = max((callee.depth + 1 for node in order for callee in callees[node]), default=0)
        check_nesting(depth)
        return Schedule(function, [node for node in order if node in needed], bool(effects), depth)

    def _callee(self, name: str, callers: list[str]) -> Schedule:
        if name in callers:
            chain = " → ".join([*callers[callers.index(name) :], name])
            raise hloom.UnsupportedError(f"function '{name}' is recursive: {chain}")
        if name not in self.by_name:
            check_nesting(len(callers) + 1)
            self.by_name[name] = self._schedule(self._library.find(name), [*callers, name])
        return self.by_name[name]

    def _has_effects(self, node: Node, callees: Iterable[Schedule]) -> bool:
        lowering = self._library.ops.get(node.op)
        is_stateful = lowering.stateful if lowering else self._is_unknown(node)
        return is_stateful or any(callee.has_effects for callee in callees)

    def _is_unknown(self, node: Node) -> bool:
        return not (node.op in self._library.ops or node.op in self._library or node.op in _SOURCES)

    def _refuse_unsupported_ops(self) -> None:
        places: dict[str, list[str]] = defaultdict(list)
        for schedule in self.main, *self.by_name.values():
            name = schedule.function.name
            is_plain = schedule is self.main or name in self._library.local
            for node in filter(self._is_unknown, schedule.nodes):
                places[node.op].append(node.name if is_plain else f"{node.name} in {name}")
        if places:
            lines = (f"\n  {op}: {listed(places[op])}" for op in sorted(places))
            raise hloom.UnsupportedError(
                "the outputs need ops that have no lowering, and are no function of the local "
                f"library or the graph's:{''.join(lines)}"
            )


def listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
