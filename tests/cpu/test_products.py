"""Dots in each way that their operands can reach the register tile."""

import numpy as np
import pytest

import hloom
from hloom import runtime
from hloom.codegen import native
from hloom.hlo import DType
from hloom_plugins.backends.cpu.kernels import tiles
from hloom_plugins.backends.cpu.machine import Machine

SIZES = [(1, 700, 300), (7, 2100, 45), (130, 34, 263), (50, 33, 16), (300, 1100, 70), (45, 2096, 3)]
CONTRACTED = [(1, 0), (0, 0), (1, 1), (0, 1)]


def product(dtype, sizes, contracted, result="f32"):
    """A module, arguments that sum exactly in any order, and the right result."""
    (m, k, n), rng = sizes, np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (m, k)), rng.integers(-4, 5, (k, n))
    x, y = a if contracted[0] else a.T, b.T if contracted[1] else b
    module = hloom.parse(f"""ENTRY main {{
      x = {dtype}[{x.shape[0]},{x.shape[1]}] parameter(0)
      y = {dtype}[{y.shape[0]},{y.shape[1]}] parameter(1)
      z = {result}[{m},{n}] dot(x, y), lhs_contracting_dims={{{contracted[0]}}}, rhs_contracting_dims={{{contracted[1]}}}
    }}""")
    return module, [v.astype(DType[dtype.upper()].numpy) for v in (x, y)], a @ b


@pytest.mark.parametrize("contracted", CONTRACTED)
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    ("dtype", "result"), [("f32", "f32"), ("bf16", "f32"), ("s8", "s32"), ("s16", "s32")]
)
def test_any_transposition(dtype, result, sizes, contracted):
    module, arguments, want = product(dtype, sizes, contracted, result)
    np.testing.assert_array_equal(hloom.compile(module)(*arguments), want)


@pytest.mark.parametrize("contracted", CONTRACTED)
@pytest.mark.parametrize("sizes", SIZES[1:3])
def test_bf16_is_packed_in_pairs(monkeypatch, sizes, contracted):
    """With plain arithmetic standing in for an instruction that this machine may lack."""
    calls = []

    def stand_in(a, b, total):
        calls.append(total)
        a, b = a.view(DType.U32), b.view(DType.U32)
        for x, y in ((a << 16, b << 16), (a & 0xFFFF0000, b & 0xFFFF0000)):
            total += x.view(DType.F32) * y.view(DType.F32)
        return total

    monkeypatch.setattr(Machine, "multiplies_pairs", True)
    monkeypatch.setattr(tiles, "add_paired_products", stand_in)
    module, arguments, want = product("bf16", sizes, contracted)
    np.testing.assert_array_equal(hloom.compile(module, flags={"cache": False})(*arguments), want)
    assert calls


def test_bf16_uses_the_instruction_for_it(monkeypatch):
    features = "+avx,+avx2,+fma,+f16c,+avx512f,+avx512bw,+avx512vl,+avx512bf16"
    target = native.Target("x86_64-unknown-linux-gnu", "znver4", features)
    texts = []

    def assemble(text, *_):
        texts.append(target.machine().emit_assembly(native.llvm.parse_assembly(str(text))))
        raise hloom.HloomError("this code is not for running")

    monkeypatch.setattr(Machine, "from_flags", lambda _: Machine.describe(target, 1))
    monkeypatch.setattr(native, "compile_object", assemble)
    with pytest.raises(hloom.HloomError, match="not for running"):
        hloom.compile(product("bf16", SIZES[2], (1, 0))[0], flags={"cache": False})
    assert "vdpbf16ps" in texts[0]


def test_a_loop_packs_its_invariant_operand_once():
    module = hloom.parse("""
    body {
      state = (s32[], f32[8,64], f32[64,64]) parameter(0)
      i = s32[] get-tuple-element(state), index=0
      x = f32[8,64] get-tuple-element(state), index=1
      w = f32[64,64] get-tuple-element(state), index=2
      one = s32[] constant(1)
      next = s32[] add(i, one)
      y = f32[8,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT following = tuple(next, y, w)
    }
    condition {
      state = (s32[], f32[8,64], f32[64,64]) parameter(0)
      i = s32[] get-tuple-element(state), index=0
      limit = s32[] constant(5)
      ROOT more = pred[] compare(i, limit), direction=LT
    }
    ENTRY main {
      start = s32[] parameter(0)
      x = f32[8,64] parameter(1)
      w = f32[64,64] parameter(2)
      initial = tuple(start, x, w)
      loop = while(initial), condition=condition, body=body
      ROOT y = f32[8,64] get-tuple-element(loop), index=1
    }""")
    program = hloom.compile(module, flags={"cache": False})
    assert sum(isinstance(step, runtime.Prepare) for step in program.plan.steps) == 1
    x = np.arange(512, dtype=np.float32).reshape(8, 64)
    for shift in (1, 3):  # Other weights in the second call.
        w = np.roll(np.eye(64, dtype=np.float32), shift, 1)
        np.testing.assert_array_equal(program(0, x, w), np.roll(x, 5 * shift, 1))
    profiled = hloom.compile(module, flags={"xla_hlo_profile": True})
    profiled(0, x, w)
    assert [t.runs for t in profiled.take_profile() if isinstance(t.step, runtime.Prepare)] == [1]


def test_pairs_are_read_in_place_only_if_they_are_words(checked):
    checked(
        """product {
          a = s16[9,5,2] parameter(0)
          b = s16[5,2,33] parameter(1)
          v = s16[9,5,2] reverse(a), dimensions={2}
          ROOT c = s32[9,33] dot(v, b), lhs_contracting_dims={1,2}, rhs_contracting_dims={0,1}
        }
        ENTRY main {
          a = s16[9,5,2] parameter(0)
          b = s16[5,2,33] parameter(1)
          ROOT c = s32[9,33] fusion(a, b), kind=kOutput, calls=product
        }""",
        xla_disable_all_hlo_passes=True,
    )


@pytest.mark.parametrize("sizes", [(12, 12, 12), (5, 7, 3), (3, 16, 32), (7, 6, 19)])
@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_many_tiny_products(checked, sizes, dtype, transposed):
    m, k, n = sizes
    dims = f"{k},{m}" if transposed else f"{m},{k}"
    checked(f"""ENTRY main {{
      a = {dtype}[300,{dims}] parameter(0)
      b = {dtype}[300,{k},{n}] parameter(1)
      c = dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{{2 - transposed}}}, rhs_contracting_dims={{1}}
      ROOT d = abs(c)
    }}""")
