"""Convolutions with a 3x3 filter, which is also what an input gradient is.

A task transforms a block of patches into its own panel, multiplies, and transforms back, so that
the large transformed arrays never leave the cache.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import elementwise, indexing
from hloom.codegen.index import ZERO, Index, Position, lanes, unflatten
from hloom.codegen.loops import pieces, share, vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu.kernels.blocking import block_counts, ceil_div, compute_type
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import source_of
from hloom_plugins.backends.cpu.kernels.tiles import Ahead, Multiplier, Tile, best_tile, unroll_for
from hloom_plugins.backends.cpu.kernels.winograd import transforms
from hloom_plugins.backends.cpu.machine import Cost, Machine
from hloom_plugins.backends.cpu.site import Frame, Site

_LARGEST_PANEL = 4 << 20  # Bytes.


class _Plan(NamedTuple):
    tile: Tile
    grid: tuple[int, ...]
    """The patches: images, rows and columns."""
    row_blocks: int
    column_blocks: int
    cost: Cost


def estimate(
    side: int, machine: Machine, conv: hlo.Instruction, constant_filter: bool
) -> Cost | None:
    is_3x3 = all(w.size == transforms.TAPS for w in conv.attr("window"))
    if not (is_3x3 and transforms.applies(conv, compute_type(conv))):
        return None
    plan = _plan(side, machine, conv, constant_filter)
    return plan and plan.cost


def _plan(
    side: int, machine: Machine, conv: hlo.Instruction, constant_filter: bool
) -> _Plan | None:
    labels, dims, dtype = conv.attr("dim_labels"), conv.shape.dims, compute_type(conv)
    grid = (dims[labels.output_batch], *(ceil_div(dims[d], side) for d in labels.output_spatial))
    channels, features = indexing.inner_extents(conv)[-1], dims[labels.output_feature]
    tile, entries = best_tile(machine, dtype, math.prod(grid), features), (side + 2) ** 2
    tiles, panels = ceil_div(math.prod(grid), tile.rows), ceil_div(features, tile.columns)
    panel_bytes = entries * channels * tile.columns * dtype.itemsize
    transform_filter = 0 if constant_filter else entries * channels * tile.vectors * 3.5
    if not constant_filter and conv.operands[1].shape.byte_size > 2 * machine.cache_bytes:
        # Gathering a panel from memory, in short pieces far apart, takes a cycle for each byte.
        transform_filter += conv.operands[1].shape.byte_size / panels

    def plan(row_blocks: int, column_blocks: int) -> _Plan | None:
        height, width = ceil_div(tiles, row_blocks), ceil_div(panels, column_blocks)
        patches = height * tile.rows
        patch_bytes = entries * patches * channels * dtype.itemsize
        if patch_bytes > _LARGEST_PANEL:
            return None
        fits = (
            patch_bytes + entries * patches * tile.columns * dtype.itemsize <= machine.cache_bytes
        )
        task = patches * (
            entries * ceil_div(channels, machine.lanes(dtype)) * (3 if fits else 5) + 150
        )
        each_panel = entries * height * (channels * tile.cycles + 40) * (1 if fits else 1.05)
        each_panel += patches * tile.vectors * (entries * 2 + side * side * 3)
        if row_blocks == 1:
            each_panel += transform_filter + panel_bytes / (12 if constant_filter else 14)
        else:
            each_panel += panel_bytes / (40 if width * panel_bytes > machine.cache_bytes else 400)
        cycles = machine.elapsed(row_blocks * column_blocks, task + width * each_panel)
        if row_blocks > 1:
            cycles += panels * (transform_filter + panel_bytes / 12) / machine.threads
        scratch = 0 if constant_filter or row_blocks == 1 else panels * panel_bytes
        return _Plan(tile, grid, row_blocks, column_blocks, Cost(cycles, scratch))

    plans = (plan(r, c) for r in block_counts(tiles) for c in block_counts(panels))
    return min(filter(None, plans), key=lambda plan: plan.cost, default=None)


def generate(side: int, site: Site, epilogue: Epilogue) -> None:
    conv = epilogue.product
    source = source_of(conv.operands[1])
    is_constant = source in site.constants
    plan = _plan(side, site.machine, conv, is_constant)
    assert plan is not None
    tile, grid, row_blocks, column_blocks, cost = plan
    data, _, gradient = transforms.matrices(side)
    channels = indexing.inner_extents(conv)[-1]
    features = conv.shape.dims[conv.attr("dim_labels").output_feature]
    count, entries = math.prod(grid), data.inputs**2
    tiles, panels = ceil_div(count, tile.rows), ceil_div(features, tile.columns)
    block = ceil_div(tiles, row_blocks) * tile.rows
    panel_size = entries * channels * tile.columns
    # An odd number of cache lines between entries keeps them from evicting one another.
    line = 64 // tile.dtype.itemsize
    pitch, sums_pitch = ((ceil_div(block * n, line) | 1) * line for n in (channels, tile.columns))
    patches = site.reserve("panel", tile.dtype, entries * pitch)
    sums = site.reserve("panel", tile.dtype, entries * sums_pitch)
    is_shared = is_constant or row_blocks > 1
    if is_shared:
        if is_constant:
            filters = site.reserve_prepared(source, tile.dtype, panels * panel_size)
        else:
            filters = site.reserve("scratch", tile.dtype, panels * panel_size)
        with site.launch(panels, prepares=is_constant) as frame:
            target = frame[filters].shifted(frame.task * panel_size)
            _transform_filter(side, frame, epilogue, tile, frame.task, target)
    else:
        filters = site.reserve("panel", tile.dtype, panel_size)

    work = cost.cycles * site.machine.threads
    with site.launch(row_blocks * column_blocks, cycles=work) as frame:
        k, (row_block, column_block) = frame.k, divmod(frame.task, column_blocks)
        first_tile, end_tile = share(row_block, row_blocks, tiles)
        first = first_tile * tile.rows
        end = k.least(end_tile * tile.rows, count)
        with k.loop(first, end) as patch:
            image, y, x = unflatten(patch, grid)
            transforms.transform_patch(
                frame,
                data,
                lambda c, i, j: transforms.input_pixel(conv, image, c, y * side + i, x * side + j),
                channels,
                2 * site.machine.lanes(tile.dtype),
                frame[patches].shifted((patch - first) * channels),
                lambda entry, channel: entry * pitch + channel,
            )
        table = Buffer.on_stack(k, POINTER, tile.rows)
        multiply = Multiplier(tile, 1, tile.columns, unroll_for(channels))
        with k.loop(*share(column_block, column_blocks, panels)) as panel:
            weights = frame[filters].shifted(panel * panel_size if is_shared else 0)
            if not is_shared:
                _transform_filter(side, frame, epilogue, tile, panel, weights)
            with k.loop(entries) as entry, k.loop(end_tile - first_tile) as t:
                rows = (t * tile.rows + lanes(tile.rows)) * channels
                table[lanes(tile.rows)] = frame[patches].address(entry * pitch + rows)
                b = weights.shifted(entry * channels * tile.columns)
                c = frame[sums].shifted(entry * sums_pitch + t * tile.size)
                ahead = Ahead(b.shifted(channels * tile.columns), tile.columns)
                multiply(table, b, c, 1, channels, ahead=ahead.part(t, multiply.unroll, channels))
            for columns in pieces(k, panel, tile.columns, features):
                with k.loop(first, end) as patch:
                    image, y, x = unflatten(patch, grid)
                    for j in vectors(k, columns, 2 * tile.lanes):
                        own = frame[sums].shifted((patch - first) * tile.columns)
                        load = functools.partial(_entry, own, sums_pitch, j)
                        where = image, panel * tile.columns + j, (y * side, x * side)
                        transforms.finish_patch(frame, epilogue, gradient.transpose, load, *where)


def _entry(buffer: Buffer, pitch: int, offset: Index, entry: Index) -> Value:
    return buffer[entry * pitch + offset]


def _transform_filter(
    side: int, frame: Frame, epilogue: Epilogue, tile: Tile, panel: Index, target: Buffer
) -> None:
    """Write one panel of the transformed filter to `target[entry, channel, column]`."""
    k, conv, transform = frame.k, epilogue.product, transforms.matrices(side)[1]
    elements, axis = frame.elements(epilogue.accesses), conv.attr("dim_labels").output_feature
    channels = indexing.inner_extents(conv)[-1]
    for columns in pieces(k, panel, tile.columns, conv.shape.dims[axis]):
        with k.loop(channels) as channel:
            for column in vectors(k, columns, 2 * tile.lanes):
                position = indexing.place(4, {axis: panel * tile.columns + column}, [ZERO] * 3)

                def load(y: int, x: Index, position: Position = position) -> Value:
                    weight = indexing.reads(conv, position, (Index(y), x, channel))[1]
                    return elementwise.convert(elements.read(weight), tile.dtype)

                def store(y: Index, x: int, value: Value, column: Index = column) -> None:
                    entry = y * transform.outputs + x
                    target[(entry * channels + channel) * tile.columns + column] = value

                transform.both_ways(k, load, store)
