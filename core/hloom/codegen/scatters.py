"""Where a scatter puts each of its updates."""

from __future__ import annotations

from collections.abc import Callable

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import ZERO, Position
from hloom.codegen.kernel import INDEX, Kernel
from hloom.codegen.values import Value


def single_dims(scatter: hlo.Instruction) -> tuple[int, ...]:
    """The operand's dimensions that a window of updates lacks."""
    return (*scatter.attr("inserted_window_dims"), *scatter.attr("input_batching_dims"))


def corner(
    k: Kernel, scatter: hlo.Instruction, batch: Position, load: Callable[[indexing.Read], Value]
) -> tuple[Position, Value]:
    """Where one window of updates begins, and whether all of it lies inside the operand."""
    dims, indexed = scatter.operands[0].shape.dims, scatter.attr("scatter_dims_to_operand_dims")
    window = [scatter.operands[-1].shape.dims[d] for d in scatter.attr("update_window_dims")]
    spanned = (d for d in range(len(dims)) if d not in single_dims(scatter))
    sizes = dict(zip(spanned, window, strict=True))
    found = indexing.batched(scatter, batch, "input_batching_dims", "scatter_indices_batching_dims")
    fits = k.constant(1, hlo.DType.PRED)
    for d, read in zip(indexed, indexing.index_vector(scatter, batch, len(indexed)), strict=True):
        start, last = load(read).to(INDEX), dims[d] - sizes.get(d, 1)
        fits &= start.view(hlo.DType.U64) <= last
        found[d] = k.bind(start, 0, last)
    return tuple(found.get(d, ZERO) for d in range(len(dims))), fits


def target(scatter: hlo.Instruction, corner: Position, within: Position) -> Position:
    """The operand's position for a place within a window."""
    step = indexing.place(len(corner), dict.fromkeys(single_dims(scatter), ZERO), within)
    return tuple(a + b for a, b in zip(corner, step, strict=True))
