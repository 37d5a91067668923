"""What becomes one kernel, and what the flags of `fusion` and `reduction-splitter` change."""

import numpy as np
import pytest

import hloom

SOFTMAX = """ENTRY main {
  x = f32[64,300] parameter(0)
  s = f32[] parameter(1)
  scale = f32[64,300] broadcast(s)
  scaled = multiply(x, scale)
  low = f32[] constant(-inf)
  top = reduce(scaled, low), dimensions={1}, to_apply=maximum
  tops = f32[64,300] broadcast(top), dimensions={0}
  shifted = subtract(scaled, tops)
  e = exponential(shifted)
  zero = f32[] constant(0)
  sum = reduce(e, zero), dimensions={1}, to_apply=add
  sums = f32[64,300] broadcast(sum), dimensions={0}
  ROOT y = divide(e, sums)
}"""
SHARED = """ENTRY main {
  x = f32[5000] parameter(0)
  e = exponential(x)
  y = sine(e)
  ROOT both = tuple(y, e)
}"""
COLUMN_SUMS = """ENTRY main {
  x = f32[4096,40] parameter(0)
  zero = f32[] constant(0)
  ROOT sums = reduce(x, zero), dimensions={0}, to_apply=add
}"""


def test_elementwise_ops_and_movement_become_one_fusion(check_pass):
    check_pass(
        "fusion",
        before="""
        ENTRY main {
          x = f32[4,6] parameter(0)
          t = f32[6,4] transpose(x), dimensions={1,0}
          ROOT y = f32[6,4] sine(t)
        }""",
        after="""
        fused {
          x = f32[4,6] parameter(0)
          t = f32[6,4] transpose(x), dimensions={1,0}
          ROOT y = f32[6,4] sine(t)
        }
        ENTRY main {
          x = f32[4,6] parameter(0)
          ROOT y = f32[6,4] fusion(x), kind=kLoop, calls=fused
        }""",
    )


def test_softmax_is_one_kernel_without_temporaries(checked, kernels):
    program = checked(SOFTMAX)
    assert (len(kernels(program)), program.plan.arena_size) == (1, 0)


def test_a_product_takes_its_epilogue(checked, kernels):
    program = checked("""ENTRY main {
      x = f32[40,50] parameter(0)
      w = f32[50,60] parameter(1)
      b = f32[60] parameter(2)
      product = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      bias = f32[40,60] broadcast(b), dimensions={1}
      biased = add(product, bias)
      ROOT y = tanh(biased)
    }""")
    assert [inst.attr("kind") for inst in kernels(program)] == ["kOutput"]


def test_a_costly_value_is_not_recomputed_for_each_element_of_a_broadcast(checked, kernels):
    program = checked("""ENTRY main {
      x = f32[50000] parameter(0)
      y = f32[20,50000] parameter(1)
      e = exponential(x)
      wide = f32[20,50000] broadcast(e), dimensions={1}
      ROOT z = add(wide, y)
    }""")
    assert [inst.opcode for inst in kernels(program)] == ["exponential", "fusion"]


@pytest.mark.parametrize(
    "siblings",
    [
        "a = exponential(x)  b = negate(x)",
        "a = reduce(x, zero), dimensions={1}, to_apply=add  n = abs(x)  b = reduce(n, zero), dimensions={1}, to_apply=add",
    ],
)
def test_siblings_that_read_the_same_array_share_a_kernel(checked, kernels, siblings):
    program = checked(f"""
    ENTRY main {{
      x = f32[100,300] parameter(0)
      zero = f32[] constant(0)
      {siblings}
      ROOT both = tuple(a, b)
    }}""")
    assert len(kernels(program)) == 1


@pytest.mark.parametrize(("allowed", "count"), [(True, 1), (False, 2)])
def test_multi_output_flag(checked, kernels, allowed, count):
    assert len(kernels(checked(SHARED, fusion_multi_output=allowed))) == count


@pytest.mark.parametrize(("limit", "count"), [(1, 12), (4, 3), (256, 1)])
def test_size_limit_flag(checked, kernels, limit, count):
    lines = "\n".join(f"v{i + 1} = sine(v{i})" for i in range(12))
    text = f"ENTRY main {{\n v0 = f32[100] parameter(0)\n{lines}\n}}"
    assert len(kernels(checked(text, fusion_size_limit=limit))) == count


@pytest.mark.parametrize(
    ("block_size", "shapes"),
    [(1 << 20, [(40,)]), (40 * 512, [(8, 40), (40,)]), (40 * 64, [(64, 40), (40,)])],
)
def test_a_long_reduction_is_cut_into_blocks(checked, block_size, shapes):
    module = checked(COLUMN_SUMS, reduction_block_size=block_size).module
    assert [x.shape.dims for x in module.post_order() if x.opcode == "reduce"] == shapes


@pytest.mark.parametrize(("dtype", "dimension"), [("f32", 1), ("bf16", 0)])
def test_row_sums_and_narrow_floats_are_not_split(check_pass, dtype, dimension):
    check_pass(
        "reduction-splitter",
        f"""
        add {{
          a = {dtype}[] parameter(0)
          b = {dtype}[] parameter(1)
          ROOT c = add(a, b)
        }}
        ENTRY main {{
          x = {dtype}[4096,40] parameter(0)
          zero = {dtype}[] constant(0)
          ROOT sums = reduce(x, zero), dimensions={{{dimension}}}, to_apply=add
        }}""",
    )


@pytest.mark.parametrize("level", [1, 3])
@pytest.mark.parametrize("limit", [4, 256])
def test_a_value_computed_twice_rounds_alike(checked, level, limit):
    program = checked(SOFTMAX, xla_cpu_llvm_opt_level=level, fusion_size_limit=limit)
    x = np.random.default_rng(0).normal(size=(64, 300)).astype(np.float32)
    # The rounding error of this product is far beyond what exp can hold.
    np.testing.assert_array_equal(program(x, 1.2345e20), x == x.max(1, keepdims=True))


@pytest.mark.parametrize("text", [COLUMN_SUMS, SOFTMAX.replace("64", "2000")], ids=["sums", "rows"])
def test_every_run_gives_the_same_bits(checked, text):
    programs = [checked(text), checked(text)]
    arguments = hloom.evaluator.random_arguments(programs[0].module)
    assert len({program(*arguments).tobytes() for program in programs * 20}) == 1
