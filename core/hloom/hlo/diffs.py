"""Show how two graphs differ, leaving aside names, metadata and the order of their text."""

from __future__ import annotations

import collections
import difflib
from collections.abc import Mapping
from typing import Any

from hloom.hlo.graph import Computation, Instruction, post_order
from hloom.hlo.module import Module
from hloom.hlo.ops import OPS
from hloom.hlo.printer import computation_text

Place = tuple[str, int]
"""An opcode, and how many of its kind come earlier."""


def graph_diff(expected: Module, actual: Module) -> str:
    """A unified diff, or nothing. Both entries are printed with the names in `expected`."""
    names = {place: inst.name for inst, place in _places(expected.entry).items()}
    wanted, got = (_canonical_lines(module, names) for module in (expected, actual))
    return "\n".join(difflib.unified_diff(wanted, got, "expected", "actual", n=10, lineterm=""))


def _canonical_lines(module: Module, entry_names: Mapping[Place, str]) -> list[str]:
    def callees(computation: Computation) -> list[Computation]:
        return [c for inst in _places(computation) for c in inst.called_computations]

    twins: dict[Computation, Computation] = {}
    names: dict[str, str] = {}  # By body: a pass may share a computation or copy it.
    for computation in post_order((module.entry, *module.spare), callees):
        labels = entry_names if computation is module.entry else {}
        twin = twins[computation] = _renamed(computation.clone(twins), labels)
        twin.name = names.setdefault(computation_text(twin), f"computation.{len(names)}")
    twins[module.entry].name = "ENTRY main"
    texts = dict.fromkeys(map(computation_text, twins.values()))
    return "\n".join(texts).splitlines()


def _renamed(computation: Computation, names: Mapping[Place, str]) -> Computation:
    twins: dict[Instruction, Instruction] = {}
    for inst, place in _places(computation).items():
        operands, name = [twins[x] for x in inst.operands], names.get(place, "{}.{}".format(*place))
        twins[inst] = Instruction(inst.opcode, inst.shape, operands, _settings(inst), name=name)
        for predecessor in inst.control_predecessors:
            twins[inst].run_after(twins[predecessor])
    return Computation("", twins[computation.root], twins.values())


def _places(computation: Computation) -> dict[Instruction, Place]:
    """The instructions in an order that depends on the graph alone."""
    unused = [inst for inst in computation.instructions if not inst.users]
    unused.sort(key=lambda inst: (inst.opcode, str(inst.shape)))
    starts = (*computation.parameters, computation.root, *unused)
    counts: collections.Counter[str] = collections.Counter()
    places = {}
    for inst in post_order(starts, lambda inst: inst.predecessors):
        places[inst] = inst.opcode, counts[inst.opcode]
        counts[inst.opcode] += 1
    return places


def _settings(inst: Instruction) -> dict[str, Any]:
    """The attributes that differ from their defaults, in order of name."""
    defaults = OPS[inst.opcode].attributes if inst.opcode in OPS else {}
    attributes = sorted(inst.attrs.items())
    return {k: v for k, v in attributes if k == "literal" or v != defaults.get(k)}
