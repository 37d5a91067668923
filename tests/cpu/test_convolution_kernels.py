"""Each CPU algorithm on plain convolutions, where the tiles do not divide the sizes."""

import numpy as np
import pytest

import hloom
from hloom import evaluator, hlo
from hloom_plugins import convolution
from hloom_plugins.backends.cpu.kernels import algorithms

FORWARD, GRADIENT = "dim_labels=b01f_01io->b01f", "dim_labels=f01b_i01o->01bf"
PADDED = "window={size=3x3 pad=1_1x1_1}"
CASES = {
    "direct": [
        ("2,9,11,20", "3,3,20,37", f"{PADDED}, {FORWARD}"),
        ("1,5,5,700", "3,3,700,24", f"{PADDED}, {FORWARD}"),
        ("2,9,11,40", "3,3,40,3", f"{PADDED}, {FORWARD}"),
        ("1,5,5,1040", "3,3,1040,1", f"{PADDED}, {FORWARD}"),
        ("2,15,15,3", "5,5,3,16", f"window={{size=5x5 stride=2x2}}, {FORWARD}"),
        ("2,7,6,10", "3,3,9,10", "window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f"),
        ("2,7,6,10", "1,1,10,9", f"window={{size=1x1 pad=0_1x0_1 lhs_dilate=2x2}}, {FORWARD}"),
        ("2,8,8,24", "3,3,12,34", f"{PADDED}, {FORWARD}, feature_group_count=2"),
        ("5,10,9,12", "5,10,9,19", f"window={{size=10x9 pad=1_1x1_1}}, {GRADIENT}"),
    ],
    "depthwise": [
        ("2,9,30,21", "3,3,1,21", f"{PADDED}, {FORWARD}, feature_group_count=21"),
        ("1,12,33,8", "5,5,1,16", f"window={{size=5x5 stride=2x2 pad=1_2x2_2}}, {FORWARD}, feature_group_count=8"),
        ("1,6,19,32", "3,3,4,32", f"window={{size=3x3 pad=2_1x2_1 lhs_dilate=2x2}}, {FORWARD}, feature_group_count=8"),
    ],
    **{
        f"winograd-{tile}": [
            ("2,9,11,20", "3,3,20,37", f"{PADDED}, {FORWARD}"),
            ("3,40,41,33", "3,3,16,33", "window={size=3x3 pad=0_2x-1_0 rhs_reversal=1x0}, dim_labels=b01f_01oi->b01f"),
        ]
        for tile in ("2x2", "4x4")
    },
    **{
        f"winograd-filter-gradient-{tile}": [("9,13,10,11", "9,13,10,21", f"window={{size=13x10 pad=1_1x1_1}}, {GRADIENT}")]
        for tile in ("2x2", "4x4")
    },
}  # fmt: skip
ALL = [(name, *case) for name, cases in CASES.items() for case in cases]


@pytest.fixture
def run(monkeypatch):
    """Run a convolution and a ReLU with one algorithm. Return that result and the evaluator's."""

    def run(name, x, w, attributes, spoil=None, constant=False):
        monkeypatch.setattr(algorithms, "ALGORITHMS", {name: algorithms.ALGORITHMS[name]})
        module = hloom.parse(f"""ENTRY main {{
          x = f32[{x}] parameter(0)
          w = f32[{w}] parameter(1)
          c = convolution(x, w), {attributes}
        }}""")
        conv, arguments = module.entry.root, evaluator.random_arguments(module, 0)
        module.entry.root = hlo.maximum(conv, hlo.full_like(conv, -0.5))
        if spoil:
            spoil(*arguments)
        if constant:
            conv.set_operand(1, hlo.constant(arguments[1]))
        program = hloom.compile(module, flags={"xla_enable_hlo_passes_only": ["fusion"]})
        return program(*arguments), hloom.evaluate(module, *arguments)

    return run


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("case", ALL, ids=" ".join)
def test_matches_the_evaluator(run, case, constant):
    got, want = run(*case, constant=constant)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("name", CASES)
def test_an_infinity_reaches_only_the_outputs_that_read_it(run, name):
    def spoil(x, w):
        x[1, 0, 0, 2] = np.inf

    got, want = run(name, *CASES[name][0], spoil)
    assert 0 < np.isinf(want).sum() < want.size / 10
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * want[np.isfinite(want)].max())


def test_an_algorithm_that_a_plugin_offers_runs_in_the_program(make_plugin):
    results = []

    def offer(call):
        def prepare(buffers):
            results.append(buffers.result)
            return lambda: np.copyto(buffers.result, call.evaluate(*buffers.operands))

        return [convolution.Algorithm("mine", cost=0, prepare=prepare)]

    module = hloom.parse(f"""ENTRY main {{
      x = f32[2,20,9,11] parameter(0)
      w = f32[7,20,3,3] parameter(1)
      c = convolution(x, w), {PADDED}, dim_labels=bf01_oi01->bf01
      ROOT y = negate(c)
    }}""")
    program = hloom.compile(module, plugins=[make_plugin(hloom_conv_algorithms=offer)])
    arguments = evaluator.random_arguments(module, 0)
    assert evaluator.mismatch(program(*arguments), hloom.evaluate(module, *arguments)) is None
    assert len(results) == 1
