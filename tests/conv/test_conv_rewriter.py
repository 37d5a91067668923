import pytest

import hloom
from hloom import hlo
from hloom_plugins.convolution import Kind

FORWARD = """
x = f32[2,8,3] parameter(0)
w = f32[3,3,4] parameter(1)
y = f32[2,4,4]{1,2,0} convolution(x, w), window={size=3 stride=2 pad=0_1}, dim_labels=b0f_0io->b0f, operand_precision={highest,high}, metadata={op_name="layer"}"""

INPUT_GRADIENT = """
dy = f32[2,4,4] parameter(0)
w = f32[3,3,4] parameter(1)
r = f32[3,3,4] reverse(w), dimensions={0}
dx = f32[2,8,3] convolution(dy, r), window={size=3 pad=2_1 lhs_dilate=2}, dim_labels=b0f_0oi->b0f"""

FILTER_GRADIENT = """
x = f32[2,8,3] parameter(0)
dy = f32[2,4,4] parameter(1)
dw = f32[3,3,4] convolution(x, dy), window={size=4 pad=0_1 rhs_dilate=2}, dim_labels=f0b_i0o->0bf"""


@pytest.fixture
def kinds(rewritten, calls_in):
    def kinds(body, **settings):
        return [call.kind for call in calls_in(rewritten("conv-rewriter", body, **settings))]

    return kinds


@pytest.mark.parametrize(("backend", "library"), [("gpu", "cudnn"), ("cpu", "cpu")])
def test_forward(check, backend, library):
    after = f"""
    x = f32[2,8,3] parameter(0)
    w = f32[3,3,4] parameter(1)
    c = (f32[2,4,4]{{1,2,0}}, u8[0]) custom-call(x, w), window={{size=3 stride=2 pad=0_1}}, dim_labels=b0f_0io->b0f, operand_precision={{highest,high}}, custom_call_target="__{library}$convForward"
    y = f32[2,4,4]{{1,2,0}} get-tuple-element(c), index=0"""
    root = check("conv-rewriter", FORWARD, after, backend).entry.root
    assert root.metadata.op_name == root.operands[0].metadata.op_name == "layer"


def test_backward_input_describes_the_forward_convolution(check):
    after = """
    dy = f32[2,4,4] parameter(0)
    w = f32[3,3,4] parameter(1)
    c = (f32[2,8,3], u8[0]) custom-call(dy, w), window={size=3 stride=2 pad=0_1}, dim_labels=b0f_0io->b0f, custom_call_target="__cudnn$convBackwardInput"
    dx = f32[2,8,3] get-tuple-element(c), index=0"""
    check("conv-rewriter", INPUT_GRADIENT, after)


def test_backward_filter_describes_the_forward_convolution(check):
    after = """
    x = f32[2,8,3] parameter(0)
    dy = f32[2,4,4] parameter(1)
    c = (f32[3,3,4], u8[0]) custom-call(x, dy), window={size=3 stride=2 pad=0_1}, dim_labels=b0f_0io->b0f, custom_call_target="__cudnn$convBackwardFilter"
    dw = f32[3,3,4] get-tuple-element(c), index=0"""
    check("conv-rewriter", FILTER_GRADIENT, after)


@pytest.mark.parametrize(
    "body",
    [
        """dy = f32[2,1,8,4] parameter(0)
        w = f32[3,3,4] parameter(1)
        r = f32[3,3,4] reverse(w), dimensions={0}
        lifted = f32[1,3,3,4] reshape(r)
        dx = f32[2,1,8,3] convolution(dy, lifted), window={size=1x3 pad=0_0x1_1}, dim_labels=b01f_01oi->b01f""",
        """dy = f32[2,4,1] parameter(0)
        w = f32[3,1,1] constant({{{1}}, {{2}}, {{3}}})
        dx = f32[2,8,1] convolution(dy, w), window={size=3 pad=2_1 lhs_dilate=2}, dim_labels=b0f_0oi->b0f""",
        """dy = f32[2,4,4] parameter(0)
        w = f32[1,3,4] parameter(1)
        dx = f32[2,8,3] convolution(dy, w), window={size=1 pad=0_1 lhs_dilate=2}, dim_labels=b0f_0oi->b0f""",
    ],
    ids=["lifted-1d", "constant", "one-tap"],
)
def test_other_spellings_of_backward_input(kinds, body):
    assert kinds(body) == [Kind.BACKWARD_INPUT]


@pytest.mark.parametrize(
    "body",
    [
        INPUT_GRADIENT.replace("dimensions={0}", "dimensions={0,1}"),
        INPUT_GRADIENT.replace("dimensions={0}", "dimensions={1}"),
        INPUT_GRADIENT.replace("(dy, r)", "(dy, w)"),
        INPUT_GRADIENT.replace("pad=2_1", "stride=2 pad=2_1").replace("[2,8,3]", "[2,4,3]"),
        FILTER_GRADIENT.replace("pad=0_1", "pad=1_1").replace("[3,3,4]", "[4,3,4]"),
    ],
    ids=["features-reversed-too", "wrong-dimension", "no-reverse", "strided", "result-as-large"],
)
def test_what_only_resembles_a_gradient_goes_forward(kinds, body):
    assert kinds(body) == kinds(body, backend="cpu") == [Kind.FORWARD]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (INPUT_GRADIENT.replace("pad=2_1", "pad=3_0"), Kind.BACKWARD_INPUT),
        (INPUT_GRADIENT.replace("pad=2_1", "pad=3_2 rhs_dilate=2"), Kind.BACKWARD_INPUT),
        (
            INPUT_GRADIENT.replace("[3,3,4]", "[3,6,2]").replace("[2,8,3]", "[2,8,6]")
            + ", feature_group_count=2",
            Kind.BACKWARD_INPUT,
        ),
        (FILTER_GRADIENT.replace("pad=0_1", "pad=-1_2"), Kind.BACKWARD_FILTER),
        (FILTER_GRADIENT.replace("pad=0_1", "stride=2 pad=1_2"), Kind.BACKWARD_FILTER),
    ],
    ids=["negative-padding", "dilated", "grouped", "cropped", "filter-dilated"],
)
def test_the_cpu_takes_gradients_that_cudnn_does_not(kinds, body, kind):
    assert kinds(body) == [Kind.FORWARD]
    assert kinds(body, backend="cpu") == [kind]


def test_a_depthwise_input_gradient_moves_no_data(rewritten, calls_in):
    body = INPUT_GRADIENT.replace("[3,3,4]", "[3,4,1]").replace("[2,8,3]", "[2,8,4]")
    (call,) = calls_in(rewritten("conv-rewriter", body + ", feature_group_count=4", "cpu"))
    assert call.kind is Kind.BACKWARD_INPUT
    assert [x.opcode for x in call.expand(call.operands).operands] == ["parameter"] * 2


def test_the_cpu_knows_a_forward_convolution_on_a_small_image(kinds):
    body = """
    x = f32[2,2,2,3] parameter(0)
    w = f32[3,3,3,4] parameter(1)
    y = f32[2,2,2,4] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"""
    assert kinds(body, backend="cpu") == [Kind.FORWARD]


@pytest.mark.parametrize(
    ("matched", "kind"), [("backward-filter", Kind.BACKWARD_FILTER), ("forward", Kind.FORWARD)]
)
def test_batch_groups_become_feature_groups(rewritten, calls_in, matched, kind):
    body = FILTER_GRADIENT.replace("[2,8,3]", "[2,8,6]") + ", batch_group_count=2"
    (call,) = calls_in(rewritten("conv-rewriter", body, flags={"conv_kinds": matched}))
    assert (call.kind, call.groups) == (kind, 2)


def test_a_flag_says_which_kinds_to_match(check, kinds):
    check("conv-rewriter", FORWARD, flags={"conv_kinds": "backward-input,backward-filter"})
    assert kinds(INPUT_GRADIENT, flags={"conv_kinds": "forward"}) == [Kind.FORWARD]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "body",
    [
        FORWARD.replace("f32", "c64"),
        FORWARD.replace("[2,", "[0,"),
        FORWARD.replace("[2,8,3]", "[2,8,0]").replace("[3,3,4]", "[3,0,4]"),
        """x = f32[1,3,3,3,3,2] parameter(0)
        w = f32[1,1,1,1,2,2] parameter(1)
        y = f32[1,3,3,3,3,2] convolution(x, w), window={size=1x1x1x1}, dim_labels=b0123f_0123io->b0123f""",
    ],
    ids=["complex", "no-batch", "no-features", "4d"],
)
def test_what_no_back_end_takes_stays(check, body, backend):
    check("conv-rewriter", body, backend=backend)


@pytest.mark.parametrize(
    "body", [FORWARD.replace("f32", "s32"), FORWARD.replace("pad=0_1", "pad=0_1 rhs_reversal=1")]
)
def test_what_only_the_cpu_takes(kinds, body):
    assert (kinds(body), kinds(body, backend="cpu")) == ([], [Kind.FORWARD])


def test_the_cpu_leaves_a_tiny_convolution_to_plain_loops(check):
    body = """
    x = f32[1,4,1] parameter(0)
    w = f32[2,1,1] parameter(1)
    y = f32[1,3,1] convolution(x, w), window={size=2}, dim_labels=b0f_0io->b0f"""
    check("conv-rewriter", body, backend="cpu")


def test_without_a_back_end_that_has_calls_nothing_changes(check):
    passes = "conv-rewriter,pad-insertion,fused-relu-rewriter,algorithm-picker"
    check(passes, FORWARD, backend="interpreter")


@pytest.mark.parametrize(
    ("opcode", "attrs", "count"), [("call", "to_apply", 1), ("fusion", "kind=kLoop, calls", 0)]
)
def test_called_computations_are_rewritten_but_for_fusions(calls_in, opcode, attrs, count):
    module = hloom.parse(f"""inner {{ {FORWARD} }}
    ENTRY main {{
      x = f32[2,8,3] parameter(0)
      w = f32[3,3,4] parameter(1)
      y = f32[2,4,4]{{1,2,0}} {opcode}(x, w), {attrs}=inner
    }}""")
    assert len(calls_in(hloom.optimize(module, ["conv-rewriter"]))) == count


@pytest.mark.parametrize(
    "name", ["conv-rewriter", "pad-insertion", "fused-relu-rewriter", "algorithm-picker"]
)
def test_each_pass_logs_old_and_new_in_full(name, log):
    module = hloom.parse(f"ENTRY main {{ {FORWARD} }}")
    module.entry.root = hlo.maximum(module.entry.root, hlo.zeros_like(module.entry.root))
    hloom.optimize(module, backend="gpu", flags={"vlog": f"{name}=1"})
    (message,) = log
    old, new = message.removeprefix("Replacing convolution ").split(" with ")
    assert old != new
    assert all("window={size=3" in text and "dim_labels=" in text for text in (old, new))
