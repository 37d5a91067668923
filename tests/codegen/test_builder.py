import ctypes
import mmap
import random

import numpy as np
import pytest

from hloom.codegen.index import lanes
from hloom.codegen.values import concatenate
from hloom.hlo import DType


def frozen(array):
    """The fixture treats such an array as a read-only buffer."""
    array.flags.writeable = False
    return array


def fenced(count, side):
    """1, 2, 3... next to a page that may not be touched, so that a stray access crashes."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * page), np.int32).reshape(3, -1)
    for fence in pages[::2]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0)
    array = pages[1, :count] if side == "start" else pages[1, -count:]
    array[:] = np.arange(1, count + 1)
    return array


def test_pure_operations_are_shared_and_hoisted(run_kernel):
    x, out = frozen(np.array([2, 3, 5], np.float32)), np.zeros((2, 4), np.float32)

    def body(k, x, out):
        with k.loop(2) as i:
            rows = k.scope
            with k.loop(4) as j:
                square = x[2] * x[2]
                assert square is x[2] * x[2]
                assert square.scope is k.outermost
                assert (square + x[i]).scope is rows
                out[i * 4 + j] = square + x[i] + k.value(j).to(DType.F32)

    assert run_kernel(body, x, out).count("fmul") == 1
    assert out.tolist() == [[27, 28, 29, 30], [28, 29, 30, 31]]


def test_loads_from_a_writable_buffer_see_earlier_stores(run_kernel):
    x = np.array([1], np.int32)

    def body(k, x):
        with k.loop(5):
            x[0] = x[0] + x[0]

    run_kernel(body, x)
    assert x[0] == 32


@pytest.mark.parametrize(("divisor", "want"), [(0, [-1, -1]), (3, [4, 4])])
def test_nothing_is_hoisted_out_of_a_condition(run_kernel, divisor, want):
    x, out = frozen(np.array([12, divisor], np.int32)), np.full(2, -1, np.int32)

    def body(k, x, out):
        for place in range(2):  # The second branch must not reuse the first one's quotient.
            with k.when(x[1].differs(0)), k.loop(2):
                out[place] = x[0] // x[1]

    run_kernel(body, x, out)
    assert out.tolist() == want


def test_a_value_bound_in_a_branch_can_be_bound_again_after_it(run_kernel):
    x, out = frozen(np.array([2, 7, 9], np.int32)), np.zeros(2, np.int32)

    def body(k, x, out):
        pick = x[0]
        with k.when(x[1] > 0):
            out[0] = x[k.bind(pick, 0, 2)]
        out[1] = x[k.bind(pick, 0, 2)]

    run_kernel(body, x, out)
    assert out.tolist() == [9, 9]


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (3, 1), (2, 3), (1, 5)])
def test_loop_with_bounds_known_at_run_time(run_kernel, start, stop):
    bounds, out = frozen(np.array([start, stop])), np.zeros(1, np.int64)

    def body(k, bounds, out):
        total = k.variable(k.constant(0))
        with k.loop(k.bind(bounds[0], 0, 9), k.bind(bounds[1], 0, 9)) as i:
            total.value += k.value(i * 10 + 1)
        out[0] = total.value

    run_kernel(body, bounds, out)
    assert out[0] == sum(i * 10 + 1 for i in range(start, stop))


def test_repeat_runs_until_its_condition_fails(run_kernel):
    x = np.array([3], np.int32)

    def body(k, x):
        with k.repeat() as continue_if:
            continue_if(x[0] < 100)
            x[0] *= 2

    run_kernel(body, x)
    assert x[0] == 192


@pytest.mark.parametrize(
    ("dtype", "want"), [(np.int8, [-4, -3, -1, 1]), (np.uint8, [124, 124, 1, 0])]
)
def test_operators_follow_the_type(run_kernel, dtype, want):
    x, out = np.array([-7], np.int8).view(dtype), np.zeros(4, dtype)

    def body(k, x, out):
        a = x[0]
        out[lanes(4)] = concatenate([a >> 1, a // 2, a % 2, (a < 1).to(a.dtype)])

    run_kernel(body, x, out)
    assert out.tolist() == want


def test_mistakes_are_raised_while_emitting(run_kernel):
    def body(k, x):
        with pytest.raises(TypeError, match="differ in type"):
            x[0] + k.constant(1, DType.S32)
        with pytest.raises(TypeError, match="vectors of 2 and 3 lanes"):
            x[lanes(2)] + x[lanes(3)]
        with pytest.raises(TypeError, match="no truth"):
            bool(x[0] > 0)
        with pytest.raises(TypeError, match="cannot assign"):
            k.variable(x[0]).value = k.constant(1, DType.S32)

    run_kernel(body, np.zeros(3, np.float32))


# Offsets from a step and a lane, which may be indices or arrays. No two lanes share an offset.
PATTERNS = {
    "contiguous": lambda i, lane: 5 * i + lane,
    "reversed": lambda i, lane: 200 - 5 * i - lane,
    "short stride": lambda i, lane: i + 3 * lane,
    "long stride": lambda i, lane: i + 11 * lane,
    "rows": lambda i, lane: i + lane // 3 * 10 + lane % 3,
    "transposed 4x4": lambda i, lane: i + lane % 4 * 20 + lane // 4,
    "transposed 8x8": lambda i, lane: i + lane % 8 * 8 + lane // 8,
    "wrapped": lambda i, lane: (7 * i + lane) % 64,
}
every_pattern = pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
every_width = pytest.mark.parametrize("width", [1, 3, 16, 64])
STEPS = 4


def places(pattern, width):
    return pattern(np.arange(STEPS)[:, None], np.arange(width))


@every_pattern
@every_width
def test_load(run_kernel, pattern, width):
    where = places(pattern, width)
    x, out = frozen(fenced(where.max() + 1, "end")), np.zeros(where.shape, np.int32)

    def body(k, x, out):
        with k.loop(STEPS) as i:
            out[i * width + lanes(width)] = x[pattern(i, lanes(width))]

    run_kernel(body, x, out)
    np.testing.assert_array_equal(out, x[where])


@every_pattern
@every_width
def test_store_touches_only_its_own_elements(run_kernel, pattern, width):
    where, out = places(pattern, width), fenced(1000, "start")
    x, want = frozen(-np.arange(where.size, dtype=np.int32).reshape(where.shape)), out.copy()

    def body(k, x, out):
        with k.loop(STEPS) as i:
            out[pattern(i, lanes(width))] = x[i * width + lanes(width)]

    run_kernel(body, x, out)
    for row, values in zip(where, x, strict=True):
        want[row] = values
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("whole_vectors", [False, True])
@pytest.mark.parametrize("stride", [0, 1, -1, 2, 9])
@pytest.mark.parametrize("width", [1, 3, 8])
def test_guarded_load_stays_inside_its_buffer(run_kernel, width, stride, whole_vectors, side):
    x, out = frozen(fenced(80, side)), np.zeros((240, width), np.int32)

    def body(k, x, out):
        with k.loop(240) as i:
            ends = [i - 80, i - 80 + stride * (width - 1)]
            at = i - 80 + stride * lanes(width)
            first, last = map(k.value, ends if whole_vectors else [at, at])
            inside = (first >= 0) & (first < 80) & (last >= 0) & (last < 80)
            out[i * width + lanes(width)] = k.select(inside, x.load(at, inside), -1)

    run_kernel(body, x, out)
    where = np.arange(-80, 160)[:, None] + stride * np.arange(width)
    inside = (where >= 0) & (where < 80)
    inside = inside.all(axis=1, keepdims=True) if whole_vectors else inside
    np.testing.assert_array_equal(out, np.where(inside, where + 1, -1))


@pytest.mark.parametrize("dtype", [DType.PRED, DType.U8, DType.F16, DType.BF16, DType.F64], ids=str)
def test_gather_keeps_values_of_every_type(run_kernel, dtype):
    x, picks = frozen(np.arange(9).astype(dtype.numpy)), frozen(np.array([8, 0, 3, 3, 1], np.int32))
    out = np.zeros(5, dtype.numpy)

    def body(k, x, picks, out):
        out[lanes(5)] = x[k.bind(picks[lanes(5)], 0, 8)]

    run_kernel(body, x, picks, out)
    assert out.tobytes() == x[picks].tobytes()


@pytest.mark.parametrize("seed", range(10))
def test_concatenate_and_shuffle(run_kernel, seed):
    rng = random.Random(seed)
    widths = rng.choices([1, 1, 2, 3, 8], k=rng.randint(2, 5))
    order = rng.choices(range(sum(widths)), k=rng.randint(1, 12))
    x, out = frozen(np.arange(40, dtype=np.int32)), np.zeros(len(order), np.int32)

    def body(k, x, out):
        parts = [x[sum(widths[:i]) + lanes(width)] for i, width in enumerate(widths)]
        out[lanes(len(order))] = concatenate(parts).shuffle(order)

    run_kernel(body, x, out)
    assert out.tolist() == order
