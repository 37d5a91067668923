"""The transforms, derived by Cook and Toom's method, and the loops that apply them to patches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hloom import hlo
from hloom.codegen import elementwise, indexing
from hloom.codegen.index import ZERO, Index, Position, lanes
from hloom.codegen.indexing import Read
from hloom.codegen.kernel import Kernel
from hloom.codegen.loops import vectors
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu.kernels.epilogue import Epilogue
from hloom_plugins.backends.cpu.kernels.operands import addresses, is_strided, locate
from hloom_plugins.backends.cpu.site import Frame

TAPS = 3
# Besides 0 and infinity, the polynomials are evaluated at these points and their negatives. They
# lose several times less accuracy than the customary 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}


class Transform:
    """A matrix whose rows, or columns, for the points p and -p differ only in alternate signs."""

    def __init__(self, matrix: Sequence[Sequence[float]], *, transposed: bool = False) -> None:
        self._matrix, self._transposed = [list(map(float, row)) for row in matrix], transposed
        shape = len(matrix[0]), len(matrix)
        self.inputs, self.outputs = shape[::-1] if transposed else shape

    @property
    def transpose(self) -> Transform:
        return Transform(self._matrix, transposed=not self._transposed)

    def __call__(self, xs: Sequence[Value]) -> list[Value]:
        first, *pairs, last = self._matrix
        if self._transposed:
            twins = list(zip(xs[1:-1:2], xs[2:-1:2], strict=True))
            parities = [a + b for a, b in twins], [a - b for a, b in twins]
            columns = enumerate(zip(first, *pairs[::2], last, strict=True))
            return [_weighted(c, [xs[0], *parities[i % 2], xs[-1]]) for i, c in columns]
        results = [_weighted(first, xs)]
        for row in pairs[::2]:
            even, odd = _weighted(row[::2], xs[::2]), _weighted(row[1::2], xs[1::2])
            results += [even + odd, even - odd]
        return [*results, _weighted(last, xs)]

    def both_ways(
        self,
        k: Kernel,
        load: Callable[[int, Index], Value],
        store: Callable[[Index, int, Value], None],
    ) -> None:
        """Transform a square patch along its columns, then along its rows."""
        with k.loop(self.inputs) as j:
            column = self([load(i, j) for i in range(self.inputs)])
            width = column[0].lanes
            halfway = Buffer.on_stack(k, column[0].dtype, self.outputs * self.inputs * width)
            for i, value in enumerate(column):
                halfway[(j + i * self.inputs) * width + lanes(width)] = value
        with k.loop(self.outputs) as row:
            places = ((row * self.inputs + j) * width + lanes(width) for j in range(self.inputs))
            for place, value in enumerate(self([halfway[place] for place in places])):
                store(row, place, value)


@functools.cache
def matrices(outputs: int) -> tuple[Transform, Transform, Transform]:
    """B', G and A: what takes inputs, filters and output gradients to the transformed space."""
    points = [0.0, *(sign * p for p in _POINTS[outputs] for sign in (1, -1))]
    others = [[q for q in points if q != p] for p in points]

    def expand(roots: Sequence[float]) -> list[float]:
        return list(np.poly(roots)[::-1])  # numpy.polynomial is slow to import.

    def powers(count: int, scales: Sequence[float]) -> Transform:
        finite = [[p**i / s for i in range(count)] for p, s in zip(points, scales, strict=True)]
        return Transform([*finite, [0] * (count - 1) + [1]])

    products = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    data = Transform([*([*expand(rest), 0] for rest in others), expand(points)])
    return data, powers(TAPS, products), powers(outputs, [1] * len(points))


def applies(conv: hlo.Instruction, dtype: hlo.DType) -> bool:
    window = conv.attr("window")
    return (
        dtype.is_float
        and "highest" not in conv.attr("operand_precision")
        and conv.attr("feature_group_count") == conv.attr("batch_group_count") == 1
        and len(window) == 2
        and all(map(is_strided, conv.operands))
        and all(w.stride == w.dilation == w.base_dilation == 1 for w in window)
    )


def input_pixel(conv: hlo.Instruction, batch: Index, feature: Index, *place: Index) -> Read:
    """An element of the padded input."""
    x, labels = conv.operands[0], conv.attr("dim_labels")
    origin = {labels.input_batch: batch, labels.input_feature: feature}
    origin |= zip(labels.input_spatial, place, strict=True)
    window = dict(zip(labels.input_spatial, conv.attr("window"), strict=True))
    return indexing.window_read(x, window, indexing.place(x.shape.rank, origin), (ZERO, ZERO))


def transform_patch(
    frame: Frame,
    transform: Transform,
    pixel: Callable[[Index, Index, Index], Read],
    channels: int,
    width: int,
    target: Buffer,
    place: Callable[[Index, Index], Index],
) -> None:
    """Transform each channel of `pixel(channel, y, x)` into `target[place(entry, channel)]`."""
    k, side = frame.k, transform.inputs
    source, first, _ = locate(pixel(ZERO, ZERO, ZERO))
    stride = (locate(pixel(Index(1), ZERO, ZERO)).offset - first).constant
    table = Buffer.on_stack(k, POINTER, side * side)
    with k.loop(side) as y:
        row = pixel(ZERO, y, lanes(side))
        table[y * side + lanes(side)] = addresses(frame, row, channels * abs(stride))
    for channel in vectors(k, channels, width):

        def load(y: int, x: Index, channel: Index = channel) -> Value:
            value = Buffer(table[x + y * side], source.dtype)[channel * stride]
            return elementwise.convert(value, target.dtype)

        def store(y: Index, x: int, value: Value, channel: Index = channel) -> None:
            target[place(y * transform.outputs + x, channel)] = value

        transform.both_ways(k, load, store)


def finish_patch(
    frame: Frame,
    epilogue: Epilogue,
    transform: Transform,
    sums: Callable[[Index], Value],
    batch: Index,
    feature: Index,
    corner: Sequence[Index],
) -> None:
    """Transform `sums(entry)` back into a tile of results, and run the epilogue on those."""
    k, conv, side, width = frame.k, epilogue.product, transform.outputs, feature.lanes
    labels = conv.attr("dim_labels")
    dtype = sums(ZERO).dtype
    tile = Buffer.on_stack(k, dtype, side * side * width)
    probe = k.variable(k.constant(0, dtype, width))

    def store(y: Index, x: int, value: Value) -> None:
        tile[(y * side + x) * width + lanes(width)] = value
        probe.value = k.fma(value, 0, probe.value)

    def results() -> Iterator[tuple[Position, Index]]:
        sizes = [conv.shape.dims[d] for d in labels.output_spatial]
        height, length = (k.least(side, n - c) for n, c in zip(sizes, corner, strict=True))
        with k.loop(height) as y, k.loop(length) as x:
            placed = {labels.output_batch: batch, labels.output_feature: feature}
            placed |= zip(labels.output_spatial, (corner[0] + y, corner[1] + x), strict=True)
            yield indexing.place(conv.shape.rank, placed), (y * side + x) * width + lanes(width)

    transform.both_ways(k, lambda y, x: sums(x + y * transform.inputs), store)
    # The transforms smear a NaN or an infinity over the whole tile.
    with k.when(probe.value.is_nan().any()):
        plain = frame.elements(epilogue.accesses, storing=False)
        for position, place in results():
            tile[place] = elementwise.convert(plain.at(conv, position), dtype)
    elements = frame.elements(epilogue.accesses)
    for position, place in results():
        epilogue.store(elements, position, tile[place])


def _weighted(weights: Sequence[float], xs: Sequence[Value]) -> Value:
    terms = sorted(((w, x) for w, x in zip(weights, xs, strict=True) if w), key=lambda t: t[0] != 1)
    (weight, total), *rest = terms
    total = total if weight == 1 else total * weight
    for weight, x in rest:
        total = total + x if weight == 1 else x.kernel.fma(x, weight, total)
    return total
