"""Kernels that write to places chosen at run time."""

from __future__ import annotations

import math

from hloom import hlo
from hloom.codegen import bodies, indexing, reducers, scatters
from hloom.codegen.elements import Elements, condition
from hloom.codegen.index import Position, flatten, unflatten
from hloom.codegen.indexing import Bound, memory_offset
from hloom.codegen.loops import grid
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Values
from hloom.codegen.teams import TeamAccesses
from hloom.codegen.values import Value
from hloom.hlo import DType
from hloom_plugins.backends.gpu.kernels.loops import Loops
from hloom_plugins.backends.gpu.site import Frame, Site

Window = dict[int, hlo.WindowDim]

_ATOMICS = {opcode: opcode for opcode in ("add", "and", "or", "xor")}
_SIGNED_ATOMICS = _ATOMICS | {"maximum": "max", "minimum": "min"}
_UNSIGNED_ATOMICS = _ATOMICS | {"maximum": "umax", "minimum": "umin"}


def dynamic_update(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "dynamic-update-slice" or not (updated := bodies.updated_operands(site.body)):
        return False
    site.updates, (_, update, *starts) = updated, root.operands

    def store(frame: Frame, elements: Elements, position: Position) -> None:
        corner = frame.elements(TeamAccesses.of(starts or [update])).starts(
            indexing.start_reads(root, ()), indexing.inner_extents(root)
        )
        target = tuple(a + b for a, b in zip(corner, position, strict=True))
        frame.outputs[root][0][memory_offset(root.shape, target)] = elements.at(update, position)

    if update.shape.size:
        accesses = TeamAccesses.of([update])
        Loops(site, accesses, [memory_offset(root.shape, accesses.position)]).emit(store)
    return True


def scatter(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "scatter" or not (updated := bodies.updated_operands(site.body)):
        return False
    site.updates, updates = updated, root.operands[len(updated) + 1 :]
    shape, window_dims = updates[0].shape, root.attr("update_window_dims")
    if not shape.size:
        return True
    may_collide = not root.attr("unique_indices")
    is_atomic = may_collide and len(updates) == 1 and not site.deterministic
    order = shape.layout[::-1]
    in_turn = _colliding_dims(root) if may_collide and not is_atomic else []
    at_once = [d for d in order if d not in in_turn]
    extents = [shape.dims[d] for d in at_once]

    with site.each(math.prod(extents)) as (frame, number):
        k, own = frame.k, unflatten(number, extents)
        for turn in grid(k, [shape.dims[d] for d in in_turn]):
            placed = dict(zip(at_once + in_turn, own + turn, strict=True))
            source = indexing.place(shape.rank, placed)
            corner, fits = scatters.corner(
                k,
                root,
                indexing.without(source, window_dims),
                lambda read: frame.element(read.operand, read.position),
            )
            with k.when(fits):
                target = scatters.target(root, corner, tuple(source[d] for d in window_dims))
                values = [frame.element(update, source) for update in updates]
                (_combine_atomically if is_atomic else _combine)(frame, target, values)
    return True


def _colliding_dims(scatter: hlo.Instruction) -> list[int]:
    """The updates' dimensions along which two of them may go to the same place."""
    window_dims, single = scatter.attr("update_window_dims"), scatters.single_dims(scatter)
    spanned = [d for d in range(scatter.operands[0].shape.rank) if d not in single]
    indexed = scatter.attr("scatter_dims_to_operand_dims")
    batch = [d for d in range(scatter.operands[-1].shape.rank) if d not in window_dims]
    return batch + [d for d, target in zip(window_dims, spanned, strict=True) if target in indexed]


def _combine(frame: Frame, position: Position, updates: Values) -> None:
    root = frame.site.body.root
    offsets = [memory_offset(shape, position) for _, shape in root.shape.leaves()]
    places = list(zip(frame.outputs[root], offsets, strict=True))
    olds = [buffer[offset] for buffer, offset in places]
    news = reducers.call(frame.k, root.attr("to_apply"), [*olds, *updates])
    for (buffer, offset), new in zip(places, news, strict=True):
        buffer[offset] = new


def _combine_atomically(frame: Frame, position: Position, updates: Values) -> None:
    root, (update,) = frame.site.body.root, updates
    combiner, (buffer,) = root.attr("to_apply"), frame.outputs[root]
    offset = memory_offset(next(root.shape.leaves())[1], position)
    if not combiner.parameters[0].users and not combiner.parameters[0].is_root:
        _combine(frame, position, updates)  # It only overwrites.
    elif operation := _atomic_operation(combiner, buffer.dtype):
        buffer.apply_atomically(operation, offset, update)
    else:
        buffer.change_atomically(
            offset, lambda old: reducers.call(frame.k, combiner, [old, update])[0]
        )


def _atomic_operation(combiner: hlo.Computation, dtype: DType) -> str | None:
    if dtype.bits < 32 or set(combiner.root.operands) != set(combiner.parameters):
        return None
    if dtype.is_float:
        return "fadd" if combiner.root.opcode == "add" else None
    return (_SIGNED_ATOMICS if dtype.is_signed else _UNSIGNED_ATOMICS).get(combiner.root.opcode)


def select_and_scatter(site: Site) -> bool:
    """Record each window's choice. Then each element collects from the windows that chose it."""
    root = site.body.root
    if root.opcode != "select-and-scatter" or not bodies.is_composable(site.body, root):
        return False
    source = root.operands[1]
    choices = site.reserve(DType.S32, source.shape.size)
    window = {d: w for d, w in enumerate(root.attr("window")) if w != hlo.WindowDim()}
    if source.shape.size:
        with site.each(source.shape.size) as (frame, number):
            position = indexing.position_at(source.shape, number)
            frame[choices][number] = _chosen_tap(frame, window, position)
    with site.each(root.shape.size) as (frame, number):
        position = indexing.position_at(root.shape, number)
        frame.outputs[root][0][number] = _collected(frame, window, position, frame[choices])
    return True


def _chosen_tap(frame: Frame, window: Window, origin: Position) -> Value:
    k, root, sizes = frame.k, frame.site.body.root, [w.size for w in window.values()]
    x, _, initial = root.operands
    chosen, best = k.variable(k.constant(-1, DType.S32)), k.variable(frame.element(initial, ()))
    for taps in grid(k, sizes):
        read = indexing.window_read(x, window, origin, taps)
        with k.when(condition(k, read.bounds)):
            value = frame.element(x, read.position)
            (stays,) = reducers.call(k, root.attr("select"), [best.value, value])
            stays &= chosen.value >= 0
            tap = k.value(flatten(taps, sizes)).to(DType.S32)
            chosen.value = k.select(stays, chosen.value, tap)
            best.value = k.select(stays, best.value, value)
    return chosen.value


def _collected(frame: Frame, window: Window, position: Position, choices: Buffer) -> Value:
    k, root, sizes = frame.k, frame.site.body.root, [w.size for w in window.values()]
    _, source, initial = root.operands
    total = k.variable(frame.element(initial, ()))
    for steps in grid(k, sizes) if source.shape.size else ():
        # The last tap comes first, so that windows take their turns in order.
        taps = tuple(size - 1 - step for size, step in zip(sizes, steps, strict=True))
        origin, bounds = list(position), []
        for (d, w), tap in zip(window.items(), taps, strict=True):
            spread = position[d] * w.base_dilation + w.low - tap * w.dilation
            origin[d], gap = divmod(spread, w.stride)
            bounds += [Bound(gap, 1), Bound(origin[d], source.shape.dims[d])]
        with k.when(condition(k, bounds)):
            choice = choices[memory_offset(source.shape, tuple(origin))]
            with k.when(choice.equals(k.value(flatten(taps, sizes)).to(DType.S32))):
                pair = [total.value, frame.element(source, tuple(origin))]
                (total.value,) = reducers.call(k, root.attr("scatter"), pair)
    return total.value
