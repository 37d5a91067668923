"""How a product's operands reach the register tile: in place, or packed into a better order."""

from __future__ import annotations

import abc
from collections.abc import Callable
from operator import methodcaller

from hloom.codegen import elementwise
from hloom.codegen.elements import Elements
from hloom.codegen.index import ZERO, Index, lanes
from hloom.codegen.indexing import Read
from hloom.codegen.loops import pieces, tiled
from hloom.codegen.memory import Buffer, register_type, to_bits
from hloom.codegen.values import Value, concatenate
from hloom.hlo import DType
from hloom_plugins.backends.cpu.kernels.blocking import Block, Blocking, ceil_div
from hloom_plugins.backends.cpu.kernels.contraction import Contraction
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import addresses, locate, step_of
from hloom_plugins.backends.cpu.kernels.tiles import Ahead
from hloom_plugins.backends.cpu.site import Frame, Site

_SIDE = 8  # Of the squares in which packing transposes, and the rows that it copies at once.

Range = tuple[Index, Index]


def point_at_rows(
    frame: Frame, elements: Elements, blocking: Blocking, table: Buffer, block: Block, row: Index
) -> int:
    """Fill a tile's table with the addresses of its rows of `a`. Return their stride in depth."""
    k, tile, contraction = frame.k, blocking.tile, blocking.contraction
    rows = lanes(tile.rows)
    if blocking.run:
        axes, _, stride = blocking.run
        with k.loop(block.taps) as tap:
            read = contraction.a(block.batch, row + rows, block.tap + tap, block.step, axes)
            extent = blocking.block_run * max(stride, 1)
            table[tap * tile.rows + rows] = addresses(frame, read, extent)
        return stride

    # Packing keeps whichever direction is contiguous.
    pitch = blocking.block_run
    packed = Buffer.on_stack(k, tile.dtype, tile.rows * pitch)
    by_rows = contraction.a_is_contiguous
    strides = (pitch, 1) if by_rows else (1, tile.rows)
    widths = (1, frame.site.machine.lanes(tile.dtype)) if by_rows else (tile.rows, 1)
    for length in block.lengths():
        for i, step in tiled(k, (tile.rows, length), widths):
            at = methodcaller("a", block.batch, row + i, block.start + step)
            packed[i * strides[0] + step * strides[1]] = _element(frame, elements, blocking, at)
    table[rows] = packed.address(rows * strides[0])
    return strides[1]


class Panels(abc.ABC):
    """Supplies `b`, a tile's width of columns at a time."""

    def __init__(self, site: Site, epilogue: Epilogue, blocking: Blocking) -> None:
        self._accesses, self._blocking = epilogue.accesses, blocking
        self._contraction, self._tile = blocking.contraction, blocking.tile
        self.stride = blocking.b_stride or blocking.tile.columns

    def load(self, frame: Frame, block: Block, panels: Range) -> None:  # noqa: B027
        """Get a block ready, before any tile uses it."""

    @abc.abstractmethod
    def panel(self, frame: Frame, block: Block, panels: Range, panel: Index) -> Buffer:
        """One panel of a loaded block."""

    def origin(self, frame: Frame, batch: Index, panel: Index, depth: Index) -> Ahead | None:
        """Where a panel comes from, if its rows lie whole and evenly spaced there."""
        contraction = self._contraction
        stride = step_of(lambda depth: contraction.b(ZERO, ZERO, depth))
        if (
            contraction.partner
            or stride <= 1
            or step_of(lambda column: contraction.b(ZERO, column, ZERO)) != 1
        ):
            return None
        source, offset, _ = locate(contraction.b(batch, panel * self._tile.columns, depth))
        return Ahead(frame.inputs[source].shifted(offset), stride)

    def _pack(
        self, frame: Frame, target: Buffer, pitch: int, block: Block, panels: Range, length: int
    ) -> None:
        """Copy `length` steps of some panels to `target[panel, step, column]`."""
        k, elements, width = frame.k, frame.elements(self._accesses), self._tile.columns
        contraction = self._contraction

        def copy(panel: Index, step: Index, column: Index) -> None:
            read = methodcaller("b", block.batch, panel * width + column, block.start + step)
            place = ((panel - panels[0]) * pitch + step) * width + column
            target[place] = _element(frame, elements, self._blocking, read)

        if contraction.b_is_contiguous:
            with k.loop(*panels) as panel:
                for columns in pieces(k, panel, width, self._blocking.columns):
                    for column, step in tiled(k, (columns, length), (_SIDE, _SIDE)):
                        copy(panel, step, column)
            return
        # A few rows at a time, so that memory is read in long streams.
        with k.loop(ceil_div(length, _SIDE)) as band, k.loop(*panels) as panel:
            for columns in pieces(k, panel, width, self._blocking.columns):
                with k.loop(band * _SIDE, k.least((band + 1) * _SIDE, length)) as step:
                    copy(panel, step, lanes(columns))


class InPlace(Panels):
    """The last panel overlaps the one before, rather than reaching past the end."""

    def panel(self, frame: Frame, block: Block, panels: Range, panel: Index) -> Buffer:
        width = self._tile.columns
        column = frame.k.least(panel * width, self._blocking.columns - width)
        source, offset, _ = locate(self._contraction.b(block.batch, column, block.start))
        return frame.inputs[source].shifted(offset)


class PackedByTask(Panels):
    def __init__(self, site: Site, epilogue: Epilogue, blocking: Blocking) -> None:
        super().__init__(site, epilogue, blocking)
        self._pitch = blocking.block_depth
        count = blocking.block_panels * self._pitch * self._tile.columns
        self._region = site.reserve("panel", self._tile.dtype, count)

    def load(self, frame: Frame, block: Block, panels: Range) -> None:
        for length in block.lengths():
            self._pack(frame, frame[self._region], self._pitch, block, panels, length)

    def panel(self, frame: Frame, block: Block, panels: Range, panel: Index) -> Buffer:
        return frame[self._region].shifted((panel - panels[0]) * self._pitch * self._tile.columns)


class Unrolled(Panels):
    """The one panel of a tiny product. LLVM moves it from the stack to registers."""

    def panel(self, frame: Frame, block: Block, panels: Range, panel: Index) -> Buffer:
        k, blocking, width = frame.k, self._blocking, self._tile.columns
        packed = Buffer.on_stack(k, self._tile.dtype, blocking.depth * width)
        elements, columns = frame.elements(self._accesses), blocking.columns
        for step in map(Index, range(blocking.depth)):
            read = methodcaller("b", block.batch, lanes(columns), step)
            row = _element(frame, elements, blocking, read).splat(columns)
            spare = [k.constant(0, row.dtype, width - columns)] if width > columns else []
            packed[step * width + lanes(width)] = concatenate([row, *spare])
        return packed


class PackedOnce(Panels):
    """A constant, or what a loop never changes."""

    def __init__(self, site: Site, epilogue: Epilogue, blocking: Blocking) -> None:
        super().__init__(site, epilogue, blocking)
        source = locate(self._contraction.b(ZERO, ZERO, ZERO)).source
        count, depth = blocking.batches * blocking.panels, blocking.depth
        self._region = site.reserve_prepared(source, self._tile.dtype, count * depth * self.stride)
        with site.launch(count, prepares=True) as frame:
            batch, panel = divmod(frame.task, blocking.panels)
            block = blocking.block(frame.k, batch, ZERO)
            target = self.panel(frame, block, (panel, panel), panel)
            self._pack(frame, target, depth, block, (panel, panel + 1), depth)

    def panel(self, frame: Frame, block: Block, panels: Range, panel: Index) -> Buffer:
        return self.origin(frame, block.batch, panel, block.start).start

    def origin(self, frame: Frame, batch: Index, panel: Index, depth: Index) -> Ahead:
        row = (batch * self._blocking.panels + panel) * self._blocking.depth + depth
        return Ahead(frame[self._region].shifted(row * self.stride), self.stride)


def _element(
    frame: Frame, elements: Elements, blocking: Blocking, read: Callable[[Contraction], Read]
) -> Value:
    """What the tile multiplies: an element of the sums' type, or two of 16 bits in its place."""
    dtype, first, partner = (
        blocking.tile.dtype,
        read(blocking.contraction),
        blocking.contraction.partner,
    )
    if partner is None:
        return elementwise.convert(elements.read(first), dtype)
    source, offset, _ = locate(first)
    is_word = offset % 2 == ZERO and locate(read(partner)).offset == offset + 1
    if is_word and source.dtype.bits == 16:
        return Buffer(frame.inputs[source].pointer, dtype, readonly=True)[offset // 2]
    half = DType.BF16 if dtype.is_float else DType.S16
    pair = (elements.read(each).to(register_type(half)) for each in (first, read(partner)))
    low, high = (to_bits(x, half).view(DType.U16).to(DType.U32) for x in pair)
    return (low | high << 16).view(dtype)
