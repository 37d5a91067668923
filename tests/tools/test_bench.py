import numpy as np
import pytest

import hloom
from hloom import runtime
from hloom_plugins.tools.bench import table, timing, work

LOOP = """HloModule loop
body {
  state = (s32[], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[64,64] get-tuple-element(state), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  y = f32[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, metadata={op_name="jit(f)/square/dot_general"}
  z = f32[64,64] tanh(y), metadata={op_name="jit(f)/tanh"}
  ROOT result = (s32[], f32[64,64]) tuple(next, z)
}
condition {
  state = (s32[], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(37)
  ROOT more = pred[] compare(i, limit), direction=LT
}
ENTRY main {
  x = f32[64,64] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[64,64]) tuple(zero, x)
  ROOT end = (s32[], f32[64,64]) while(start), condition=condition, body=body
}"""


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "SETTLING_SECONDS", 0)


def slowest_step(text):
    steps = hloom.compile(hloom.parse(f"ENTRY main {{ {text} }}")).plan.steps
    return max((step for step in steps if isinstance(step, runtime.Run)), key=work.bytes_moved)


def test_kernels_are_listed_with_their_runs_and_source_names(cli, tmp_path):
    (tmp_path / "loop.hlo").write_text(LOOP)
    lines = cli("bench", "loop.hlo", "--seconds", 0).stdout.splitlines()
    assert lines[0].split()[:5] == ["ms", "share", "runs", "GFLOP/s", "GB/s"]
    (product,) = (line for line in lines if "square/dot_general" in line)
    assert product.split()[2] == "37"
    assert lines[-1].endswith("ms per call")


def test_a_profile_covers_the_calls_since_the_last_one():
    module, x = hloom.parse(LOOP), np.eye(64, dtype=np.float32)
    plain, program = hloom.compile(module), hloom.compile(module, flags={"xla_hlo_profile": True})
    assert plain.take_profile is None
    for calls in 2, 1:
        for _ in range(calls):
            np.testing.assert_array_equal(program(x)[1], plain(x)[1])
        assert max(program.take_profile(), key=lambda t: work.flops(t.step)).runs == 37 * calls


def test_rates_follow_from_the_work_and_the_time():
    step = slowest_step("""
      a = f32[100,50] parameter(0)
      b = f32[50,200] parameter(1)
      ROOT c = f32[100,200] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    timings = [runtime.Timing(step, 2, 1e-4), runtime.Timing(step, 6, 3e-4)]
    _, first, rest = table.kernel_table(table.rows_of(timings, calls=2), top=1).splitlines()
    assert first.split()[:5] == ["0.1500", "75.0%", "3", "40.0", "2.8"]
    assert rest.split() == ["0.0500", "25.0%", "1", "more"]


def test_a_slice_counts_only_what_it_reads():
    step = slowest_step("""
      x = f32[1000,100] parameter(0)
      row = f32[1,100] slice(x), slice={[5:6], [0:100]}
      ROOT y = f32[1,100] exponential(row)""")
    assert (work.flops(step), work.bytes_moved(step)) == (100, 800)


def test_a_convolution_call_counts_its_terms_and_not_its_scratch():
    step = slowest_step("""
      x = f32[1,8,8,16] parameter(0)
      w = f32[3,3,16,32] parameter(1)
      ROOT y = f32[1,6,6,32] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f""")
    assert work.flops(step) == 2 * 36 * 32 * 9 * 16
    assert work.bytes_moved(step) == 4 * (64 * 16 + 9 * 16 * 32 + 36 * 32)


def test_xla_runs_beside_hloom_on_the_same_arguments(cli, tmp_path):
    pytest.importorskip("jax")
    (tmp_path / "pair.hlo").write_text("""ENTRY main {
      p = (f64[4], s64[]) parameter(0)
      x = f64[4] get-tuple-element(p), index=0
      y = f64[4] sine(x)
      ROOT r = (f64[4], (f64[4], s64[])) tuple(y, p)
    }""")
    result = cli("bench", "pair.hlo", "--against", "xla", "--seconds", 0)
    assert "XLA's time over hloom's: " in result.stdout
    assert not result.stderr


def test_a_back_end_without_kernels_still_gets_a_time(cli):
    result = cli("bench", "redundant.hlo", "--backend", "interpreter", "--seconds", 0)
    assert "does not time its kernels" in result.stderr
    assert "ms per call" in result.stdout


@pytest.mark.parametrize("seconds", ["-1", "nan", "inf"])
def test_the_time_must_make_sense(cli, seconds):
    assert "--seconds" in cli("bench", "redundant.hlo", "--seconds", seconds, exit_code=2).stderr
