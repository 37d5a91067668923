"""Kernels that write to places chosen at run time, in a buffer that holds the other elements."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from hloom import hlo
from hloom.codegen import bodies, indexing, reducers, scatters
from hloom.codegen.accesses import Accesses
from hloom.codegen.elements import condition
from hloom.codegen.index import Position, flatten
from hloom.codegen.indexing import memory_offset
from hloom.codegen.loops import Nest, grid
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.kernels import loops
from hloom_plugins.backends.cpu.site import Frame, Site


def dynamic_update(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "dynamic-update-slice" or not site.update_in_place():
        return False
    _, update, *starts = root.operands
    accesses = Accesses.of([update])
    nest = loops.plan_loops(site, accesses, [memory_offset(root.shape, accesses.position)])
    with site.launch(nest.tasks) as frame:
        elements, scalars = frame.elements(accesses), frame.elements(Accesses.of(starts or [root]))
        corner = scalars.starts(indexing.start_reads(root, ()), indexing.inner_extents(root))
        window = frame.outputs[root][0].shifted(memory_offset(root.shape, corner))
        for position in loops.positions(frame, accesses, nest):
            window[memory_offset(root.shape, position)] = elements.at(update, position)
    return True


def scatter(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "scatter" or not site.update_in_place():
        return False
    indices, *updates = root.operands[len(root.operands) // 2 :]
    dims, window_dims = updates[0].shape.dims, root.attr("update_window_dims")
    if not updates[0].shape.size:
        return True
    sizes, extents = [dims[d] for d in window_dims], root.operands[0].shape.dims
    # Each task owns a range of one dimension, so that no two write to the same place.
    owned = max(scatters.single_dims(root), key=lambda d: extents[d], default=None)
    tasks = 1
    if owned is not None and math.prod(sizes) >= 4 * site.lanes:
        tasks = min(site.machine.tasks(updates[0].shape.size / 2), site.machine.threads)

    with site.launch(tasks) as frame:
        k, elements = frame.k, frame.elements(Accesses.of(updates), storing=False)
        starts = frame.elements(Accesses.of([indices]), storing=False)
        for batch in grid(k, [size for d, size in enumerate(dims) if d not in window_dims]):
            corner, fits = scatters.corner(k, root, batch, starts.read)
            if owned is not None and tasks > 1:
                owner = corner[owned] * tasks // extents[owned]
                fits &= k.value(owner).equals(k.value(frame.task))
            with k.when(fits):
                for within in _vector_nest(sizes, site.lanes).positions(k):
                    placed = dict(zip(window_dims, within, strict=True))
                    new = [
                        elements.at(x, indexing.place(len(dims), placed, batch)) for x in updates
                    ]
                    _combine(
                        frame, root.attr("to_apply"), scatters.target(root, corner, within), new
                    )
    return True


def select_and_scatter(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "select-and-scatter" or not bodies.is_composable(site.body, root):
        return False
    _, source, initial = root.operands
    # The taps go in logical order, whatever the layout, since that decides ties.
    window = {d: w for d, w in enumerate(root.attr("window")) if w != hlo.WindowDim()}
    # Windows never meet across dimensions that they do not span, so those go to tasks and lanes.
    others = [d for d in root.shape.layout[::-1] if d not in window]
    width = 1 if set(root.shape.layout[:1]) & set(window) else 2 * site.lanes
    outer = _vector_nest([root.shape.dims[d] for d in others], width)
    outer.share(site.machine.tasks(root.shape.size / 2), len(others))

    with site.launch(outer.tasks) as frame:
        k, (result,) = frame.k, frame.outputs[root]
        fill = frame.elements(Accesses.of([initial])).at(initial, ())

        def plane(shape: hlo.Shape, fixed: Position) -> Iterator[Position]:
            for spatial in grid(k, [shape.dims[d] for d in window]):
                yield indexing.place(shape.rank, dict(zip(others, fixed, strict=True)), spatial)

        for fixed in outer.positions(k, frame.task):
            for position in plane(root.shape, fixed):
                result[memory_offset(root.shape, position)] = fill
            for position in plane(source.shape, fixed):
                _scatter_to_selected(frame, window, position)
    return True


def _scatter_to_selected(frame: Frame, window: dict[int, hlo.WindowDim], origin: Position) -> None:
    """Find each lane's choice in one window, and send the source's element there."""
    k, root = frame.k, frame.site.body.root
    (x, source, _), sizes = root.operands, [w.size for w in window.values()]
    gradient = frame.elements(Accesses.of([source])).at(source, origin)
    lanes = max((index.lanes for index in origin), default=1)

    def taps() -> Iterator[tuple[Value, Position]]:
        for tap in grid(k, sizes):
            _, position, bounds = indexing.window_read(x, window, origin, tap)
            with k.when(condition(k, bounds)):
                yield k.value(flatten(tap, sizes)).to(hlo.DType.S32), position

    chosen = k.variable(k.constant(-1, hlo.DType.S32, lanes))
    best = k.variable(k.constant(0, gradient.dtype, lanes))
    for number, position in taps():
        value = frame.elements(Accesses.of([x])).at(x, position)
        (stays,) = reducers.call(k, root.attr("select"), [best.value, value])
        stays &= chosen.value >= 0
        chosen.value = k.select(stays, chosen.value, number)
        best.value = k.select(stays, best.value, value)
    for number, position in taps():
        _combine(frame, root.attr("scatter"), position, [gradient], chosen.value.equals(number))


def _vector_nest(extents: Sequence[int], lanes: int) -> Nest:
    return Nest.over(extents, [lanes if d == len(extents) - 1 else 1 for d in range(len(extents))])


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
