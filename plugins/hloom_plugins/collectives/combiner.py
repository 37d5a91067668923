"""Each all-reduce makes the ranks wait for one another, however little it carries."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

from hloom import hlo

_MOST_OPERANDS = 64  # The kernel that packs them takes time to compile.


def combine(computation: hlo.Computation, most_bytes: int) -> None:
    # Two with equally long chains of side effects before them cannot depend on each other.
    depths: dict[hlo.Instruction, int] = {}
    alike: dict[Hashable, list[hlo.Instruction]] = {}
    structure = functools.cache(hlo.structure_key)
    for inst in computation.post_order():
        depths[inst] = inst.has_side_effects + max(
            map(depths.__getitem__, inst.predecessors), default=0
        )
        is_pinned = inst.control_predecessors or inst.control_successors
        if inst.opcode == "all-reduce" and not is_pinned and inst.shape.byte_size < most_bytes:
            reducer = inst.attr("to_apply")
            key = (
                depths[inst],
                (hlo.reducer_opcode(reducer) or structure(reducer), reducer.root.dtype),
                inst.attr("replica_groups"),
                inst.attr("channel_id") is None,
                inst.attr("use_global_device_ids"),
            )
            alike.setdefault(key, []).append(inst)
    for candidates in alike.values():
        for batch in _batches(candidates, most_bytes):
            if len(batch) > 1:
                _merge(batch)


def _batches(candidates: list[hlo.Instruction], most_bytes: int) -> Iterator[list[hlo.Instruction]]:
    batch: list[hlo.Instruction] = []
    size = operands = 0
    for inst in candidates:
        size, operands = size + inst.shape.byte_size, operands + len(inst.operands)
        if size > most_bytes or operands > _MOST_OPERANDS:
            yield batch
            batch, size, operands = [], inst.shape.byte_size, len(inst.operands)
        batch.append(inst)
    yield batch


def _merge(batch: list[hlo.Instruction]) -> None:
    operands = [x for inst in batch for x in inst.operands]
    shape = hlo.Shape.tuple_of(leaf for inst in batch for _, leaf in inst.shape.leaves())
    merged = batch[0].computation.add(batch[0].clone(operands, shape, sharding=None))
    results = (hlo.get_tuple_element(merged, i) for i in range(len(operands)))
    for inst in batch:
        parts = [next(results) for _ in inst.operands]
        inst.replace_with(hlo.tuple(*parts) if inst.shape.is_tuple else parts[0])
