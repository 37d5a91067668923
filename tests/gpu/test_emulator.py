"""The emulator catches the faults that kernel generators are prone to."""

import pytest

import hloom
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.backends.gpu.threads import DeviceBuffer, Threads

ROW_SUMS = """
    x = f32[5,2000] parameter(0)
    zero = f32[] constant(0)
    ROOT y = f32[5] reduce(x, zero), dimensions={1}, to_apply=add_f32"""
TRANSPOSE = "x = f32[64,64] parameter(0)\nROOT y = f32[64,64] transpose(x), dimensions={1,0}"
# The first result is a temporary, so a stray write would land amid the arena.
SORT = """
    less {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = pred[] compare(a, b), direction=LT
    }
    ENTRY
    x = f32[100] parameter(0)
    y = f32[100] negate(x)
    ROOT z = f32[100] sort(y), dimensions={0}, to_apply=less"""


@pytest.fixture
def problem(parse):
    def run(text):
        module = parse(text)
        arguments = random_arguments(module)
        got = hloom.compile(module, "gpu-emulator")(*arguments)
        return mismatch(got, hloom.evaluate(module, *arguments))

    return run


@pytest.mark.parametrize("text", [ROW_SUMS, TRANSPOSE, SORT])
def test_a_removed_barrier_is_reported(problem, monkeypatch, text):
    assert problem(text) is None
    monkeypatch.setattr(Threads, "barrier", lambda self: None)
    with pytest.raises(hloom.HloomError, match="lacks a barrier"):
        problem(text)


def test_a_barrier_that_some_threads_miss_is_reported(problem, monkeypatch):
    def barrier(self, real=Threads.barrier):
        real(self)
        with self.k.when(self.k.value(self.thread) < 64):
            real(self)

    monkeypatch.setattr(Threads, "barrier", barrier)
    with pytest.raises(hloom.HloomError, match="left threads out of a shuffle or barrier"):
        problem(TRANSPOSE)


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_write_out_of_bounds_is_reported(problem, monkeypatch, shift):
    def store(self, offset, value, real=DeviceBuffer.__setitem__):
        real(self, offset + shift, value)

    monkeypatch.setattr(DeviceBuffer, "__setitem__", store)
    with pytest.raises(hloom.HloomError, match=r"kernel hloom_y_\d+ wrote outside a buffer"):
        problem(SORT)


def test_a_read_out_of_bounds_is_reported(problem, monkeypatch):
    def load(self, offset, guard=None, real=DeviceBuffer.load):
        return real(self, offset + 1, guard)

    monkeypatch.setattr(DeviceBuffer, "load", load)
    with pytest.raises(hloom.HloomError, match="read outside a buffer"):
        problem(ROW_SUMS)


def test_a_misaligned_vector_is_reported(problem, monkeypatch):
    def pieces(self, offset, *, may_be_wide):
        return [(self.pointer.kernel.value(offset.split_lanes()[0]), offset.lanes)]

    monkeypatch.setattr(DeviceBuffer, "_pieces", pieces)
    with pytest.raises(hloom.HloomError, match="misaligned"):
        problem("x = f32[131073] parameter(0)\nROOT y = f32[131072] slice(x), slice={[1:131073]}")
