"""Control flow, graph replay, and arrays that stay on the device."""

import concurrent.futures
import ctypes

import numpy as np
import pytest

import hloom
from hloom_plugins.backends.gpu import discovery, replay
from hloom_plugins.backends.gpu.arrays import DeviceArray

SQUARE = "x = f32[6,4] parameter(0)\nROOT y = f32[6,4] multiply(x, x)"
X = np.arange(24, dtype=np.float32).reshape(6, 4)


def loop(count="constant(23)", size=300):
    state = f"(s32[], s32[{size}], s32[])"
    parts = f"""s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          x = s32[{size}] get-tuple-element(s), index=1
          n = s32[] get-tuple-element(s), index=2"""
    return f"""
        test {{
          {parts}
          last = s32[] {count if "constant" in count else "copy(n)"}
          ROOT more = pred[] compare(i, last), direction=LT
        }}
        body {{
          {parts}
          one = s32[] constant(1)
          next = s32[] add(i, one)
          is = s32[{size}] broadcast(i), dimensions={{}}
          turned = s32[{size}] reverse(x), dimensions={{0}}
          sum = s32[{size}] add(turned, is)
          y = s32[{size}] add(sum, x)
          ROOT r = {state} tuple(next, y, n)
        }}
        ENTRY
        x = s32[{size}] parameter(0)
        n = s32[] {count}
        zero = s32[] constant(0)
        start = {state} tuple(zero, x, n)
        ROOT end = {state} while(start), condition=test, body=body"""


@pytest.fixture
def device(gpu_backend):
    return discovery.open_device(gpu_backend)


@pytest.fixture
def on_device(device):
    def upload(array):
        shape = hloom.hlo.Shape.array(hloom.hlo.DType.from_numpy(array.dtype), array.shape)
        with device.active():
            result = DeviceArray(device, shape)
            device.upload(result.memory.address, array)
        return result

    return upload


@pytest.fixture
def spy(device, monkeypatch):
    """Count the calls of one of the device's methods."""

    def spy(name):
        calls, method = [], getattr(device, name)
        monkeypatch.setattr(device, name, lambda *args: (calls.append(args), method(*args))[1])
        return calls

    return spy


@pytest.mark.parametrize("longest", [10, 1000])
def test_a_counted_loop_never_asks_the_device(checked, spy, monkeypatch, longest):
    monkeypatch.setattr(replay, "_LONGEST_GRAPH", longest)
    program = checked(loop(size=3000))
    downloads = spy("download")
    program(np.zeros(3000, np.int32))
    assert len(downloads) == 3  # The results.


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_loop_whose_count_is_an_argument(checked, count, size):
    checked(loop("parameter(1)", size), np.arange(size, dtype=np.int32), np.int32(count))


def test_a_loop_on_small_arrays_is_one_kernel(checked, spy):
    arguments = np.arange(5, dtype=np.int32), np.int32(20)
    program = checked(loop("parameter(1)", 5), *arguments)
    downloads = spy("download")
    program(*arguments)
    assert (program.ir.count("ptx_kernel"), len(downloads)) == (1, 3)


def test_a_short_loop_is_unrolled(checked):
    assert " while(" not in str(checked(loop("constant(3)")).module)


@pytest.mark.parametrize(("dtype", "selector"), [("s32", -1), ("s32", 0), ("pred", 0), ("pred", 1)])
@pytest.mark.parametrize("rows", [6, 600])
def test_conditional(checked, dtype, selector, rows):
    branches = "".join(
        f"{op} {{\n x = f32[{rows},4] parameter(0)\n ROOT y = f32[{rows},4] {op}(x)\n}}\n"
        for op in ("negate", "sqrt")
    )
    which = np.array(selector, hloom.hlo.DType[dtype.upper()].numpy)
    checked(f"""{branches} ENTRY
        which = {dtype}[] parameter(0)
        x = f32[{rows},4] parameter(1)
        ROOT y = f32[{rows},4] conditional(which, x, x), branch_computations={{negate, sqrt}}""",
        which, np.resize(X, (rows, 4)))  # fmt: skip


def test_a_schedule_is_recorded_once_and_then_replayed(gpu_backend, parse, spy):
    program, performed, recorded = (
        hloom.compile(parse(SQUARE), gpu_backend),
        spy("perform"),
        spy("record"),
    )
    for step in range(5):
        np.testing.assert_array_equal(program(X + step), (X + step) ** 2)
    assert len(performed) == len(recorded) == 1


def test_fresh_device_arrays_go_in_and_out_without_copies(gpu_backend, parse, on_device, spy):
    program = hloom.compile(parse(SQUARE), gpu_backend)
    arguments = [on_device(X + step) for step in range(3)]
    transfers = spy("upload"), spy("download")
    results = [program(program(x)) for x in arguments * 2]
    assert transfers == ([], [])
    for step, result in enumerate(results):
        np.testing.assert_array_equal(result, (X + step % 3) ** 4)


class Foreign:
    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


def test_a_misaligned_device_array_is_copied_first(gpu_backend, parse, on_device):
    longer = on_device(np.arange(-1, 24, dtype=np.float32))
    shifted = Foreign(longer, shape=(6, 4), data=(longer.memory.address + 4, False), stream=None)
    np.testing.assert_array_equal(hloom.compile(parse(SQUARE), gpu_backend)(shifted), X * X)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strides": (4, 24)}, r"must have the strides \(16, 4\), not \(4, 24\)"),
        ({"shape": (4, 6)}, r"argument 0 \(x\) .* must be f32\[6,4\], not f32\[4,6\]"),
        ({"typestr": "<i4"}, r"not s32\[6,4\]"),
        ({"data": (X.ctypes.data, False)}, "is not in the memory of"),
    ],
)
def test_unfit_device_arrays_are_refused(gpu_backend, parse, on_device, changes, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.compile(parse(SQUARE), gpu_backend)(Foreign(on_device(X), **changes))


def test_threads_share_a_program(gpu_backend, parse):
    program = hloom.compile(parse(SQUARE), gpu_backend)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for step, result in enumerate(pool.map(lambda step: program(X + step), range(40))):
            np.testing.assert_array_equal(result, (X + step) ** 2)


def test_running_out_of_memory_is_a_plain_error(gpu_backend, parse, checked):
    text = "x = f32[] parameter(0)\nROOT y = f32[1048576,1048576] broadcast(x), dimensions={}"
    with pytest.raises(hloom.HloomError, match="out of memory"):
        hloom.compile(parse(text), gpu_backend)(1)
    checked(SQUARE)


def test_native_callers_replay_without_python(gpu_backend, device, parse, on_device, spy):
    program = hloom.compile(parse(SQUARE), gpu_backend)
    enter = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2)(program.native.function)
    pairs = [(on_device(X + step), on_device(X)) for step in range(3)]

    def call_each(stream):
        for pair in pairs:
            buffers = (ctypes.c_void_p * 3)(*(x.memory.address for x in pair), stream)
            assert enter(program.native.context, buffers) == 0

    for _ in range(2):
        call_each(device.stream)
    with device.active():
        for _, result in pairs:
            device.upload(result.memory.address, X)
    through_python = spy("active")
    call_each(device.stream)
    assert not through_python
    for step, (_, result) in enumerate(pairs):
        np.testing.assert_array_equal(result, (X + step) ** 2)
    through_python.clear()
    call_each(2)  # The thread's default stream, which must first wait for the last one.
    assert through_python
