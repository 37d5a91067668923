"""Matrix products, and convolutions computed as such, straight from their operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from hloom import hlo
from hloom.codegen import elementwise
from hloom.codegen.elements import Elements
from hloom.codegen.index import ZERO, Index, lanes, unflatten
from hloom.codegen.indexing import Read
from hloom.codegen.loops import pieces, share, tiled, vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom_plugins.backends.cpu.kernels.blocking import Blocking, ceil_div, choose_blocking
from hloom_plugins.backends.cpu.kernels.contraction import contractions, size
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import addresses, locate
from hloom_plugins.backends.cpu.kernels.tiles import Multiplier, unroll_for
from hloom_plugins.backends.cpu.machine import Cost, Machine
from hloom_plugins.backends.cpu.site import Frame, Region, Site

_SIDE = 8  # Of the squares in which packing transposes, and the rows that it copies at once.


def estimate(machine: Machine, product: hlo.Instruction, constant_filter: bool) -> Cost:
    parts = contractions(product, product.shape.strides)
    return Cost(sum(choose_blocking(machine, x, constant_b=constant_filter).cycles for x in parts))


def generate(site: Site, epilogue: Epilogue) -> None:
    for contraction in contractions(epilogue.product, epilogue.strides):
        is_constant = locate(contraction.b(ZERO, ZERO, ZERO)).source in site.constants
        blocking = choose_blocking(site.machine, contraction, constant_b=is_constant)
        _Product(site, epilogue, blocking).generate(is_constant)


class _Product:
    def __init__(self, site: Site, epilogue: Epilogue, blocking: Blocking) -> None:
        self.site, self.epilogue, self.blocking = site, epilogue, blocking
        self.contraction, self.tile = blocking.contraction, blocking.tile
        self.rows, self.columns = size(self.contraction.rows), size(self.contraction.columns)
        self.batches, self.depth = size(self.contraction.batch), size(self.contraction.depth)

    def generate(self, b_is_constant: bool) -> None:
        blocking, tile, reserve = self.blocking, self.tile, self.site.reserve
        height = ceil_div(blocking.tiles, blocking.row_blocks)
        width = ceil_div(blocking.panels, blocking.column_blocks)
        block_depth = blocking.block_taps * blocking.block_run
        runs_per_tap = ceil_div(blocking.run_length, blocking.block_run)
        blocks = max(ceil_div(blocking.taps, blocking.block_taps), 1) * runs_per_tap
        sums = reserve("panel", tile.dtype, tile.size * (height * width if blocks > 1 else 1))
        packed = None
        if b_is_constant:
            packed = self._prepare_b()
        elif blocking.b_stride is None:
            packed = reserve("panel", tile.dtype, width * block_depth * tile.columns)
        grid = (self.batches, blocking.row_blocks, blocking.column_blocks)

        with self.site.launch(math.prod(grid), cycles=blocking.cycles) as frame:
            k, elements = frame.k, frame.elements(self.epilogue.accesses)
            batch, row_block, column_block = unflatten(frame.task, grid)
            tiles = share(row_block, blocking.row_blocks, blocking.tiles)
            panels = share(column_block, blocking.column_blocks, blocking.panels)
            table = Buffer.on_stack(k, POINTER, blocking.block_taps * tile.rows)

            with k.loop(blocks) as block:
                tap_block, run_block = divmod(block, runs_per_tap)
                tap, step = tap_block * blocking.block_taps, run_block * blocking.block_run
                taps = k.least(blocking.block_taps, blocking.taps - tap)
                run = k.least(blocking.block_run, blocking.run_length - step)
                start = tap * blocking.run_length + step

                def lengths() -> Iterator[int]:
                    if runs_per_tap > 1:
                        return pieces(k, run_block, blocking.block_run, blocking.run_length)
                    return pieces(k, tap_block, block_depth, self.depth)

                if packed and not b_is_constant:
                    for length in lengths():
                        self._pack_b(
                            elements, frame[packed], block_depth, batch, panels, start, length
                        )
                with k.loop(*tiles) as t:
                    # The last tile overlaps the one before, rather than reading past the end.
                    row = k.least(t * tile.rows, self.rows - tile.rows)
                    if blocking.run:
                        a_stride = self._point_at_a(frame, table, batch, row, tap, taps, step)
                    else:
                        a_stride = self._pack_a(elements, table, batch, row, start, lengths())
                    unroll = unroll_for(blocking.block_run, blocking.run_length)
                    multiply = Multiplier(tile, a_stride, blocking.b_stride or tile.columns, unroll)
                    with k.loop(*panels) as p:
                        if packed is None:
                            b = self._b_in_place(frame, batch, p, start)
                        elif b_is_constant:
                            depth = (batch * blocking.panels + p) * self.depth + start
                            b = frame[packed].shifted(depth * tile.columns)
                        else:
                            b = frame[packed].shifted((p - panels[0]) * block_depth * tile.columns)
                        place = (t - tiles[0]) * width + p - panels[0] if blocks > 1 else ZERO
                        c = frame[sums].shifted(place * tile.size)
                        multiply(table, b, c, taps, run, resume=block)
                        with k.when(k.value(block).equals(blocks - 1) if blocks > 1 else None):
                            self._finish(elements, c, batch, t, row, p)

    def _prepare_b(self) -> Region:
        panels, per_batch = self.blocking.panels, self.depth * self.tile.columns
        region = self.site.reserve("prepared", self.tile.dtype, self.batches * panels * per_batch)
        with self.site.launch(self.batches * panels, prepares=True) as frame:
            batch, panel = divmod(frame.task, panels)
            target = frame[region].shifted(frame.task * per_batch)
            elements = frame.elements(self.epilogue.accesses, storing=False)
            self._pack_b(elements, target, self.depth, batch, (panel, panel + 1), ZERO, self.depth)
        return region

    def _pack_b(
        self,
        elements: Elements,
        target: Buffer,
        pitch: int,
        batch: Index,
        panels: tuple[Index, Index],
        start: Index,
        length: int,
    ) -> None:
        """Copy `length` steps of some panels to `target[panel, step, column]`."""
        k, width = target.pointer.kernel, self.tile.columns

        def copy(panel: Index, step: Index, column: Index) -> None:
            read = self.contraction.b(batch, panel * width + column, start + step)
            place = ((panel - panels[0]) * pitch + step) * width + column
            target[place] = elementwise.convert(elements.read(read), self.tile.dtype)

        if self._is_contiguous(lambda step: self.contraction.b(ZERO, ZERO, step), self.depth):
            with k.loop(*panels) as panel:
                for columns in pieces(k, panel, width, self.columns):
                    for column, step in tiled(k, (columns, length), (_SIDE, _SIDE)):
                        copy(panel, step, column)
            return
        # A few rows at a time, so that memory is read in long streams.
        with k.loop(ceil_div(length, _SIDE)) as band, k.loop(*panels) as panel:
            for columns in pieces(k, panel, width, self.columns):
                with k.loop(band * _SIDE, k.least((band + 1) * _SIDE, length)) as step:
                    copy(panel, step, lanes(columns))

    def _b_in_place(self, frame: Frame, batch: Index, panel: Index, start: Index) -> Buffer:
        column = frame.k.least(panel * self.tile.columns, self.columns - self.tile.columns)
        source, offset, _ = locate(self.contraction.b(batch, column, start))
        return frame.inputs[source].shifted(offset)

    def _point_at_a(
        self,
        frame: Frame,
        table: Buffer,
        batch: Index,
        row: Index,
        first: Index,
        taps: Index,
        step: Index,
    ) -> int:
        assert self.blocking.run
        axes, _, stride = self.blocking.run
        rows = lanes(self.tile.rows)
        with frame.k.loop(taps) as tap:
            read = self.contraction.a(batch, row + rows, first + tap, step, axes)
            extent = self.blocking.block_run * max(stride, 1)
            table[tap * self.tile.rows + rows] = addresses(frame, read, extent)
        return stride

    def _pack_a(
        self,
        elements: Elements,
        table: Buffer,
        batch: Index,
        row: Index,
        start: Index,
        lengths: Iterator[int],
    ) -> int:
        """Copy one tile's rows, keeping whichever direction is contiguous. Return the stride."""
        k, tile, pitch = table.pointer.kernel, self.tile, self.blocking.block_run
        packed = Buffer.on_stack(k, tile.dtype, tile.rows * pitch)
        by_rows = self._is_contiguous(lambda step: self.contraction.a(ZERO, ZERO, step), self.depth)
        strides = (pitch, 1) if by_rows else (1, tile.rows)
        widths = (1, self.site.machine.lanes(tile.dtype)) if by_rows else (tile.rows, 1)
        for length in lengths:
            for i, step in tiled(k, (tile.rows, length), widths):
                value = elements.read(self.contraction.a(batch, row + i, start + step))
                packed[i * strides[0] + step * strides[1]] = elementwise.convert(value, tile.dtype)
        table[lanes(tile.rows)] = packed.address(lanes(tile.rows) * strides[0])
        return strides[1]

    def _finish(
        self, elements: Elements, c: Buffer, batch: Index, t: Index, row: Index, p: Index
    ) -> None:
        k, tile = c.pointer.kernel, self.tile
        for columns in pieces(k, p, tile.columns, self.columns):
            overlap = tile.columns - columns if self.blocking.b_stride else 0
            stop = k.least((t + 1) * tile.rows, self.rows)
            for j in vectors(k, columns, 2 * tile.lanes):
                with k.loop(t * tile.rows, stop) as i:
                    position = self.contraction.position(batch, i, p * tile.columns + j)
                    self.epilogue.store(
                        elements, position, c[(i - row) * tile.columns + j + overlap]
                    )

    @staticmethod
    def _is_contiguous(read: Callable[[Index], Read], extent: int) -> bool:
        return extent > 1 and locate(read(Index(1))).offset - locate(read(ZERO)).offset == Index(1)
