"""Once layouts are assigned, data movement that leaves every byte in place becomes a bitcast."""

from collections.abc import Iterable

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Shape, match
from hloom_plugins.passes.algsimp.dimensions import Dims

rules = hloom.Rules()
x, order = match.variables("x order")


def _runs(shape: Shape, order: Iterable[int]) -> list[tuple[int, int]]:
    """Describe a walk over `shape`, slowest dimension first, as the fewest (count, stride) loops.

    Two walks visit the same offsets in the same order exactly when their runs are equal.
    """
    runs: list[tuple[int, int]] = []
    strides = shape.strides
    for d in order:
        size, stride = shape.dims[d], strides[d]
        if size != 1:
            if runs and runs[-1][1] == size * stride:
                size *= runs.pop()[0]
            runs.append((size, stride))
    return runs


def _as_bitcast(root: Instruction, x: Instruction, order: Iterable[int]) -> Instruction | None:
    # Tiles and memory spaces place elements in ways that strides do not describe.
    if not root.shape.is_array or root.shape.layout_details or x.shape.layout_details:
        return None
    in_place = _runs(x.shape, order) == _runs(root.shape, range(root.shape.rank))
    return hlo.bitcast(x, root.shape) if in_place else None


@rules.add(match.copy(match.copy(x).used_once()))
def merge_copies(root: Instruction, x: Instruction) -> Instruction:
    return root.clone([x])


@rules.add(match.bitcast(match.bitcast(x)))
def merge_bitcasts(root: Instruction, x: Instruction) -> Instruction:
    return root.clone([x])


@rules.add(match.op(("copy", "reshape"), x))
def reshape_in_place(root: Instruction, x: Instruction) -> Instruction | None:
    return _as_bitcast(root, x, range(x.shape.rank))


@rules.add(match.transpose(x, dimensions=order))
def transpose_in_place(root: Instruction, x: Instruction, order: Dims) -> Instruction | None:
    return _as_bitcast(root, x, order)
