import shlex
from pathlib import Path

import pytest

_MIXED = """HloModule mixed
ENTRY main {
  x = f32[4,6] parameter(0)
  y = f32[4,6] parameter(1)
  a = f32[4,6] add(x, y)
  same = f32[4,6] add(x, y)
  b = f32[4,6] multiply(a, x)
  c = f32[4,6] subtract(b, same)
  d = f32[4,6] tanh(c)
  ROOT e = f32[4,6] multiply(d, y)
}"""

_LOOP = """HloModule looping
condition {
  state = (s32[], f32[8], f32[8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(20)
  ROOT more = pred[] compare(i, limit), direction=LT
}
body {
  state = (s32[], f32[8], f32[8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  u = f32[8] get-tuple-element(state), index=1
  v = f32[8] get-tuple-element(state), index=2
  one = s32[] constant(1)
  next = s32[] add(i, one)
  s = f32[8] sine(v)
  c = f32[8] cosine(s)
  w = f32[8] add(c, u)
  ROOT out = (s32[], f32[8], f32[8]) tuple(next, w, u)
}
ENTRY main {
  x = f32[8] parameter(0)
  zero = s32[] constant(0)
  square = f32[8] multiply(x, x)
  start = (s32[], f32[8], f32[8]) tuple(zero, x, square)
  end = (s32[], f32[8], f32[8]) while(start), condition=condition, body=body
  last = f32[8] get-tuple-element(end), index=1
  ROOT result = f32[8] multiply(last, x)
}"""


@pytest.fixture
def faulty(cli, tmp_path):
    """Like `cli`, with faulty.py loaded, mixed.hlo and loop.hlo at hand, and the output as text."""
    (tmp_path / "mixed.hlo").write_text(_MIXED)
    (tmp_path / "loop.hlo").write_text(_LOOP)
    plugin = Path(__file__).with_name("faulty.py")
    return lambda *words, exit_code=0: cli(*words, "-p", plugin, exit_code=exit_code).output


@pytest.fixture
def replay(cli):
    """Run the command on the last line of some output."""

    def run(output, *more, exit_code=1):
        program, *words = shlex.split(output.splitlines()[-1])
        assert program == "hloom"
        return cli(*words, *more, exit_code=exit_code).output

    return run
