"""Compare computations by what they compute, whatever things are called."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

from hloom.hlo import ops
from hloom.hlo.graph import Computation, Instruction, post_order
from hloom.hlo.literals import ELIDED


def structure_key(computation: Computation) -> bytes:
    """A digest of the graph and all that it calls: ops, shapes, layouts and attributes.

    Names, metadata, dead instructions and the order of the text do not count. Constants count by
    their bytes, so 0.0 and -0.0 differ, and an elided constant equals only itself.
    """
    keys: dict[Computation, bytes] = {}
    for c in post_order([computation], lambda c: c.callees):
        keys[c] = _digest(c, keys)
    return keys[computation]


def _digest(computation: Computation, keys: dict[Computation, bytes]) -> bytes:
    digest = hashlib.sha256(repr(sorted(computation.attrs.items())).encode())
    order = post_order((*computation.parameters, *computation.ends), lambda x: x.predecessors)
    numbers = {inst: number for number, inst in enumerate(order)}
    for inst in order:
        inputs = [[numbers[x] for x in xs] for xs in (inst.operands, inst.control_predecessors)]
        attributes = sorted((k, _plain(v, inst, keys)) for k, v in _explicit_attributes(inst))
        digest.update(ascii((inst.opcode, inst.shape, inputs, attributes, inst.is_root)).encode())
    return digest.digest()


def _explicit_attributes(inst: Instruction) -> Iterator[tuple[str, Any]]:
    defaults = ops.OPS[inst.opcode].attributes if inst.opcode in ops.OPS else {}
    return ((k, v) for k, v in inst.attrs.items() if k == "literal" or v != defaults.get(k))


def _plain(value: Any, owner: Instruction, keys: dict[Computation, bytes]) -> Any:
    if isinstance(value, Computation):
        return keys[value]
    if isinstance(value, tuple):
        return [_plain(part, owner, keys) for part in value]
    if value is ELIDED:
        return id(owner)
    if hasattr(value, "tobytes"):
        return hashlib.sha256(value.tobytes()).digest()
    return value
