"""The register tile: the innermost loop of every matrix product and dense convolution."""

from __future__ import annotations

import math
from typing import NamedTuple

from hloom import hlo
from hloom.codegen.index import Index, lanes
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.reducers import Reducer
from hloom.codegen.values import POINTER, Value, llvm_type
from hloom.hlo import DType
from hloom_plugins.backends.cpu.machine import LINE_BYTES, Machine

_MOST_ROWS = 12  # Each row's address takes a general register.
_PER_CYCLE = 2  # Multiply-adds, and also loads.
_LATENCY = 4
_PANEL_CYCLES = 2.6  # For each vector of `b`, which streams from the second-level cache.
_FEW_COLUMNS = 4
_MANY = 1 << 40


class Tile(NamedTuple):
    dtype: DType
    rows: int
    vectors: int
    lanes: int
    streams: bool
    """Whether `b` is too large for the first-level cache."""
    along: int = 1
    """If above 1, vectors hold so many steps in depth instead, and each is one column."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def cycles(self) -> float:
        """The time of one step in depth. Loads cost a little even where they overlap."""
        loads = self.rows + self.vectors
        if self.along > 1:
            return (self.rows * (self.vectors + 1) + 3 * self.vectors) / _PER_CYCLE / self.along
        busy = max(
            self.rows * self.vectors / _PER_CYCLE,
            loads / _PER_CYCLE,
            _LATENCY,
            self.vectors * _PANEL_CYCLES * self.streams,
        )
        return busy + 0.08 * self.rows + 0.03 * self.columns * self.dtype.itemsize / 4


def best_tile(
    machine: Machine, dtype: DType, rows: int, columns: int, *, streams: bool = True
) -> Tile:
    """The tile that covers a result of this size soonest."""
    width = min(machine.lanes(dtype), 1 << (columns - 1).bit_length())
    tiles = (
        Tile(dtype, height, vectors, width, streams)
        for vectors in range(1, 9)
        for height in range(1, min((machine.registers - 1) // vectors - 1, _MOST_ROWS, rows) + 1)
    )
    return min(tiles, key=lambda t: -(-rows // t.rows) * -(-columns // t.columns) * t.cycles)


def deep_tile(machine: Machine, dtype: DType, rows: int, columns: int, run: int) -> Tile | None:
    """For too few columns to fill a vector, if `a` lies in contiguous runs that can."""
    along = math.gcd(run, machine.lanes(dtype))
    if columns > _FEW_COLUMNS or along < 2 * _FEW_COLUMNS or run < 2 * machine.lanes(dtype):
        return None
    height = min((machine.registers - 2) // columns - 1, _MOST_ROWS - _FEW_COLUMNS, rows)
    return Tile(dtype, height, columns, 1, streams=False, along=along)


class Ahead(NamedTuple):
    """Rows of a panel that will be needed later. A multiplication fetches one in each round."""

    start: Buffer
    stride: int | Value

    def part(self, number: Index, unroll: int, block_depth: int) -> Ahead:
        """The share of one of the first `unroll` multiplications. Later ones fetch nothing new."""
        k = self.start.pointer.kernel
        stride = k.select(k.value(number) < unroll, self.stride, k.constant(0))
        start = self.start.address(k.value(number * (block_depth // unroll)) * stride)
        return Ahead(Buffer(start, self.start.dtype), stride)


class Multiplier(NamedTuple):
    """Multiplies rows of `a` by a panel of `b`, whose steps in depth lie the given strides apart.

    The depth comes as several taps of one run each. A table holds the address of each row's run
    for each tap, which is how windows and padding cost nothing in the inner loop.
    """

    tile: Tile
    a_stride: int
    b_stride: int
    unroll: int
    """Divides the length of every run."""
    paired: bool = False
    """Whether each element of the operands really holds two of 16 bits."""

    def __call__(
        self,
        table: Buffer,
        b: Buffer,
        c: Buffer,
        taps: Index | int,
        run: Index | int,
        resume: Index | int = 0,
        ahead: Ahead | None = None,
    ) -> None:
        """Store the product in `c`, row by row, or add it if `resume` is not 0."""
        k = c.pointer.kernel
        counts = (k.value(taps), k.value(run) // self.unroll, k.value(resume))
        function = k.code.shared(_define, self, ahead and ahead.start.dtype)
        hint = (ahead.start.pointer, k.constant(0) + ahead.stride) if ahead else ()
        k.call(function, table.pointer, b.pointer, c.pointer, *counts, *hint)


def unroll_for(*runs: int) -> int:
    return next(n for n in (4, 3, 2, 1) if all(run % n == 0 for run in runs))


def add_paired_products(a: Value, b: Value, total: Value) -> Value:
    k, count = total.kernel, 2 * total.lanes
    half = DType.BF16 if total.dtype.is_float else DType.S16
    a, b = (k.pure("bitcast", half, count, [x, llvm_type(half, count)]) for x in k.unify(a, b))
    if half is DType.BF16:
        return k.pure_call(
            "llvm.x86.avx512bf16.dpbf16ps.512", total.dtype, total.lanes, [total, a, b]
        )
    products = a.to(total.dtype) * b.to(total.dtype)  # LLVM knows this for pmaddwd.
    return total + (products.shuffle(range(0, count, 2)) + products.shuffle(range(1, count, 2)))


def _define(code: Code, multiplier: Multiplier, fetched: DType | None) -> str:
    parameters = [POINTER] * 3 + [INDEX] * 3 + ([POINTER, INDEX] if fetched else [])
    with code.function("multiply_tile", parameters) as k:
        _emit(k, multiplier, fetched)
    return str(k.name)


def _emit(k: Kernel, multiplier: Multiplier, fetched: DType | None) -> None:
    tile, a_stride, b_stride, unroll, paired = multiplier
    multiply_add = add_paired_products if paired else k.fma
    table, c = Buffer(k.arguments[0], POINTER), Buffer(k.arguments[2], tile.dtype)
    taps, steps, resume = k.arguments[3:6]
    columns = [lanes(tile.lanes) + start for start in range(0, tile.columns, tile.lanes)]
    places = [(i, j) for i in range(tile.rows) for j in columns]
    zero = k.constant(0, tile.dtype, tile.lanes * tile.along)
    sums = {place: k.variable(zero) for place in places}
    panel, ahead = k.variable(k.arguments[1]), k.variable(k.arguments[6 if fetched else 1])

    with k.when(resume.differs(0)):
        for (i, j), total in sums.items():
            earlier = c[j + i * tile.columns]
            total.value = zero.with_lane(0, earlier) if tile.along > 1 else earlier
    with k.loop(k.bind(taps, 0, _MANY)) as tap:
        rows = [Buffer(table[tap * tile.rows + i], tile.dtype) for i in range(tile.rows)]
        with k.loop(k.bind(steps, 1, _MANY)) as step:
            b = Buffer(panel.value, tile.dtype)
            for p in (lanes(tile.along) + first for first in range(0, unroll, tile.along)):
                b_row = {j: b[j + p * b_stride] for j in columns}
                for i, row in enumerate(rows):
                    a = row[(step * unroll + p) * a_stride]
                    for j in columns:
                        sums[i, j].value = multiply_add(a, b_row[j], sums[i, j].value)
            panel.value = b.address(unroll * b_stride)
            if fetched:
                later = Buffer(ahead.value, fetched)
                for column in range(0, tile.columns, LINE_BYTES // fetched.itemsize):
                    later.prefetch(column)
                ahead.value = later.address(k.arguments[7])
    add, is_deep = Reducer(k, hlo.scalar_computation("add", tile.dtype)), tile.along > 1
    for (i, j), total in sums.items():
        (c[j + i * tile.columns],) = add.across_lanes([total.value]) if is_deep else [total.value]
