"""Kernels that write to places chosen at run time, in a buffer that holds the other elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hloom import hlo
from hloom.codegen import indexing, reducers
from hloom.codegen.accesses import Accesses
from hloom.codegen.elements import condition
from hloom.codegen.index import ZERO, Position, flatten
from hloom.codegen.indexing import memory_offset
from hloom.codegen.kernel import INDEX
from hloom.codegen.loops import Nest, grid
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.kernels import loops
from hloom_plugins.backends.cpu.site import Frame, Site


def dynamic_update(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "dynamic-update-slice" or not _update_in_place(site, root.operands[:1]):
        return False
    _, update, *starts = root.operands
    accesses = Accesses.of([update])
    nest = loops.plan_loops(site, accesses, [memory_offset(root.shape, accesses.position)])
    with site.launch(nest.tasks) as frame:
        elements = frame.elements(accesses)
        corner = frame.elements(Accesses.of(starts or [update])).starts(
            indexing.start_reads(root, ()), indexing.inner_extents(root)
        )
        window = frame.outputs[root][0].shifted(memory_offset(root.shape, corner))
        for position in loops.positions(frame, accesses, nest):
            window[memory_offset(root.shape, position)] = elements.at(update, position)
    return True


def scatter(site: Site) -> bool:
    root = site.body.root
    count = len(root.operands) // 2
    if root.opcode != "scatter" or not _update_in_place(site, root.operands[:count]):
        return False
    updates, window_dims = root.operands[count + 1 :], root.attr("update_window_dims")
    dims, shape = updates[0].shape.dims, root.operands[0].shape
    if not updates[0].shape.size:
        return True
    window = _vector_nest([dims[d] for d in window_dims], site.lanes)
    single = (*root.attr("inserted_window_dims"), *root.attr("input_batching_dims"))
    # Each task owns a range of one dimension, so that no two write to the same place.
    owned = max(single, key=lambda d: shape.dims[d], default=None)
    is_wide = owned is not None and math.prod(dims[d] for d in window_dims) >= 4 * site.lanes
    tasks = (
        min(site.machine.tasks(updates[0].shape.size / 2), site.machine.threads) if is_wide else 1
    )

    with site.launch(tasks) as frame:
        k, elements = frame.k, frame.elements(Accesses.of(updates), storing=False)
        for batch in grid(k, [size for d, size in enumerate(dims) if d not in window_dims]):
            corner, fits = _scatter_corner(frame, batch, [dims[d] for d in window_dims], single)
            if owned is not None and tasks > 1:
                fits &= k.value(corner[owned] * tasks // shape.dims[owned]).equals(
                    k.value(frame.task)
                )
            with k.when(fits):
                for within in window.positions(k):
                    source = indexing.place(
                        len(dims), dict(zip(window_dims, within, strict=True)), batch
                    )
                    step = indexing.place(shape.rank, dict.fromkeys(single, ZERO), within)
                    target = tuple(a + b for a, b in zip(corner, step, strict=True))
                    new = [elements.at(update, source) for update in updates]
                    _combine(frame, root.attr("to_apply"), target, new)
    return True


def select_and_scatter(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "select-and-scatter" or not loops.is_composable(site.body, root):
        return False
    x, source, initial = root.operands
    # Windows never meet across dimensions that they do not span, so those go to tasks and lanes.
    order = root.shape.layout[::-1]
    # The taps go in logical order, whatever the layout, since that decides ties.
    window = {d: w for d, w in enumerate(root.attr("window")) if w != hlo.WindowDim()}
    others = [d for d in order if d not in window]
    width = 1 if set(order[-1:]) & set(window) else 2 * site.lanes
    outer = _vector_nest([root.shape.dims[d] for d in others], width)
    outer.share(site.machine.tasks(root.shape.size / 2), len(others))
    sizes = [w.size for w in window.values()]

    with site.launch(outer.tasks) as frame:
        k, (result,) = frame.k, frame.outputs[root]
        values, gradients, fill = (frame.elements(Accesses.of([v])) for v in root.operands)
        for fixed in outer.positions(k, frame.task):

            def at(spatial: Position, fixed: Position = fixed) -> Position:
                return indexing.place(
                    len(order), dict(zip([*others, *window], fixed + spatial, strict=True))
                )

            lanes = max((index.lanes for index in fixed), default=1)
            for spatial in grid(k, [root.shape.dims[d] for d in window]):
                result[memory_offset(root.shape, at(spatial))] = fill.at(initial, ())
            for spatial in grid(k, [source.shape.dims[d] for d in window]):
                chosen = k.variable(k.constant(-1, hlo.DType.S32, lanes))
                best = k.variable(fill.at(initial, ()).splat(lanes))
                for taps in grid(k, sizes):
                    read = indexing.window_read(x, window, at(spatial), taps)
                    with k.when(condition(k, read.bounds)):
                        value = values.at(x, read.position)
                        (stays,) = reducers.call(k, root.attr("select"), [best.value, value])
                        stays &= chosen.value >= 0
                        tap = k.value(flatten(taps, sizes)).to(hlo.DType.S32)
                        chosen.value = k.select(stays, chosen.value, tap)
                        best.value = k.select(stays, best.value, value)
                gradient = gradients.at(source, at(spatial))
                for taps in grid(k, sizes):
                    read = indexing.window_read(x, window, at(spatial), taps)
                    with k.when(condition(k, read.bounds)):
                        is_chosen = chosen.value.equals(
                            k.value(flatten(taps, sizes)).to(hlo.DType.S32)
                        )
                        _combine(frame, root.attr("scatter"), read.position, [gradient], is_chosen)
    return True


def _update_in_place(site: Site, targets: Sequence[hlo.Instruction]) -> bool:
    """Ask that the results start out as `targets`, which nothing else in the kernel may read."""
    root = site.body.root
    if not loops.is_composable(site.body, root) or not all(
        x.opcode == "parameter" and list(x.users) == [root] and root.operands.count(x) == 1
        for x in targets
    ):
        return False
    site.updates = tuple(x.attr("number") for x in targets)
    return True


def _vector_nest(extents: Sequence[int], lanes: int) -> Nest:
    return Nest.over(extents, [lanes if d == len(extents) - 1 else 1 for d in range(len(extents))])


def _scatter_corner(
    frame: Frame, batch: Position, window: Sequence[int], single: Sequence[int]
) -> tuple[Position, Value]:
    """Where one window of updates begins, and whether all of it lies inside the operand."""
    k, root = frame.k, frame.site.body.root
    dims, indexed = root.operands[0].shape.dims, root.attr("scatter_dims_to_operand_dims")
    sizes = dict(zip((d for d in range(len(dims)) if d not in single), window, strict=True))
    corner = indexing.batched(root, batch, "input_batching_dims", "scatter_indices_batching_dims")
    fits = k.constant(1, hlo.DType.PRED)
    for d, read in zip(indexed, indexing.index_vector(root, batch, len(indexed)), strict=True):
        start = frame.elements(Accesses.of([read.operand]), storing=False).read(read).to(INDEX)
        last = dims[d] - sizes.get(d, 1)
        fits &= start.view(hlo.DType.U64) <= last
        corner[d] = k.bind(start, 0, last)
    return tuple(corner.get(d, ZERO) for d in range(len(dims))), fits


def _combine(
    frame: Frame,
    combiner: hlo.Computation,
    position: Position,
    updates: Sequence[Value],
    where: Value | None = None,
) -> None:
    k, root = frame.k, frame.site.body.root
    offsets = [memory_offset(shape, position) for _, shape in root.shape.leaves()]
    places = list(zip(frame.outputs[root], offsets, strict=True))
    olds = [buffer[offset] for buffer, offset in places]
    news = reducers.call(k, combiner, [*olds, *updates])
    for (buffer, offset), old, new in zip(places, olds, news, strict=True):
        buffer[offset] = new if where is None else k.select(where, new, old)
