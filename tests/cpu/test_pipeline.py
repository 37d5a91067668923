"""No pass of the cpu pipeline is needed for a right result."""

import pytest

import hloom

NETWORK = """
relu {
  x = f32[2,12,8,8] parameter(0)
  zero = f32[] constant(0)
  zeros = f32[2,12,8,8] broadcast(zero)
  ROOT y = maximum(x, zeros)
}
ENTRY main {
  x = f32[2,5,8,8] parameter(0)
  w = f32[12,5,3,3] parameter(1)
  b = f32[12] parameter(2)
  v = f32[768,10] parameter(3)
  conv = convolution(x, w), window={size=3x3 pad=0_2x1_1}, dim_labels=bf01_oi01->bf01
  bias = f32[2,12,8,8] broadcast(b), dimensions={1}
  biased = add(conv, bias)
  active = call(biased), to_apply=relu
  pair = tuple(active, x)
  first = get-tuple-element(pair), index=0
  flat = f32[2,768] reshape(first)
  scores = dot(flat, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  one = f32[] constant(1)
  zero = subtract(one, one)
  unused = sine(x)
  total = reduce(active, zero), dimensions={0,1,2,3}, to_apply=add
  ROOT both = tuple(scores, total)
}"""


@pytest.mark.parametrize("name", sorted({step.name for _, step in hloom.Session().pipeline.walk()}))
def test_any_one_pass_may_be_left_out(checked, name):
    checked(NETWORK, xla_disable_hlo_passes=[name], reduction_block_size=64)
