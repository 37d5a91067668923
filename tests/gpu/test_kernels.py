"""Each kind of generated kernel, on the emulator and on a GPU."""

import re

import numpy as np
import pytest

import hloom
from hloom import fuzzing

WIDE_LOAD = "load <4 x float>.*align 16"
SHUFFLE, BARRIER = "llvm.nvvm.shfl", "llvm.nvvm.barrier"


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(gpu_backend, seed):
    case = fuzzing.generate(seed)
    ways = [{}, {"xla_gpu_deterministic_ops": True}, {"xla_disable_hlo_passes": "fusion"}]
    assert case.check(hloom.compile(case.module, gpu_backend, flags=ways[seed % 3])) is None


def test_a_large_loop_fusion_loads_whole_vectors(checked, launches):
    program = checked("""
        x = f32[300,512] parameter(0)
        b = f32[512] parameter(1)
        bs = f32[300,512] broadcast(b), dimensions={1}
        sum = f32[300,512] add(x, bs)
        ROOT y = f32[300,512] tanh(sum)""")
    assert len(launches(program)) == 1
    assert len(re.findall(WIDE_LOAD, program.ir)) == 2


@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16"])
def test_libdevice_functions(checked, dtype):
    names = [
        "sine",
        "cosine",
        "tan",
        "exponential",
        "exponential-minus-one",
        "tanh",
        "erf",
        "logistic",
        "cbrt",
        "asinh",
    ]
    of_sizes = ["log", "log-plus-one", "rsqrt", "sqrt"]
    t = f"{dtype}[50]"
    lines = [
        f"{name}.y = {t} {name}({'a' if name in of_sizes else 'x'})" for name in names + of_sizes
    ]
    lines += [f"{name}.y = {t} {name}(a, x)" for name in ("power", "atan2", "remainder")]
    results = [line.split()[0] for line in lines]
    root = f"ROOT r = ({', '.join([t] * len(lines))}) tuple({', '.join(results)})"
    checked("\n".join([f"x = {t} parameter(0)", f"a = {t} abs(x)", *lines, root]))


@pytest.mark.parametrize(
    ("shape", "dimensions", "result"),
    [
        ("f32[37,1000]", "1", "f32[37]"),
        ("f32[3000,20]", "1", "f32[3000]"),
        ("f64[2,30011]", "1", "f64[2]"),
        ("s32[1001,37]", "0", "s32[37]"),
        ("f32[40,16384]", "0", "f32[16384]"),
        ("f32[4,70,24]", "1", "f32[4,24]"),
        ("f32[9,5,44]", "0,2", "f32[5]"),
        ("s8[300,300]", "0,1", "s8[]"),
        ("bf16[64,200]", "1", "bf16[64]"),
    ],
)
def test_threads_share_a_reduction(checked, shape, dimensions, result):
    dtype = shape.partition("[")[0]
    program = checked(f"""
        x = {shape} parameter(0)
        one = {dtype}[] constant(1)
        ROOT y = {result} reduce(x, one), dimensions={{{dimensions}}}, to_apply=add_{dtype}""")
    assert SHUFFLE in program.ir or BARRIER in program.ir


def test_a_remainder_keeps_a_nan(checked):
    text = """
        x = f32[2] parameter(0)
        sevens = f32[2] constant({7, 7})
        zeros = f32[2] constant({0, 0})
        square = f32[2] multiply(x, x)
        bounded = f32[2] minimum(square, zeros)
        rest = f32[2] remainder(bounded, sevens)
        ROOT is_nan = pred[2] compare(rest, rest), direction=NE"""
    checked(text, np.float32([np.nan, 1]))


@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_gamma_functions(gpu_backend, parse, name):
    edges = [0.0, -0.0, -3, 1, 2, 0.5, 1e-200, 1e200, np.inf, np.nan]
    x = np.concatenate([np.linspace(-30.01, 40, 190), edges])
    module = parse(f"""
        x = f64[200] parameter(0)
        ROOT y = f64[200] custom-call(x), custom_call_target="cpu_{name}_ffi" """)
    got, want = (hloom.compile(module, backend)(x) for backend in (gpu_backend, "interpreter"))
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-13)


def test_argmax(checked):
    checked("""
        larger {
          a = f32[] parameter(0)
          i = s32[] parameter(1)
          b = f32[] parameter(2)
          j = s32[] parameter(3)
          wins = pred[] compare(a, b), direction=GT
          v = f32[] select(wins, a, b)
          k = s32[] select(wins, i, j)
          ROOT r = (f32[], s32[]) tuple(v, k)
        }
        ENTRY
        x = f32[7,777] parameter(0)
        places = s32[7,777] iota(), iota_dimension=1
        low = f32[] constant(-inf)
        none = s32[] constant(0)
        ROOT y = (f32[7], s32[7]) reduce(x, places, low, none), dimensions={1}, to_apply=larger""")


@pytest.mark.parametrize(("rows", "length"), [(130, 1000), (200, 10), (3, 12289)])
def test_softmax_is_one_kernel(checked, launches, rows, length):
    t, row = f"f32[{rows},{length}]", f"f32[{rows}]"
    program = checked(f"""
        x = {t} parameter(0)
        low = f32[] constant(-inf)
        zero = f32[] constant(0)
        top = {row} reduce(x, low), dimensions={{1}}, to_apply=maximum_f32
        tops = {t} broadcast(top), dimensions={{0}}
        shifted = {t} subtract(x, tops)
        e = {t} exponential(shifted)
        sum = {row} reduce(e, zero), dimensions={{1}}, to_apply=add_f32
        sums = {t} broadcast(sum), dimensions={{0}}
        ROOT y = {t} divide(e, sums)""")
    assert len(launches(program)) == 1


def test_normalization_is_one_kernel_that_reads_its_row_once(checked, launches):
    program = checked("""
        x = f32[128,512] parameter(0)
        zero = f32[] constant(0)
        sum = f32[128] reduce(x, zero), dimensions={1}, to_apply=add_f32
        sums = f32[128,512] broadcast(sum), dimensions={0}
        centred = f32[128,512] subtract(x, sums)
        squares = f32[128,512] multiply(centred, centred)
        spread = f32[128] reduce(squares, zero), dimensions={1}, to_apply=add_f32
        scale = f32[128] rsqrt(spread)
        scales = f32[128,512] broadcast(scale), dimensions={0}
        ROOT y = f32[128,512] multiply(centred, scales)""")
    assert len(launches(program)) == len(re.findall(WIDE_LOAD, program.ir)) == 1


@pytest.mark.parametrize("dtype", ["f32", "f64", "s8"])
def test_a_transpose_goes_through_tiles(checked, dtype):
    program = checked(f"""
        x = {dtype}[3,45,70] parameter(0)
        y = {dtype}[3,70,45] parameter(1)
        t = {dtype}[3,70,45] transpose(x), dimensions={{0,2,1}}
        ROOT z = {dtype}[3,70,45] add(t, y)""")
    assert BARRIER in program.ir


def test_gather_clamps_its_indices(checked):
    table, rows = np.arange(60, dtype=np.float32).reshape(5, 12), np.int32([[4], [-3], [9], [1]])
    checked("""
        table = f32[5,12] parameter(0)
        rows = s32[4,1] parameter(1)
        ROOT y = f32[4,12] gather(table, rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,12}""",
        table, rows)  # fmt: skip


@pytest.mark.parametrize(
    ("combiner", "flags", "instruction"),
    [
        ("add_f32", {}, "atomicrmw fadd"),
        ("maximum_u32", {}, "atomicrmw umax"),
        ("maximum_f64", {}, "cmpxchg"),
        ("add_bf16", {}, "cmpxchg"),
        ("multiply_s8", {}, "cmpxchg"),
        ("add_f32", {"xla_gpu_deterministic_ops": True}, None),
    ],
)
def test_scatter_with_collisions(checked, combiner, flags, instruction):
    t, rng = combiner.partition("_")[2], np.random.default_rng(0)
    dtype = hloom.hlo.DType[t.upper()].numpy
    x, updates = (rng.integers(0, 4, dims).astype(dtype) for dims in ((6, 9), (200, 9)))
    program = checked(f"""
        x = {t}[6,9] parameter(0)
        rows = s32[200,1] parameter(1)
        updates = {t}[200,9] parameter(2)
        ROOT y = {t}[6,9] scatter(x, rows, updates), update_window_dims={{1}}, inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={combiner}""",
        x, rng.integers(-1, 8, (200, 1), np.int32), updates, **flags)  # fmt: skip
    found = [x for x in ("atomicrmw fadd", "atomicrmw umax", "cmpxchg") if x in program.ir]
    assert found == [instruction] * bool(instruction)


def test_pooling_and_its_gradient(checked):
    window = "window={size=1x3x3x1 stride=1x2x2x1 pad=0_0x1_1x0_1x0_0}"
    checked(f"""
        at_least {{
          a = f32[] parameter(0)
          b = f32[] parameter(1)
          ROOT c = pred[] compare(a, b), direction=GE
        }}
        ENTRY
        x = f32[2,9,8,5] parameter(0)
        low = f32[] constant(-inf)
        zero = f32[] constant(0)
        y = f32[2,5,4,5] reduce-window(x, low), {window}, to_apply=maximum_f32
        ROOT dx = f32[2,9,8,5] select-and-scatter(x, y, zero), {window}, select=at_least, scatter=add_f32""")


@pytest.mark.parametrize(("dims", "axis"), [("5000", 0), ("9,37", 1), ("1025,3", 0), ("40,1", 1)])
def test_sort_is_stable(checked, dims, axis):
    checked(f"""
        less {{
          a = f32[] parameter(0)
          b = f32[] parameter(1)
          i = s32[] parameter(2)
          j = s32[] parameter(3)
          ROOT c = pred[] compare(a, b), direction=LT
        }}
        ENTRY
        x = f32[{dims}] parameter(0)
        places = s32[{dims}] iota(), iota_dimension={axis}
        ROOT y = (f32[{dims}], s32[{dims}]) sort(x, places), dimensions={{{axis}}}, is_stable=true, to_apply=less""",
        whole=True)  # fmt: skip


def test_top_k(checked):
    checked("x = f32[3,90] parameter(0)\nROOT y = (f32[3,7], s32[3,7]) topk(x), k=7", whole=True)


@pytest.mark.parametrize(
    ("dims", "window"),
    [
        ("3,4100", "size=1x4100 pad=0_0x4099_0"),
        ("50,21", "size=1x21 pad=0_0x0_20"),
        ("2,520", "size=1x520 pad=0_0x0_519"),
        ("5,4097", "size=5x1 pad=4_0x0_0"),
    ],
)
def test_cumulative_sums(checked, dims, window):
    checked(f"""
        x = s32[{dims}] parameter(0)
        zero = s32[] constant(0)
        ROOT y = s32[{dims}] reduce-window(x, zero), window={{{window}}}, to_apply=add_s32""")
