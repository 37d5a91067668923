"""Convolutions with small groups: vectors run across the groups, and a tile along one row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from hloom import hlo
from hloom.codegen import elementwise, indexing
from hloom.codegen.index import ZERO, Index, Position, lanes, unflatten
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import grid, vectors
from hloom.codegen.memory import Buffer
from hloom_plugins.backends.cpu.kernels.blocking import ceil_div, compute_type
from hloom_plugins.backends.cpu.kernels.contraction import locate
from hloom_plugins.backends.cpu.kernels.direct import addresses, share
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import Frame, Site

_WIDEST_WINDOW = 32
_MOST_EDGE_TILES = 6


def estimate(machine: Machine, conv: hlo.Instruction, *, constant_filter: bool) -> float | None:
    labels, window, x = conv.attr("dim_labels"), conv.attr("window"), conv.operands[0]
    if conv.attr("feature_group_count") == 1 or not window or window[-1].size > _WIDEST_WINDOW:
        return None
    if x.shape.strides[labels.input_feature] != 1 or window[-1].base_dilation > 4:
        return None
    if sum(count == 1 for _, count, _ in _row_tiles(conv)) > _MOST_EDGE_TILES:
        return None
    *taps, group = indexing.inner_extents(conv)
    features = conv.shape.dims[labels.output_feature]
    outputs = conv.shape.size // features * ceil_div(features, machine.lanes(compute_type(conv)))
    cycles = outputs * (math.prod(taps) * group * (0.6 if group == 1 else 1) + 3)
    return cycles / min(machine.tasks(cycles), machine.threads)


def generate(site: Site, epilogue: Epilogue) -> None:
    conv, labels = epilogue.product, epilogue.product.attr("dim_labels")
    *outer, last = labels.output_spatial
    row_dims = [labels.output_batch, *outer]
    extents = [conv.shape.dims[d] for d in row_dims]
    dtype, rows = compute_type(conv), math.prod(extents)
    width = site.machine.lanes(dtype)
    tasks = min(site.machine.tasks(epilogue.accesses.work() / width / 2), rows)

    with site.launch(tasks) as frame:
        k, elements = frame.k, frame.elements(epilogue.accesses)
        sums = Buffer.on_stack(k, dtype, max(n for _, _, n in _row_tiles(conv)) * width)
        with k.loop(*share(frame.task, tasks, rows)) as row:
            fixed = dict(zip(row_dims, unflatten(row, extents), strict=True))
            for first, pixels in _tile_loops(k, conv):
                for feature in vectors(k, conv.shape.dims[labels.output_feature], width):

                    def at(pixel: Index, feature: Index = feature) -> Position:
                        placed = fixed | {last: pixel, labels.output_feature: feature}
                        return indexing.place(conv.shape.rank, placed)

                    _sum_tile(frame, epilogue, [at(first + i) for i in range(pixels)], sums, width)
                    with k.loop(pixels) as i:
                        epilogue.store(
                            elements, at(first + i), sums[i * width + lanes(feature.lanes)]
                        )


def _sum_tile(
    frame: Frame, epilogue: Epilogue, tile: list[Position], sums: Buffer, pitch: int
) -> None:
    """Sum neighbouring pixels' windows. Those overlap, and each input is loaded only once."""
    k, conv, elements = frame.k, epilogue.product, frame.elements(epilogue.accesses)
    labels, (x, _) = conv.attr("dim_labels"), conv.operands
    *outer_taps, row_taps, group = indexing.inner_extents(conv)
    along, feature = labels.input_spatial[-1], labels.input_feature
    width = tile[0][labels.output_feature].lanes
    totals = [k.variable(k.constant(0, sums.dtype, width)) for _ in tile]

    for *taps, channel in grid(k, [*outer_taps, group]):
        reads = [
            [
                indexing.reads(conv, position, (*taps, Index(tap), channel))
                for tap in range(row_taps)
            ]
            for position in tile
        ]
        # A row of the input that lies in the padding is read from zeros instead.
        origin = tuple(
            ZERO if d in (along, feature) else i for d, i in enumerate(reads[0][0][0].position)
        )
        spatial = dict(zip(labels.input_spatial[:-1], conv.attr("window"), strict=False))
        centre = dict(
            zip(labels.input_spatial, (tile[0][d] for d in labels.output_spatial), strict=True)
        )
        bounds = indexing.window_read(
            x, spatial, indexing.place(x.shape.rank, centre, (ZERO, ZERO)), tuple(taps)
        ).bounds
        source, start, _ = locate(indexing.Read(x, origin))
        end = locate(
            indexing.Read(
                x,
                tuple(
                    i + (n - 1) * (d in (along, feature))
                    for d, (i, n) in enumerate(zip(origin, x.shape.dims, strict=True))
                ),
            )
        ).offset
        pointer = addresses(
            frame, elements, indexing.Read(x, origin, bounds), (end - start).high + 1
        )
        row = Buffer(pointer, source.dtype, readonly=True)
        for total, window in zip(totals, reads, strict=True):
            for pixel, weight in window:
                if any(bound.never_holds for bound in pixel.bounds):
                    value = k.constant(0, sums.dtype)
                else:
                    value = elementwise.convert(row[locate(pixel).offset - start], sums.dtype)
                total.value = k.fma(
                    value, elementwise.convert(elements.read(weight), sums.dtype), total.value
                )
    for i, total in enumerate(totals):
        sums[lanes(width) + i * pitch] = total.value


def _row_tiles(conv: hlo.Instruction) -> list[tuple[int, int, int]]:
    """Cut a row into runs of (first pixel, tiles, pixels each). Tiles at an edge stand alone."""
    labels, w = conv.attr("dim_labels"), conv.attr("window")[-1]
    outputs = conv.shape.dims[labels.output_spatial[-1]]
    inputs = hlo.dilated(conv.operands[0].shape.dims[labels.input_spatial[-1]], w.base_dilation)
    options = [n for n in (8, 7, 6) if n % w.base_dilation == 0]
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
