"""Reading convolution calls, and what they compute."""

import subprocess
import sys

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom_plugins.convolution import Activation, Addend, ConvCall, ConvConfig, Kind, Role

FUSED = """ENTRY main {
  x = f32[1,3,1] parameter(0)
  w = f32[1,1,1] parameter(1)
  bias = f32[1] parameter(2)
  side = f32[1,3,1] parameter(3)
  ROOT call = (f32[1,3,1]{1,2,0}, u8[16]) custom-call(x, w, bias, side), window={size=1}, dim_labels=b0f_0io->b0f, custom_call_target="__cudnn$convBiasActivationForward", backend_config=CONFIG
}"""


def run_fused(config, x, bias, side):
    module = hloom.parse(FUSED.replace("CONFIG", config))
    x, side = (np.float32(values).reshape(1, 3, 1) for values in (x, side))
    program = hloom.compile(module, backend="interpreter")
    result, scratch = program(x, np.ones((1, 1, 1), np.float32), np.float32([bias]), side)
    assert scratch.shape == (16,)
    return result.ravel()


def test_a_call_reads_back_as_it_was_built():
    config = ConvConfig(0.1, -2.0, Activation.RELU, (Addend.SIDE_INPUT, Addend.BIAS), 'my "own"')
    module = hloom.parse(FUSED.replace("CONFIG", "{}"))
    call = ConvCall.of(module.entry.root)._replace(config=config, precision=("high", "default"))
    module.entry.root.replace_with(call.build())
    again = ConvCall.of(hloom.parse(str(module)).entry.root)
    assert again._replace(operands=call.operands) == call
    assert (call.library, call.kind, call.scratch_bytes) == ("cudnn", Kind.FUSED_FORWARD, 16)


def test_other_instructions_are_no_calls():
    module = hloom.parse(FUSED.replace("CONFIG", "{}").replace("$convBias", "$bias"))
    assert not any(map(ConvCall.of, module.post_order()))


def test_the_expansion_has_the_layout_of_the_result():
    call = ConvCall.of(
        hloom.parse(FUSED.replace("CONFIG", '{"activation_mode":"kRelu"}')).entry.root
    )
    assert (
        call.expand(call.parameters()).shape
        == call.shape(Role.OUTPUT)
        == hlo.parse_shape("f32[1,3,1]{1,2,0}")
    )


def test_the_config_that_xla_dumps_is_understood():
    config = '{"operation_queue_id":"0","cudnn_conv_backend_config":{"algorithm":{"algo_id":"28"},"conv_result_scale":2,"activation_mode":"kRelu","side_input_scale":0.5,"leakyrelu_alpha":0}}'
    result = run_fused(config, [1, -9, np.nan], 10, [4, 4, 4])
    np.testing.assert_array_equal(result, [14, 0, np.nan])


@pytest.mark.parametrize(
    ("addends", "total"),
    [('"bias","side_input"', 0), ('"side_input","bias"', 1), ('"side_input"', 0)],
)
def test_addends_are_added_in_the_order_listed(addends, total):
    assert run_fused(f'{{"addends":[{addends}]}}', [1e8] * 3, 1, [-1e8] * 3)[0] == total


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(x, w, bias, side)", "(x, w)", "takes 3 or 4 operands"),
        ("(x, w, bias, side)", "(x, w, side)", r"side must be f32\[1\]"),
        ("(x, w, bias, side)", "(x, w, bias, bias)", r"bias must be f32\[1,3,1\]"),
        ("u8[16]", "f32[16]", r"returns \(result, u8\[n\]\)"),
        (" dim_labels=b0f_0io->b0f,", "", "needs dim_labels"),
        ("size=1", "size=1 stride=2", "cannot build convolution"),
        ("size=1", "size=1x1", "cannot build convolution"),
        ("CONFIG", '"[]"', "no JSON object"),
        ("CONFIG", '"{"', "bad backend config"),
        ("CONFIG", '{"activation_mode":"kElu"}', "kElu"),
        ("CONFIG", '{"conv_result_scale":"2"}', "finite number"),
        ("CONFIG", '{"conv_result_scale":1e999}', "finite number"),
    ],
)
def test_a_malformed_call_is_named(old, new, message):
    module = hloom.parse(FUSED.replace(old, new).replace("CONFIG", "{}"))
    with pytest.raises(hloom.InvalidHloError, match=f"call is no valid __cudnn.*{message}"):
        hloom.optimize(module, backend="gpu")


def test_an_addend_needs_its_operand():
    text = FUSED.replace(", side)", ")").replace("CONFIG", '{"addends":["side_input"]}')
    with pytest.raises(hloom.InvalidHloError, match="adds a side_input, but there is none"):
        ConvCall.of(hloom.parse(text).entry.root)


def test_loading_the_plugins_imports_nothing_heavy():
    code = (
        "import hloom, sys; hloom.Session('gpu'); print({'numpy', 'llvmlite'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
