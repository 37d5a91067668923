"""The ways in which one instruction can be computed block by block."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from hloom.hlo import Instruction, match


class Cut(NamedTuple):
    """The dimension to cut in the result and in each operand.

    None for an operand means that each block reads all of it, and for the result that the blocks'
    results are added up.
    """

    result: int | None
    operands: tuple[int | None, ...]


def cuts(inst: Instruction) -> Iterator[Cut]:
    is_pinned = inst.control_predecessors or inst.control_successors or inst.has_side_effects
    if is_pinned or not all(x.shape.is_array and x.shape.size for x in (inst, *inst.operands)):
        return
    dims, count = range(inst.shape.rank), len(inst.operands)
    match inst.opcode:
        case "dot" if count == 2:
            yield from _dot_cuts(inst)
        case "reduce":
            reduced = inst.attr("dimensions")
            kept = (d for d in range(inst.operands[0].shape.rank) if d not in reduced)
            yield from (Cut(i, (d, None)) for i, d in enumerate(kept))
            yield from (Cut(None, (d, None)) for d in reduced if _is_sum(inst))
        case "broadcast":
            source = {d: i for i, d in enumerate(inst.attr("dimensions"))}
            for d in dims:
                is_copied = d in source and inst.operands[0].shape.dims[source[d]] > 1
                yield Cut(d, (source[d] if is_copied else None,))
        case "transpose":
            yield from (Cut(i, (d,)) for i, d in enumerate(inst.attr("dimensions")))
        case "reshape":
            source_of = {place: d for d, place in enumerate(_places(inst.operands[0]))}
            places = enumerate(_places(inst))
            yield from (Cut(d, (source_of[place],)) for d, place in places if place in source_of)
        case "slice" | "concatenate":
            sizes = inst.operands[0].shape.dims
            whole = (d for d in dims if d not in inst.attrs.get("dimensions", ()))
            yield from (Cut(d, (d,) * count) for d in whole if sizes[d] == inst.shape.dims[d])
        case _ if inst.is_elementwise or inst.opcode in ("clamp", "select"):
            for d in dims:
                yield Cut(d, tuple(d if x.shape.rank else None for x in inst.operands))


def _dot_cuts(dot: Instruction) -> Iterator[Cut]:
    batch = dot.attr("lhs_batch_dims"), dot.attr("rhs_batch_dims")
    contracted = dot.attr("lhs_contracting_dims"), dot.attr("rhs_contracting_dims")
    rows, columns = (
        [d for d in range(x.shape.rank) if d not in (*batch[side], *contracted[side])]
        for side, x in enumerate(dot.operands)
    )
    sources = (*zip(*batch, strict=True), *((d, None) for d in rows), *((None, d) for d in columns))
    yield from itertools.starmap(Cut, enumerate(sources))
    if _may_accumulate(dot):
        yield from (Cut(None, pair) for pair in zip(*contracted, strict=True))


def _is_sum(reduce: Instruction) -> bool:
    combiner = reduce.attr("to_apply")
    adds = combiner.root.opcode == "add" and {*combiner.root.operands} == {*combiner.parameters}
    return adds and _may_accumulate(reduce) and match.splat_value(reduce.operands[1]) == 0


def _may_accumulate(inst: Instruction) -> bool:
    """A narrow result would be rounded after each block, instead of once."""
    return inst.dtype.bits >= 32


def _places(inst: Instruction) -> Iterator[tuple[int, int]]:
    """For each dimension, how many elements the slower ones count, and its own size."""
    dims = inst.shape.dims
    return zip(itertools.accumulate(dims, operator.mul, initial=1), dims, strict=False)
