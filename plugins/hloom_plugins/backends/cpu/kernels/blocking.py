"""How a contraction is cut into tasks and cache blocks, and how its operands reach the tile."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs

from hloom import hlo
from hloom.codegen.index import Index
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import pieces
from hloom.codegen.memory import register_type
from hloom_plugins.backends.cpu.kernels.contraction import Contraction, size
from hloom_plugins.backends.cpu.kernels.operands import locate, unknown
from hloom_plugins.backends.cpu.kernels.tiles import Tile, best_tile, deep_tile
from hloom_plugins.backends.cpu.machine import Machine

_DEEPEST_BLOCK = 1024  # A tile's rows of `a` should stay in the first-level cache.
_SHALLOWEST_BLOCK = 256
_STREAMED_ROWS = 16  # Rows of an unpacked `b` that the hardware can prefetch at once.
_NEAREST_BYTES = 20 << 10  # What the first-level cache holds beside a tile's rows of `a`.
_WIDEST_STRIDE = 1024  # Bytes. Steps further apart than this keep evicting one another.
_FETCHED_BYTES_PER_CYCLE = 16
_TINY_DEPTH, _MANY_BATCHES = 16, 256
_CALL_CYCLES, _TASK_CYCLES = 30, 400


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Run(NamedTuple):
    """The innermost depth axes, along which `a` is read in place at an even stride."""

    axes: int
    length: int
    stride: int


class Block(NamedTuple):
    """One batch's range in depth: `run` steps from `step` on, of `taps` taps from `tap` on."""

    batch: Index
    tap: Index
    taps: Index
    step: Index
    run: Index
    start: Index
    lengths: Callable[[], Iterator[int]]
    """Emits a body for each total length that the block can have."""


@attrs.frozen
class Blocking:
    contraction: Contraction
    tile: Tile
    run: Run | None
    """None if `a` is packed, a tile at a time."""
    b_stride: int | None
    """The stride in depth at which `b` is read in place, or None if it is packed."""
    row_blocks: int
    column_blocks: int
    depth_limit: int
    cycles: float
    work: float
    """The cycles of all threads together."""

    @property
    def batches(self) -> int:
        return size(self.contraction.batch)

    @property
    def rows(self) -> int:
        return size(self.contraction.rows)

    @property
    def columns(self) -> int:
        return size(self.contraction.columns)

    @property
    def depth(self) -> int:
        return size(self.contraction.depth)

    @property
    def tiles(self) -> int:
        return ceil_div(self.rows, self.tile.rows)

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.tile.columns)

    @property
    def block_tiles(self) -> int:
        return ceil_div(self.tiles, self.row_blocks)

    @property
    def block_panels(self) -> int:
        return ceil_div(self.panels, self.column_blocks)

    @property
    def run_length(self) -> int:
        return self.run.length if self.run else self.depth or 1

    @property
    def taps(self) -> int:
        return self.depth // self.run_length

    @property
    def block_taps(self) -> int:
        """A block in depth is several whole runs, or a part of one."""
        return _even_part(self.taps, max(self.depth_limit // self.run_length, 1))

    @property
    def block_run(self) -> int:
        part, unit = _even_part(self.run_length, self.depth_limit), max(self.tile.along, 4)
        return min(ceil_div(part, unit) * unit, self.run_length)

    @property
    def block_depth(self) -> int:
        return self.block_taps * self.block_run

    @property
    def blocks(self) -> int:
        """How many there are in depth."""
        tap_blocks = max(ceil_div(self.taps, self.block_taps), 1)
        return tap_blocks * ceil_div(self.run_length, self.block_run)

    @property
    def is_tiny(self) -> bool:
        """Whether each of many products is one short tile, which can stay in registers."""
        is_one = (
            self.tiles == self.panels == self.taps == 1 and not self.contraction.b_is_contiguous
        )
        return is_one and self.depth <= _TINY_DEPTH and self.batches >= _MANY_BATCHES

    def block(self, k: Kernel, batch: Index, number: Index) -> Block:
        tap_block, run_block = divmod(number, ceil_div(self.run_length, self.block_run))
        tap, step = tap_block * self.block_taps, run_block * self.block_run
        taps = k.least(self.block_taps, self.taps - tap)
        run = k.least(self.block_run, self.run_length - step)
        if self.block_run < self.run_length:
            lengths = functools.partial(pieces, k, run_block, self.block_run, self.run_length)
        else:
            lengths = functools.partial(pieces, k, tap_block, self.block_depth, self.depth)
        return Block(batch, tap, taps, step, run, tap * self.run_length + step, lengths)


def compute_type(inst: hlo.Instruction) -> hlo.DType:
    """The type of the sums: the result's, but no narrower than a float operand's."""
    floats = (x.dtype for x in inst.operands if x.dtype.is_float and inst.dtype.is_float)
    return register_type(max((inst.dtype, *floats), key=lambda dtype: dtype.bits))


def choose_blocking(machine: Machine, contraction: Contraction, *, constant_b: bool) -> Blocking:
    dtype = compute_type(contraction.inst)
    if size(contraction.columns) > machine.lanes(dtype) // 2 and _pairs_pay(
        machine, contraction.inst
    ):
        contraction = contraction.in_pairs()
    axes = contraction.batch, contraction.rows, contraction.columns, contraction.depth
    batch, rows, columns, depth = map(size, axes)
    run, streams = _run_of_a(contraction, dtype), depth * columns * dtype.itemsize > _NEAREST_BYTES
    tile = best_tile(machine, dtype, rows, columns, streams=streams)
    if run and run.stride == 1 and not contraction.partner:
        tile = deep_tile(machine, dtype, rows, columns, run.length) or tile
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    b_stride = None if constant_b else _stride_of_b(contraction, tile, tiles)
    room = machine.cache_bytes // dtype.itemsize
    is_streamed = b_stride is not None and b_stride * dtype.itemsize > _WIDEST_STRIDE // 2
    # Unless a tile's rows of `a` are contiguous, each step in depth takes a cache line.
    deepest = _SHALLOWEST_BLOCK if run and run.stride > 1 else _DEEPEST_BLOCK
    is_transposed = run.stride > 1 if run else not contraction.a_is_contiguous
    a_effort = (1 if run else 2.5) * (3 if is_transposed else 1)
    taps = depth // run.length if run else 1
    tile_cycles = depth * tile.cycles + taps * tile.rows + _CALL_CYCLES + tile.size / tile.lanes * 2

    def blocking(row_blocks: int, column_blocks: int) -> Blocking | None:
        height, width = ceil_div(tiles, row_blocks), ceil_div(panels, column_blocks)
        limit = _STREAMED_ROWS if is_streamed else min(room // (width * tile.columns), deepest)
        if width > 1 and limit < min(depth, _SHALLOWEST_BLOCK) and not is_streamed:
            return None
        if limit < depth and height * width * tile.size > room:
            return None
        a_bytes = height * tile.rows * depth * dtype.itemsize * a_effort
        b_bytes = (
            width * tile.columns * depth * dtype.itemsize * (1 if constant_b or b_stride else 2)
        )
        if is_streamed:  # Each row is a stream of its own, which takes a while to get going.
            b_bytes += depth * _WIDEST_STRIDE // 2
        resumed = (ceil_div(depth, limit) - 1) * (_CALL_CYCLES + tile.size / tile.lanes * 2)
        task = height * width * (tile_cycles + resumed) + height * taps * 10
        task += (a_bytes / max(taps, 1) ** 0.5 + b_bytes) / _FETCHED_BYTES_PER_CYCLE + _TASK_CYCLES
        tasks = batch * row_blocks * column_blocks
        costs = machine.elapsed(tasks, task), tasks * task
        return Blocking(contraction, tile, run, b_stride, row_blocks, column_blocks, limit, *costs)

    options = (blocking(r, c) for r in block_counts(tiles) for c in block_counts(panels))
    return min(filter(None, options), key=lambda option: option.cycles)


@functools.cache
def block_counts(items: int) -> list[int]:
    """The numbers of blocks worth trying."""
    counts = {n * 2**power for n in (2, 3) for power in range(items.bit_length())}
    return sorted({1, items, *(count for count in counts if count < items)})


def _pairs_pay(machine: Machine, inst: hlo.Instruction) -> bool:
    """Whether one instruction can multiply two pairs of the operands' elements and add them."""
    types = {x.dtype for x in inst.operands}
    if compute_type(inst) is hlo.DType.S32:
        return machine.target.is_x86 and types <= {hlo.DType.S8, hlo.DType.U8, hlo.DType.S16}
    return (
        machine.multiplies_pairs
        and compute_type(inst) is hlo.DType.F32
        and types == {hlo.DType.BF16}
    )


def _even_part(total: int, limit: int) -> int:
    """The size of the fewest equal parts that are no larger than `limit`."""
    return ceil_div(total, ceil_div(total, limit)) if total else 1


def _run_of_a(contraction: Contraction, dtype: hlo.DType) -> Run | None:
    batch, row = (unknown(size(axes))[1] for axes in (contraction.batch, contraction.rows))
    best = None
    for axes in range(len(contraction.depth) + 1):
        length = size(contraction.depth[len(contraction.depth) - axes :])
        if not length:
            break
        var, step = unknown(length)
        tap = unknown(size(contraction.depth) // length)[1]
        source, offset, bounds = locate(contraction.a(batch, row, tap, step, axes))
        stride = offset.stride(var)
        if contraction.partner and contraction.a_is_contiguous and source.dtype.bits == 16:
            if locate(contraction.partner.a(batch, row, tap, step, axes)).offset != offset + 1:
                return None  # A view has reversed or repeated the halves of a word.
            stride = 1 if stride == 2 else 0 if length == 1 else None  # In words.
        elif source.dtype is not dtype:
            return None
        if stride is None or not 0 <= stride * dtype.itemsize <= _WIDEST_STRIDE:
            break
        if any(var in bound.value.variables for bound in bounds):
            break
        best = Run(axes, length, stride)
    is_scattered = best is not None and best.length == 1 and contraction.inst.opcode == "dot"
    return None if is_scattered else best


def _stride_of_b(contraction: Contraction, tile: Tile, tiles: int) -> int | None:
    """`b` is not worth packing if it is hardly reused, or is nearly in packed form already."""
    (column_var, column), (depth_var, depth) = map(
        unknown, map(size, (contraction.columns, contraction.depth))
    )
    source, offset, _ = locate(contraction.b(unknown(size(contraction.batch))[1], column, depth))
    stride = offset.stride(depth_var)
    if source.dtype is not tile.dtype or not stride or stride < 0:
        return None
    if offset.stride(column_var) != 1 or size(contraction.columns) < tile.columns:
        return None
    return stride if tiles <= 2 or stride <= 2 * tile.columns else None
