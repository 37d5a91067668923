from pathlib import Path

import numpy as np
import pytest

import hloom

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = [EXAMPLES / "digits/digits.hlo", "--inputs", EXAMPLES / "digits/digits.npz"]
PLUGIN = EXAMPLES / "reciprocal_plugin/hloom_reciprocal.py"
CONFIG = EXAMPLES / "reciprocal_plugin/reciprocal.yaml"


@pytest.mark.parametrize(
    "words",
    [[], ["--backend=interpreter"], ["-p", PLUGIN, "--config", CONFIG]],
    ids=["cpu", "interpreter", "plugin"],
)
def test_the_conv_net_reads_digits(cli, words):
    cli("run", *DIGITS, "--check", "-o", "out.npz", *words)
    with np.load("out.npz") as out, np.load(DIGITS[-1]) as given:
        assert np.count_nonzero(out["arr_0"] == given["labels"]) == 353
        assert out["arr_2"] == pytest.approx(353 / 360)


@pytest.mark.parametrize(
    ("dtype", "flags", "is_rewritten"),
    [
        ("f32", {}, True),
        ("f32", {"reciprocal_min_reuse": 11}, False),
        ("bf16", {}, False),
        ("bf16", {"xla_backend_extra_options": "other=1,reciprocal_in_half_precision"}, True),
    ],
)
def test_the_plugin_obeys_its_config_flag_and_extra_option(dtype, flags, is_rewritten):
    module = hloom.parse(f"""
        ENTRY main {{
          x = {dtype}[3,10] parameter(0)
          y = {dtype}[3] parameter(1)
          spread = {dtype}[3,10] broadcast(y), dimensions={{0}}
          ROOT z = {dtype}[3,10] divide(x, spread)
        }}""")
    optimized = hloom.optimize(module, config=CONFIG, flags=flags, plugins=[PLUGIN])
    assert any(inst.opcode == "multiply" for inst in optimized.post_order()) == is_rewritten
