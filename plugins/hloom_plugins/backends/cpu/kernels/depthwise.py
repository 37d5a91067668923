"""Convolutions with small groups: vectors run across the groups, and a tile along one row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from hloom import hlo
from hloom.codegen import elementwise, indexing
from hloom.codegen.index import ZERO, Index, Position, lanes, unflatten
from hloom.codegen.indexing import Read
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import grid, share, vectors
from hloom.codegen.memory import Buffer
from hloom_plugins.backends.cpu.kernels.blocking import ceil_div, compute_type
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import addresses, is_strided, locate, source_of
from hloom_plugins.backends.cpu.machine import Cost, Machine
from hloom_plugins.backends.cpu.site import Frame, Site

_TILE_SIZES = (8, 7, 6)
_WIDEST_WINDOW = 32
_MOST_EDGE_TILES = 6


def estimate(machine: Machine, conv: hlo.Instruction, constant_filter: bool) -> Cost | None:
    labels, window, x = conv.attr("dim_labels"), conv.attr("window"), conv.operands[0]
    if conv.attr("feature_group_count") == 1 or not window or not is_strided(x):
        return None
    if window[-1].size > _WIDEST_WINDOW or window[-1].base_dilation > 4:
        return None
    if sum(count == 1 for _, count, _ in _row_tiles(conv)) > _MOST_EDGE_TILES:
        return None
    *taps, group = indexing.inner_extents(conv)
    features = conv.shape.dims[labels.output_feature]
    outputs = conv.shape.size // features * ceil_div(features, machine.lanes(compute_type(conv)))
    each = 0.6 if group == 1 else 0.75 + max(group - 16, 0) / 16
    gathering = 1 if x.shape.strides[labels.input_feature] == 1 else 3
    return Cost(machine.shared(outputs * (math.prod(taps) * group * each + 3) * gathering))


def generate(site: Site, epilogue: Epilogue) -> None:
    conv, labels = epilogue.product, epilogue.product.attr("dim_labels")
    *outer, last = labels.output_spatial
    row_dims = [labels.output_batch, *outer]
    extents = [conv.shape.dims[d] for d in row_dims]
    dtype, rows = compute_type(conv), math.prod(extents)
    width = site.machine.lanes(dtype)
    tasks = min(site.machine.tasks(epilogue.accesses.work() / width / 2), rows)

    def position(row: Index, pixel: Index, feature: Index) -> Position:
        placed = dict(zip(row_dims, unflatten(row, extents), strict=True))
        return indexing.place(
            conv.shape.rank, placed | {last: pixel, labels.output_feature: feature}
        )

    with site.launch(tasks) as frame, frame.k.loop(*share(frame.task, tasks, rows)) as row:
        k, elements = frame.k, frame.elements(epilogue.accesses)
        sums = Buffer.on_stack(k, dtype, max(_TILE_SIZES) * width)
        for first, pixels in _tile_loops(k, conv):
            for feature in vectors(k, conv.shape.dims[labels.output_feature], width):
                tile = [position(row, first + i, feature) for i in range(pixels)]
                _sum_tile(frame, epilogue, tile, sums)
                with k.loop(pixels) as i:
                    total = sums[i * feature.lanes + lanes(feature.lanes)]
                    epilogue.store(elements, position(row, first + i, feature), total)


def _sum_tile(frame: Frame, epilogue: Epilogue, tile: list[Position], sums: Buffer) -> None:
    """Sum neighbouring pixels' windows. Those overlap, and each input is loaded only once."""
    k, conv, elements = frame.k, epilogue.product, frame.elements(epilogue.accesses)
    labels, x, window = conv.attr("dim_labels"), conv.operands[0], conv.attr("window")
    *outer_taps, row_taps, group = indexing.inner_extents(conv)
    along, width = labels.input_spatial[-1], tile[0][labels.output_feature].lanes
    totals = [k.variable(k.constant(0, sums.dtype, width)) for _ in tile]

    for *taps, channel in grid(k, [*outer_taps, group]):
        counters = [(*taps, Index(tap), channel) for tap in range(row_taps)]
        reads = [indexing.reads(conv, tile[0], each) for each in counters]
        weights = [elementwise.convert(elements.read(weight), sums.dtype) for _, weight in reads]
        row = _input_row(frame, conv, tile[0], tuple(taps))
        feature = reads[0][0].position[labels.input_feature]
        for total, position in zip(totals, tile, strict=True):
            origin = position[labels.output_spatial[-1]]
            origin_in_row = indexing.place(
                x.shape.rank, {along: origin, labels.input_feature: feature}, (ZERO,) * x.shape.rank
            )
            for tap, weight in enumerate(weights):
                pixel = indexing.window_read(x, {along: window[-1]}, origin_in_row, (Index(tap),))
                if any(bound.never_holds for bound in pixel.bounds):
                    value = k.constant(0, sums.dtype)
                else:
                    value = elementwise.convert(row[_distance(pixel)], sums.dtype)
                total.value = k.fma(value, weight, total.value)
    for i, total in enumerate(totals):
        sums[lanes(width) + i * width] = total.value


def _input_row(frame: Frame, conv: hlo.Instruction, position: Position, taps: Position) -> Buffer:
    """The row of the input that some taps fall on, or zeros if that is padding."""
    labels, x = conv.attr("dim_labels"), conv.operands[0]
    outer = dict(zip(labels.input_spatial[:-1], conv.attr("window"), strict=False))
    origin = {d: position[o] for d, o in zip(outer, labels.output_spatial, strict=False)}
    origin[labels.input_batch] = position[labels.output_batch]
    start = indexing.window_read(x, outer, indexing.place(x.shape.rank, origin, (ZERO, ZERO)), taps)
    last = tuple(Index(0 if d in origin else size - 1) for d, size in enumerate(x.shape.dims))
    pointer = addresses(frame, start, _distance(Read(x, last)).constant + 1)
    return Buffer(pointer, source_of(x).dtype, readonly=True)


def _distance(read: Read) -> Index:
    """How far an element lies from its array's first."""
    return locate(read).offset - locate(Read(read.operand, (ZERO,) * len(read.position))).offset


def _row_tiles(conv: hlo.Instruction) -> list[tuple[int, int, int]]:
    """Cut a row into runs of (first pixel, tiles, pixels each). Tiles at an edge stand alone."""
    labels, w = conv.attr("dim_labels"), conv.attr("window")[-1]
    outputs = conv.shape.dims[labels.output_spatial[-1]]
    inputs = hlo.dilated(conv.operands[0].shape.dims[labels.input_spatial[-1]], w.base_dilation)
    options = [n for n in _TILE_SIZES if n % w.base_dilation == 0]
    pixels = min(options, key=lambda n: (ceil_div(outputs, n), -outputs % n))

    def kind(first: int) -> int | None:
        start = first * w.stride - w.low
        is_inside = start >= 0 and start + (pixels - 1) * w.stride + w.extent <= inputs
        return None if is_inside and first + pixels <= outputs else first

    runs = (list(run) for _, run in itertools.groupby(range(0, outputs, pixels), kind))
    return [(run[0], len(run), min(pixels, outputs - run[0])) for run in runs]


def _tile_loops(k: Kernel, conv: hlo.Instruction) -> Iterator[tuple[Index, int]]:
    for first, count, pixels in _row_tiles(conv):
        with k.loop(count) as tile:
            yield tile * pixels + first, pixels
