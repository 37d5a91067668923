"""Convolutions with a 3x3 result, which is what the gradient of a 3x3 filter is.

The products are summed over all patches in the transformed space, and transformed back once.
In this convolution's terms, images are input features and the channels are its batch.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.index import ZERO, Index, lanes, unflatten
from hloom.codegen.indexing import Bound, Read
from hloom.codegen.loops import share, vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu.kernels.blocking import ceil_div, compute_type
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.tiles import Multiplier, Tile, best_tile
from hloom_plugins.backends.cpu.kernels.winograd import transforms
from hloom_plugins.backends.cpu.machine import Cost, Machine
from hloom_plugins.backends.cpu.site import Site

_BLOCK = 32  # Patches that are transformed before they are multiplied.


class _Plan(NamedTuple):
    tile: Tile
    grid: tuple[int, ...]
    channels: int
    features: int
    entries: int
    parts: int
    """Each sums a range of the patches."""

    @property
    def tiles(self) -> int:
        return ceil_div(self.channels, self.tile.rows)

    @property
    def panels(self) -> int:
        return ceil_div(self.features, self.tile.columns)

    @property
    def sums(self) -> int:
        """The size of one part's sums for one entry."""
        return self.tiles * self.panels * self.tile.size


def _plan(side: int, machine: Machine, conv: hlo.Instruction) -> _Plan:
    labels, (*pixels, images) = conv.attr("dim_labels"), indexing.inner_extents(conv)
    channels, features = (conv.shape.dims[d] for d in (labels.output_batch, labels.output_feature))
    grid = (images, *(ceil_div(size, side) for size in pixels))
    tile = best_tile(machine, compute_type(conv), channels, features)
    parts = min(machine.threads, ceil_div(math.prod(grid), _BLOCK))
    return _Plan(tile, grid, channels, features, (side + 2) ** 2, parts)


def estimate(
    side: int, machine: Machine, conv: hlo.Instruction, constant_filter: bool
) -> Cost | None:
    results = [conv.shape.dims[d] for d in conv.attr("dim_labels").output_spatial]
    if results != [transforms.TAPS] * 2 or not transforms.applies(conv, compute_type(conv)):
        return None
    if any(w.reversed for w in conv.attr("window")):
        return None
    plan = _plan(side, machine, conv)
    tile, patches = plan.tile, ceil_div(math.prod(plan.grid), plan.parts)
    vectors = ceil_div(plan.channels, tile.lanes) + ceil_div(plan.features, tile.lanes)
    calls = plan.tiles * plan.panels * ceil_div(patches, _BLOCK)
    each_entry = (
        patches * (vectors * 4 + 8 + plan.tiles * plan.panels * tile.cycles * 1.1) + calls * 100
    )
    scratch = plan.parts * plan.entries * plan.sums * tile.dtype.itemsize
    return Cost(plan.entries * each_entry + scratch / 8 / machine.threads, scratch)


def generate(side: int, site: Site, epilogue: Epilogue) -> None:
    conv = epilogue.product
    plan = _plan(side, site.machine, conv)
    tile, grid, channels, features, entries, parts = plan
    data, weights, gradient = transforms.matrices(side)
    width = 2 * site.machine.lanes(tile.dtype)
    line = 64 // tile.dtype.itemsize
    rows, columns = plan.tiles * tile.rows, plan.panels * tile.columns
    x_pitch, y_pitch = ((ceil_div(_BLOCK * n, line) | 1) * line for n in (rows, columns))
    xs, ys = (site.reserve("panel", tile.dtype, entries * pitch) for pitch in (x_pitch, y_pitch))
    sums = site.reserve("scratch", tile.dtype, parts * entries * plan.sums)

    with site.launch(parts) as frame:
        k, (start, stop) = frame.k, share(frame.task, parts, math.prod(grid))
        table = Buffer.on_stack(k, POINTER, tile.rows)
        multiply = Multiplier(tile, rows, columns, 1)
        with k.loop((stop - start + _BLOCK - 1) // _BLOCK) as block:
            first = start + block * _BLOCK
            count = k.least(_BLOCK, stop - first)
            with k.loop(count) as patch:
                image, y, x = unflatten(first + patch, grid)
                y, x = y * side, x * side
                transforms.transform_patch(
                    frame,
                    data,
                    lambda c, i, j: transforms.input_pixel(conv, c, image, y + i, x + j),
                    channels,
                    width,
                    frame[xs].shifted(patch * rows),
                    lambda entry, channel: entry * x_pitch + channel,
                )
                transforms.transform_patch(
                    frame,
                    gradient,
                    lambda c, i, j: _gradient_pixel(conv, image, c, y + i, x + j),
                    features,
                    width,
                    frame[ys].shifted(patch * columns),
                    lambda entry, feature: entry * y_pitch + feature,
                )
            with k.loop(entries) as entry, k.loop(plan.tiles) as t:
                table[lanes(tile.rows)] = frame[xs].address(
                    entry * x_pitch + t * tile.rows + lanes(tile.rows)
                )
                with k.loop(plan.panels) as panel:
                    place = (frame.task * entries + entry) * plan.sums + (
                        t * plan.panels + panel
                    ) * tile.size
                    b = frame[ys].shifted(entry * y_pitch + panel * tile.columns)
                    multiply(table, b, frame[sums].shifted(place), 1, count, resume=block)

    tasks = min(site.machine.tasks(parts * entries * plan.sums / 2), channels)
    with site.launch(tasks) as frame, frame.k.loop(*share(frame.task, tasks, channels)) as channel:
        for feature in vectors(frame.k, features, tile.lanes):
            (t, row), (panel, column) = divmod(channel, tile.rows), divmod(feature, tile.columns)
            place = (t * plan.panels + panel) * tile.size + row * tile.columns + column
            total = functools.partial(_total, plan, frame[sums], place)
            transforms.finish_patch(
                frame, epilogue, weights.transpose, total, channel, feature, (ZERO, ZERO)
            )


def _total(plan: _Plan, sums: Buffer, place: Index, entry: Index) -> Value:
    k = sums.pointer.kernel
    total = k.variable(sums[entry * plan.sums + place])
    with k.loop(1, plan.parts) as part:
        total.value += sums[(part * plan.entries + entry) * plan.sums + place]
    return total.value


def _gradient_pixel(conv: hlo.Instruction, image: Index, feature: Index, *place: Index) -> Read:
    """An element of the output gradient, which a patch at the edge may reach beyond."""
    gradient, labels = conv.operands[1], conv.attr("dim_labels")
    spatial = dict(zip(labels.kernel_spatial, place, strict=True))
    position = spatial | {labels.kernel_input: image, labels.kernel_output: feature}
    bounds = tuple(Bound(index, gradient.shape.dims[d]) for d, index in spatial.items())
    return Read(gradient, indexing.place(gradient.shape.rank, position), bounds)
