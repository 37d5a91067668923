"""Matrix products, and convolutions computed as such, straight from their operands."""

from __future__ import annotations

import math
from collections.abc import Iterator

from hloom import hlo
from hloom.codegen import native
from hloom.codegen.elements import Elements
from hloom.codegen.index import ZERO, Index, unflatten
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import pieces, share, vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom_plugins.backends.cpu.kernels import feeds
from hloom_plugins.backends.cpu.kernels.blocking import Block, Blocking, choose_blocking
from hloom_plugins.backends.cpu.kernels.contraction import contractions
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import source_of
from hloom_plugins.backends.cpu.kernels.tiles import Ahead, Multiplier, unroll_for
from hloom_plugins.backends.cpu.machine import LINE_BYTES, Cost, Machine
from hloom_plugins.backends.cpu.site import Frame, Site


def estimate(machine: Machine, product: hlo.Instruction, constant_filter: bool) -> Cost:
    parts = contractions(product, product.shape.strides)
    return Cost(sum(choose_blocking(machine, x, constant_b=constant_filter).cycles for x in parts))


def generate(site: Site, epilogue: Epilogue) -> None:
    for contraction in contractions(epilogue.product, epilogue.strides):
        is_constant = (
            source_of(epilogue.product.operands[not contraction.swapped]) in site.constants
        )
        blocking = choose_blocking(site.machine, contraction, constant_b=is_constant)
        feed: type[feeds.Panels] = feeds.Unrolled if blocking.is_tiny else feeds.PackedByTask
        feed = feeds.PackedOnce if is_constant else feeds.InPlace if blocking.b_stride else feed
        _launch(site, epilogue, blocking, feed(site, epilogue, blocking))


def _launch(site: Site, epilogue: Epilogue, blocking: Blocking, b: feeds.Panels) -> None:
    tile, blocks = blocking.tile, blocking.blocks
    kept = blocking.block_tiles * blocking.block_panels if blocks > 1 else 1
    sums = site.reserve("panel", tile.dtype, kept * tile.size)
    grid = (blocking.batches, blocking.row_blocks, blocking.column_blocks)
    unroll = max(unroll_for(blocking.block_run, blocking.run_length), tile.along)

    with site.launch(math.prod(grid), cycles=blocking.work) as frame:
        k, elements = frame.k, frame.elements(epilogue.accesses)
        batch, row_block, column_block = unflatten(frame.task, grid)
        tiles = share(row_block, blocking.row_blocks, blocking.tiles)
        panels = share(column_block, blocking.column_blocks, blocking.panels)
        table = Buffer.on_stack(k, POINTER, blocking.block_taps * tile.rows)
        totals = frame[sums]
        if blocking.is_tiny:
            k.function.attributes.add(native.FULLY)
            totals, unroll = Buffer.on_stack(k, tile.dtype, tile.size), blocking.depth

        with k.loop(blocks) as number:
            block = blocking.block(k, batch, number)
            is_last = k.value(number).equals(blocks - 1) if blocks > 1 else None
            b.load(frame, block, panels)
            with k.loop(*tiles) as t:
                # The last tile overlaps the one before, rather than reading past the end.
                row = k.least(t * tile.rows, blocking.rows - tile.rows)
                a_stride = feeds.point_at_rows(frame, elements, blocking, table, block, row)
                multiply = Multiplier(
                    tile, a_stride, b.stride, unroll, blocking.contraction.partner is not None
                )
                with k.loop(*panels) as p:
                    place = (t - tiles[0]) * blocking.block_panels + p - panels[0]
                    c = totals.shifted(place * tile.size if blocks > 1 else 0)
                    if epilogue.is_streamed(site.machine):
                        with k.when(is_last):
                            _prefetch_results(frame, epilogue, blocking, batch, row, p)
                    ahead = _next_block(frame, blocking, b, block, number, panels, p)
                    ahead = ahead and ahead.part(t - tiles[0], unroll, blocking.block_depth)
                    panel = b.panel(frame, block, panels, p)
                    multiply(table, panel, c, block.taps, block.run, resume=number, ahead=ahead)
                    with k.when(is_last):
                        _finish(elements, epilogue, blocking, c, batch, t, row, p)


def _next_block(
    frame: Frame,
    blocking: Blocking,
    b: feeds.Panels,
    block: Block,
    number: Index,
    panels: feeds.Range,
    panel: Index,
) -> Ahead | None:
    """What will stand in this panel's place next, if it has to come from afar."""
    size = blocking.depth * blocking.columns * blocking.tile.dtype.itemsize
    if size <= frame.site.machine.cache_bytes or blocking.b_stride:
        return None
    wraps, following = divmod(number + 1, blocking.blocks)
    # After its last block in depth, a thread most likely takes the task to the right.
    step = frame.k.value(wraps) * frame.k.value(panels[1] - panels[0])
    panel += frame.k.bind(step, 0, blocking.block_panels)
    return b.origin(frame, block.batch, panel, blocking.block(frame.k, ZERO, following).start)


def _prefetch_results(
    frame: Frame, epilogue: Epilogue, blocking: Blocking, batch: Index, row: Index, panel: Index
) -> None:
    tile = blocking.tile
    with frame.k.loop(tile.rows) as i:
        for j in range(0, tile.columns, LINE_BYTES // tile.dtype.itemsize):
            epilogue.prefetch(
                frame, blocking.contraction.position(batch, row + i, panel * tile.columns + j)
            )


def _finish(
    elements: Elements,
    epilogue: Epilogue,
    blocking: Blocking,
    c: Buffer,
    batch: Index,
    t: Index,
    row: Index,
    panel: Index,
) -> None:
    k, tile = c.pointer.kernel, blocking.tile
    for columns in pieces(k, panel, tile.columns, blocking.columns):
        overlap = tile.columns - columns if blocking.b_stride else 0
        for j in vectors(k, columns, 2 * tile.lanes):
            for i in _rows_of(k, blocking, t):
                position = blocking.contraction.position(batch, i, panel * tile.columns + j)
                epilogue.store(elements, position, c[(i - row) * tile.columns + j + overlap])


def _rows_of(k: Kernel, blocking: Blocking, t: Index) -> Iterator[Index]:
    height = blocking.tile.rows
    if blocking.is_tiny:
        yield from map(Index, range(blocking.rows))
    else:
        with k.loop(t * height, k.least((t + 1) * height, blocking.rows)) as i:
            yield i
