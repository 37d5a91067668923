"""Dots that go to cuBLASLt. The emulator multiplies by the very description that it would get."""

import random

import pytest

import hloom
from hloom import hlo
from hloom_plugins.backends.gpu.matmuls import Matmul

ALL_DOTS = {"xla_gpu_gemm_rewrite_size_threshold": 0}
DOT = """
    x = f32[24,40] parameter(0)
    w = f32[40,32] parameter(1)
    bias = f32[32] parameter(2)
    side = f32[24,32] parameter(3)
    tall = f32[24] parameter(4)
    zero = f32[] constant(0)
    zeros = f32[24,32] broadcast(zero), dimensions={}
    biases = f32[24,32] broadcast(bias), dimensions={1}
    talls = f32[24,32] broadcast(tall), dimensions={0}
    dot = f32[24,32] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""


def matmuls(module):
    fusions = (x for x in module.post_order() if x.attrs.get("kind") == "kCustom")
    return [Matmul.of(x.attr("calls")) for x in fusions]


def random_dot(rng):
    counts = rng.choice([0, 0, 1, 2]), rng.choice([0, 1, 1, 2]), rng.choice([1, 1, 2]), 1
    batch, rows, summed, columns = (
        [(kind, i, rng.choice([1, 3, 4, 8])) for i in range(n)] for kind, n in enumerate(counts)
    )
    dtype, operands, attrs = rng.choice(["F32", "F32", "F64", "F16", "BF16"]), [], {}
    for side, own in ("lhs", rows), ("rhs", columns):
        axes = batch + own + summed
        axes = rng.sample(axes, len(axes)) if rng.random() < 0.6 else axes
        shape = hlo.Shape.array(hlo.DType[dtype], [size for *_, size in axes])
        operands.append(hlo.parameter(len(operands), shape))
        attrs[f"{side}_batch_dims"] = list(map(axes.index, batch))
        attrs[f"{side}_contracting_dims"] = list(map(axes.index, summed))
    dot = hlo.make("dot", *operands, **attrs)
    dot.shape = dot.shape.with_layout(rng.sample(range(dot.shape.rank), dot.shape.rank))
    return "\n".join(str(hlo.Computation("main", dot, operands)).splitlines()[1:-1])


@pytest.mark.parametrize("seed", range(24))
def test_any_order_of_dimensions(checked, launches, seed):
    flags = ALL_DOTS | {"xla_enable_hlo_passes_only": "gemm-rewriter"}
    assert None in launches(checked(random_dot(random.Random(seed)), whole=True, **flags))


@pytest.mark.parametrize(
    ("steps", "kernels"),
    [
        (["add biases", "maximum zeros"], 0),
        (["add side", "add biases"], 0),
        (["maximum zeros"], 0),
        (["add talls"], 1),
        (["maximum side"], 1),
        (["maximum zeros", "add biases"], 1),
        (["add biases", "add side"], 1),
    ],
)
def test_epilogues(checked, launches, steps, kernels):
    lines, value = [DOT], "dot"
    for number, (op, other) in enumerate(map(str.split, steps)):
        lines.append(f"v{number} = f32[24,32] {op}({value}, {other})")
        value = f"v{number}"
    found = launches(checked("\n".join(lines), whole=True, **ALL_DOTS))
    assert (found.count(None), len(found)) == (1, 1 + kernels)


def test_a_dot_that_is_also_a_result_takes_no_epilogue(checked):
    text = (
        f"{DOT}\ny = f32[24,32] add(dot, biases)\nROOT r = (f32[24,32], f32[24,32]) tuple(dot, y)"
    )
    (matmul,) = matmuls(checked(text, whole=True, **ALL_DOTS).module)
    assert matmul.operands[2:] == (None, None)


def test_small_dots_and_integer_ones_are_generated(checked, launches):
    assert None not in launches(checked(DOT))
    assert None not in launches(checked(DOT.replace("f32", "s32"), **ALL_DOTS))


@pytest.mark.parametrize(
    ("setting", "allows_tf32"),
    [
        ("", True),
        (", operand_precision={high,high}", True),
        (", operand_precision={highest,highest}", False),
        (", algorithm=dot_f32_f32_f32", False),
        (", algorithm=dot_tf32_tf32_f32", True),
    ],
)
def test_precision_decides_tf32(parse, setting, allows_tf32):
    (matmul,) = matmuls(hloom.optimize(parse(DOT + setting), backend="gpu", flags=ALL_DOTS))
    assert matmul.allows_tf32 == allows_tf32


def test_the_highest_precision_keeps_all_the_bits(checked):
    checked(f"{DOT}, operand_precision={{highest,highest}}", **ALL_DOTS)
