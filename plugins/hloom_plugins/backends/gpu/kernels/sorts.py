"""A stable merge sort. Each thread finds, by bisection, the element that belongs in its place.

The first merges stay in a block's shared memory, and each later one is a launch.
"""

from __future__ import annotations

from collections.abc import Callable

from hloom import hlo
from hloom.codegen import reducers
from hloom.codegen.index import Index
from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import register_type
from hloom.codegen.reducers import Values
from hloom.codegen.values import Value
from hloom.hlo import DType
from hloom_plugins.backends.gpu.kernels.rows import Rows
from hloom_plugins.backends.gpu.site import Frame, Site, power_of_two
from hloom_plugins.backends.gpu.threads import SHARED_BYTES, WARP

_LARGEST_TILE = 1024


def generate(site: Site) -> bool:
    root = site.body.root
    if root.opcode != "sort" or root.operands != tuple(site.body.parameters):
        return False
    (axis,), shapes = root.attr("dimensions"), [shape for _, shape in root.shape.leaves()]
    size, length = shapes[0].size, _length(root)
    fitting = SHARED_BYTES // sum(register_type(shape.dtype).itemsize for shape in shapes)
    if fitting < WARP or length >= 1 << 30:
        return False
    most = min(_LARGEST_TILE, 1 << fitting.bit_length() - 1)
    tile = min(power_of_two(length), most)
    runs = [1 << bit for bit in range(tile.bit_length() - 1, (length - 1).bit_length())]
    spares = [site.reserve(shape.dtype, size) for shape in shapes if runs]

    def operands(frame: Frame) -> Rows:
        return Rows(
            [frame.inputs[x] for x in root.operands], [x.shape for x in root.operands], axis
        )

    def before(frame: Frame, merges: int) -> Rows:
        """Where the rows lie while so many merges are still to come."""
        buffers = [frame[region] for region in spares] if merges % 2 else frame.outputs[root]
        return operands(frame).like(buffers, shapes)

    tiles = -(-length // tile)
    threads, count = max(tile, min(most, 128)), size // length * tiles
    with site.launch(-(-count * tile // threads), threads) as frame:
        row, number = divmod(frame.k.least(frame.number // tile, count - 1), tiles)
        _sort_tile(frame, operands(frame), before(frame, len(runs)), row, number * tile, tile)
    for done, run in enumerate(runs):
        with site.each(size) as (frame, number):
            source, target = (before(frame, len(runs) - done - i) for i in range(2))
            _merge_runs(frame, source, target, *divmod(number, length), run)
    return True


def _length(sort: hlo.Instruction) -> int:
    return int(sort.operands[0].shape.dims[sort.attr("dimensions")[0]])


def _merge_runs(
    frame: Frame, source: Rows, target: Rows, row: Index, place: Index, run: int
) -> None:
    k, root = frame.k, frame.site.body.root
    target[row, place] = _merged(
        k,
        root.attr("to_apply"),
        lambda i: source[row, k.bind(i, 0, _length(root) - 1)],
        *(k.value(x).to(DType.S32) for x in (place, run, _length(root))),
    )


def _sort_tile(
    frame: Frame, source: Rows, target: Rows, row: Index, first: Index, tile: int
) -> None:
    k, root = frame.k, frame.site.body.root
    team, member = divmod(frame.thread, tile)
    count = k.least(_length(root) - first, tile)
    place = k.least(member, count - 1)  # Threads past the end repeat the last one's work.
    shared = [frame.shared(x.dtype, frame.count) for x in root.operands]
    held = [k.variable(x) for x in source[row, first + place]]

    def read(i: Value) -> Values:
        return [buffer[team * tile + k.bind(i, 0, tile - 1)] for buffer in shared]

    with k.loop(tile.bit_length() - 1) as level:
        for buffer, variable in zip(shared, held, strict=True):
            buffer[frame.thread] = variable.value
        frame.barrier()
        numbers = k.value(place), k.constant(1) << k.value(level), k.value(count)
        values = _merged(k, root.attr("to_apply"), read, *(x.to(DType.S32) for x in numbers))
        for variable, value in zip(held, values, strict=True):
            variable.value = value
        frame.barrier()
    target[row, first + place] = [variable.value for variable in held]


def _merged(
    k: Kernel,
    comparator: hlo.Computation,
    read: Callable[[Value], Values],
    place: Value,
    run: Value,
    length: Value,
) -> Values:
    """The element at `place` once each two neighbouring sorted runs have been merged."""

    def overtakes(later: Value, earlier: Value) -> Value:
        pairs = zip(read(later), read(earlier), strict=True)
        return reducers.call(k, comparator, [x for pair in pairs for x in pair])[0]

    start = place & -(2 * run)
    middle, end = k.minimum(start + run, length), k.minimum(start + 2 * run, length)
    # If the first run has been used up to i, the second has been used up to `both - i`.
    both = place + middle
    low, high = k.variable(k.maximum(start, both - end)), k.variable(k.minimum(place, middle))
    with k.repeat() as continue_if:
        continue_if(low.value < high.value)
        i = (low.value + high.value) >> 1
        is_too_far = overtakes(both - i - 1, i)
        low.value = k.select(is_too_far, low.value, i + 1)
        high.value = k.select(is_too_far, i, high.value)
    i = low.value
    j = both - i
    is_second = (j < end) & ((i >= middle) | overtakes(k.minimum(j, end - 1), i))
    return read(k.select(is_second, j, i))
