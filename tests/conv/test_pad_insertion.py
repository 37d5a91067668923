import pytest

import hloom
from hloom import hlo
from hloom_plugins.backends.cpu.conv_support import CpuConvSupport

PASSES = ["pad-insertion", "tuple-simplifier"]


def call(kind, window, lhs, rhs, result, *, steps="", operands="a, b", attrs="", library="cudnn"):
    """A 1-D call on parameters a and b, or on what `steps` make of them."""
    return f"""
    a = f32{lhs} parameter(0)
    b = f32{rhs} parameter(1)
    {"zero = f32[] constant(0)" if "zero" in steps else ""}
    {steps}
    c = (f32{result}, u8[0]) custom-call({operands}), window={{{window}}}, dim_labels=b0f_0io->b0f, custom_call_target="__{library}$conv{kind}"{attrs}
    y = f32{result} get-tuple-element(c), index=0"""


@pytest.mark.parametrize(
    ("window", "size", "steps", "operands", "legal"),
    [
        (
            "size=3 pad=1_2",
            9,
            "p = f32[2,11,3] pad(a, zero), padding=0_0x1_2x0_0",
            "p, b",
            "size=3",
        ),
        (
            "size=3 pad=1_1 lhs_dilate=2",
            15,
            "p = f32[2,17,3] pad(a, zero), padding=0_0_0x1_1_1x0_0_0",
            "p, b",
            "size=3",
        ),
        (
            "size=3 pad=-1_-1",
            4,
            "s = f32[2,6,3] slice(a), slice={[0:2], [1:7], [0:3]}",
            "s, b",
            "size=3",
        ),
        (
            "size=3 pad=-1_2 lhs_dilate=2",
            14,
            "p = f32[2,17,3] pad(a, zero), padding=0_0_0x0_2_1x0_0_0\n s = f32[2,16,3] slice(p), slice={[0:2], [1:17], [0:3]}",
            "s, b",
            "size=3",
        ),
        (
            "size=3 pad=1_1 rhs_dilate=2",
            6,
            "p = f32[5,3,4] pad(b, zero), padding=0_0_1x0_0_0x0_0_0",
            "a, p",
            "size=5 pad=1_1",
        ),
    ],
    ids=["uneven", "base-dilation", "negative", "pad-then-slice", "window-dilation"],
)
def test_forward(check, window, size, steps, operands, legal):
    shapes = [2, 8, 3], [3, 3, 4], [2, size, 4]
    after = call("Forward", legal, *shapes, steps=steps, operands=operands)
    check(PASSES, call("Forward", window, *shapes), after)


def test_backward_filter_keeps_the_even_part(check):
    shapes = [2, 8, 3], [2, 9, 4], [3, 3, 4]
    steps = "p = f32[2,9,3] pad(a, zero), padding=0_0x0_1x0_0"
    after = call("BackwardFilter", "size=3 pad=1_1", *shapes, steps=steps, operands="p, b")
    check(PASSES, call("BackwardFilter", "size=3 pad=1_2", *shapes), after)


@pytest.mark.parametrize(("padding", "span"), [("0_1", "0:8"), ("1_0", "1:9")])
def test_backward_input_grows_and_is_sliced_in_its_layout(check, padding, span):
    before = call(
        "BackwardInput", f"size=3 stride=2 pad={padding}", [2, 4, 4], [3, 3, 4], "[2,8,3]{1,2,0}"
    )
    after = call("BackwardInput", "size=3 stride=2", [2, 4, 4], [3, 3, 4], "[2,9,3]{1,2,0}")
    check(
        PASSES,
        before,
        f"{after}\n dx = f32[2,8,3]{{1,2,0}} slice(y), slice={{[0:2], [{span}], [0:3]}}",
    )


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("BackwardInput", ([2, 12, 4], [3, 3, 4], [2, 8, 3])),
        ("BackwardFilter", ([2, 8, 3], [2, 12, 4], [3, 3, 4])),
    ],
)
def test_gradients_with_every_kind_of_padding_become_legal(rewritten, calls_in, kind, shapes):
    body = call(kind, "size=3 pad=-1_2 lhs_dilate=2 rhs_dilate=2 rhs_reversal=1", *shapes)
    (legal,) = calls_in(rewritten(PASSES, body))
    assert legal.window == (hlo.WindowDim(5, reversed=True),)


def test_a_fused_call_keeps_its_bias_and_config(rewritten, calls_in):
    shapes = [2, 8, 3], [3, 3, 4], [2, 9, 4]
    extras = {"steps": "bias = f32[4] parameter(2)", "operands": "a, b, bias"}
    config = ', backend_config={"conv_result_scale":2,"activation_mode":"kRelu"}'
    body = call("BiasActivationForward", "size=3 pad=1_2", *shapes, attrs=config, **extras)
    (legal,) = calls_in(rewritten(PASSES, body))
    assert [x.opcode for x in legal.operands] == ["pad", "parameter", "parameter"]


def test_even_padding_stays(check):
    check(PASSES, call("Forward", "size=3 stride=2 pad=1_1", [2, 8, 3], [3, 3, 4], [2, 4, 4]))


def test_a_flag_says_which_kinds_to_change(check):
    body = call("Forward", "size=3 pad=1_2", [2, 8, 3], [3, 3, 4], [2, 9, 4])
    check(PASSES, body, flags={"conv_pad_kinds": "backward-input,backward-filter"})


@pytest.mark.parametrize(
    ("kind", "window", "shapes", "groups", "is_moved"),
    [
        ("Forward", "size=3 pad=1_1", ([2, 8, 7], [3, 7, 4], [2, 8, 4]), 1, True),
        ("Forward", "size=3 pad=0_4 rhs_dilate=2", ([2, 8, 8], [3, 8, 4], [2, 8, 4]), 1, False),
        ("Forward", "size=3 pad=1_1", ([2, 8, 4], [3, 1, 4], [2, 8, 4]), 4, False),
        ("Forward", "size=3 pad=1_1 lhs_dilate=2", ([2, 8, 3], [3, 3, 4], [2, 15, 4]), 1, False),
        ("BackwardInput", "size=3 pad=0_2", ([2, 8, 4], [3, 3, 4], [2, 8, 3]), 1, False),
        ("BackwardFilter", "size=3 pad=1_1", ([2, 8, 16], [2, 8, 4], [3, 16, 4]), 1, True),
        ("BackwardFilter", "size=3 pad=1_1", ([2, 8, 4], [2, 8, 4], [3, 1, 4]), 4, False),
    ],
)
def test_the_cpu_moves_padding_only_where_that_pays(
    rewritten, calls_in, kind, window, shapes, groups, is_moved
):
    body = call(kind, window, *shapes, attrs=f", feature_group_count={groups}", library="cpu")
    (result,) = calls_in(rewritten(PASSES, body, "cpu"))
    assert [x.opcode for x in result.operands] == ["pad" if is_moved else "parameter", "parameter"]
    assert (result.window[0].high == 0) == is_moved


def test_a_window_that_padding_cannot_give_is_refused(check, make_plugin):
    class Greedy(CpuConvSupport):
        def legal_window(self, call):
            return (call.window[0]._replace(low=2),)

    body = call("Forward", "size=3 pad=1_1", [2, 8, 3], [3, 3, 4], [2, 8, 4])
    with pytest.raises(hloom.PluginError, match="no padding gives c the window"):
        check(PASSES, body, plugins=[make_plugin(hloom_conv_support=lambda flags: Greedy(flags))])
