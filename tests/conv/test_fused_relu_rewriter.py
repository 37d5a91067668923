import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.convolution import ConvCall, Kind

F32 = hlo.DType.F32
PASSES = ["conv-rewriter", "fused-relu-rewriter"]


class Layer:
    """Parts to build with. Width and features are equal, so that only the labels tell them apart."""

    def __init__(self, dtype=F32, groups=1, weights=None, **attrs):
        self.dtype, self.parameters = dtype, []
        x = self.argument(2, 4, 4)
        w = self.argument(3, 4 // groups, 4) if weights is None else hlo.constant(weights, dtype)
        window = [hlo.WindowDim(3, low=1, high=1)]
        self.conv = hlo.convolution(
            x, w, window, "b0f_0io->b0f", feature_group_count=groups, **attrs
        )
        self.side = self.argument(2, 4, 4)
        self.bias = self.spread(self.argument(4))

    def argument(self, *dims):
        self.parameters.append(
            hlo.parameter(len(self.parameters), hlo.Shape.array(self.dtype, dims))
        )
        return self.parameters[-1]

    def spread(self, x, along=2):
        return hlo.broadcast(x, (2, 4, 4), [along][: x.shape.rank])

    def fixed(self, values, along=2):
        return self.spread(hlo.constant(values, self.dtype), along)

    def module(self, expression):
        """Ops on the parts, as nested tuples. A number is a broadcast scalar, and a list a vector."""
        return hlo.Module("layer", hlo.Computation("main", self.build(expression), self.parameters))

    def build(self, x):
        if isinstance(x, tuple):
            return hlo.make(x[0], *map(self.build, x[1:]))
        if isinstance(x, hlo.Instruction):
            return x
        return getattr(self, x) if isinstance(x, str) else self.fixed(x)


def rewrite(module, backend="gpu", *, tolerance=0, **flags):
    """Return the call and the elementwise ops that are left. By default no value may move at all."""
    session = hloom.Session(backend, flags=flags, passes=PASSES)
    result = session.optimize(module)
    arguments = random_arguments(module, 0)
    if arguments[0].dtype.kind != "i":
        arguments[0].flat[[0, -1]] = np.nan, np.inf
    with session.active():
        got, want = hloom.evaluate(result, *arguments), hloom.evaluate(module, *arguments)
    assert mismatch(got, want, tolerance=tolerance) is None
    (call,) = filter(None, map(ConvCall.of, result.post_order()))
    return call, sorted(x.opcode for x in result.post_order() if x.is_elementwise)


def parts(call):
    config = call.config
    found = [f"*{config.conv_result_scale:g}"] * (config.conv_result_scale != 1)
    found += [
        f"{config.side_input_scale:g}*side" if x == "side_input" else x for x in config.addends
    ]
    return " ".join(found + ["relu"] * (config.activation_mode == "kRelu"))


def test_the_whole_pattern_becomes_one_call(check):
    operands = """
    x = f32[2,8,4] parameter(0)
    w = f32[1,2,6] parameter(1)
    bias = f32[6] parameter(2)
    side = f32[2,8,6] parameter(3)"""
    conv = "window={size=1}, dim_labels=b0f_0io->b0f, feature_group_count=2"
    before = f"""{operands}
    conv = f32[2,8,6] convolution(x, w), {conv}
    zero = f32[] constant(0)
    zeros = f32[2,8,6] broadcast(zero), dimensions={{}}
    half = f32[] constant(0.5)
    halves = f32[2,8,6] broadcast(half), dimensions={{}}
    biases = f32[2,8,6] broadcast(bias), dimensions={{2}}
    scaled = f32[2,8,6] multiply(conv, halves)
    scaled_side = f32[2,8,6] multiply(halves, side)
    sum = f32[2,8,6] add(scaled, scaled_side)
    biased = f32[2,8,6] add(biases, sum)
    y = f32[2,8,6]{{1,2,0}} maximum(zeros, biased)"""
    after = f"""{operands}
    c = (f32[2,8,6]{{1,2,0}}, u8[0]) custom-call(x, w, bias, side), {conv}, custom_call_target="__cudnn$convBiasActivationForward", backend_config={{"conv_result_scale":0.5,"side_input_scale":0.5,"activation_mode":"kRelu","addends":["side_input","bias"]}}
    y = f32[2,8,6]{{1,2,0}} get-tuple-element(c), index=0"""
    check(PASSES, before, after)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", [F32, hlo.DType.F16, hlo.DType.BF16])
@pytest.mark.parametrize(
    ("expression", "fused"),
    [
        (("maximum", "conv", 0), "relu"),
        (("add", "bias", "conv"), "bias"),
        (("add", "conv", 0.3), "bias"),
        (("multiply", -1.5, "conv"), "*-1.5"),
        (("add", "conv", ("multiply", "side", 3)), "3*side"),
        (("maximum", 0, ("add", ("add", "conv", "bias"), "side")), "bias 1*side relu"),
        (("add", ("add", "side", ("multiply", "conv", 3)), "bias"), "*3 1*side bias"),
    ],
)
def test_partial_forms(expression, fused, dtype, backend):
    call, rest = rewrite(Layer(dtype).module(expression), backend)
    assert (call.kind, parts(call), rest) == (Kind.FUSED_FORWARD, fused, [])


@pytest.mark.parametrize(
    ("expression", "fused", "rest"),
    [
        (("add", ("maximum", "conv", 0), "bias"), "relu", ["add"]),
        (("add", ("maximum", "conv", 0), "side"), "relu", ["add"]),
        (("multiply", ("maximum", "conv", 0), -2), "relu", ["multiply"]),
        (("maximum", ("maximum", "conv", 0), 0), "relu", ["maximum"]),
        (("multiply", ("add", "conv", "bias"), 3), "bias", ["multiply"]),
        (("multiply", ("add", "conv", "side"), 3), "1*side", ["multiply"]),
        (("multiply", ("multiply", "conv", 3), 7), "*3", ["multiply"]),
        (("add", ("add", "conv", "side"), "side"), "1*side", ["add"]),
        (("add", ("add", ("add", "conv", "bias"), 1), 2), "bias 1*side", ["add"]),
        (("add", "conv", ("add", "side", "bias")), "1*side", ["add"]),
        (("add", "conv", ("multiply", "side", 0)), "1*side", ["multiply"]),
        (("add", "conv", ("multiply", "side", "bias")), "1*side", ["multiply"]),
        (("multiply", "conv", "bias"), "", ["multiply"]),
        (("multiply", "conv", [1, 2, 3, 4]), "", ["multiply"]),
        (("multiply", "conv", 0), "", ["multiply"]),
        (("multiply", "conv", np.inf), "", ["multiply"]),
        (("multiply", "conv", np.nan), "", ["multiply"]),
        (("maximum", "conv", 1), "", ["maximum"]),
        (("maximum", "conv", "side"), "", ["maximum"]),
        (("minimum", "conv", 0), "", ["minimum"]),
        (("subtract", "bias", "conv"), "", ["subtract"]),
        (("add", "conv", "conv"), "", ["add"]),
        (("maximum", ("negate", "conv"), 0), "", ["maximum", "negate"]),
        (("tuple", ("add", "conv", "bias"), "conv"), "", ["add"]),
    ],
)
def test_where_fusing_stops(expression, fused, rest):
    call, left = rewrite(Layer().module(expression))
    assert (parts(call), left) == (fused, rest)


def test_fusing_stops_at_a_value_that_another_needs():
    layer = Layer()
    biased = hlo.add(layer.conv, layer.bias)
    call, rest = rewrite(layer.module(("tuple", ("maximum", biased, 0), biased)))
    assert (parts(call), rest) == ("bias", ["maximum"])


def test_the_root_is_needed():
    layer = Layer()
    module = layer.module("conv")
    module.entry.add(hlo.add(layer.conv, layer.bias))
    assert rewrite(module)[0].kind is Kind.FORWARD


def test_a_scaled_side_input_that_another_needs_is_read_as_it_is():
    layer = Layer()
    scaled = layer.build(("multiply", "side", 3))
    call, rest = rewrite(layer.module(("tuple", ("add", "conv", scaled), scaled)))
    assert (parts(call), rest) == ("1*side", ["multiply"])


def test_a_call_with_another_user_stays():
    module = hloom.optimize(
        Layer().module(("maximum", "conv", 0)), ["conv-rewriter"], backend="gpu"
    )
    root = module.entry.root
    module.entry.root = hlo.tuple(root, root.operands[0].operands[0])
    assert rewrite(module)[0].kind is Kind.FORWARD


def test_control_dependencies_stop_it():
    layer = Layer()
    module = layer.module(("maximum", "conv", 0))
    module.entry.root.run_after(layer.side)
    assert rewrite(module)[0].kind is Kind.FORWARD


def test_a_gradient_is_not_fused():
    layer = Layer()
    layer.conv.set_operand(1, hlo.reverse(layer.parameters[1], [0]))
    call, rest = rewrite(layer.module(("maximum", "conv", 0)))
    assert (call.kind, rest) == (Kind.BACKWARD_INPUT, ["maximum"])


@pytest.mark.parametrize("settings", [{"groups": 4}, {"dtype": hlo.DType.F64}])
def test_what_cudnn_does_not_fuse(settings):
    module = Layer(**settings).module(("maximum", "conv", 0))
    assert (parts(rewrite(module)[0]), parts(rewrite(module, "cpu")[0])) == ("", "relu")


def test_integers_are_not_fused():
    assert rewrite(Layer(hlo.DType.S32).module(("add", "conv", "bias")), "cpu")[1] == ["add"]


@pytest.mark.parametrize(
    ("addend", "on_gpu"),
    [
        (lambda layer: layer.spread(layer.argument(4), along=1), "1*side"),
        (lambda layer: layer.spread(layer.argument()), "bias"),
        (lambda layer: hlo.negate(layer.side), "1*side"),
    ],
    ids=["wrong-dimension", "variable-scalar", "computed"],
)
def test_the_cpu_stores_no_addend_for_the_sake_of_the_call(addend, on_gpu):
    layer = Layer()
    module = layer.module(("add", "conv", addend(layer)))
    assert (parts(rewrite(module)[0]), parts(rewrite(module, "cpu")[0])) == (on_gpu, "")


@pytest.mark.parametrize(
    "square",
    [
        lambda layer: layer.argument(2, 2),
        lambda layer: hlo.broadcast(layer.argument(2), [2, 2], [1]),
        lambda layer: hlo.broadcast(layer.argument(4), [1, 4], [1]),
    ],
    ids=["reshaped", "tiled", "row"],
)
def test_a_bias_may_come_through_a_reshape(square):
    layer = Layer()
    bias = layer.spread(hlo.reshape(square(layer), [4]))
    assert parts(rewrite(layer.module(("add", "conv", bias)))[0]) == "bias"


def test_a_missing_bias_is_a_constant_that_is_never_read():
    call, _ = rewrite(Layer().module(("maximum", "conv", 0)), "cpu")
    assert not hlo.literal_of(call.operands[2]).any()
    assert call.operands[2] not in hlo.post_order(
        [call.expand(call.operands)], lambda x: x.operands
    )


@pytest.mark.parametrize(
    ("allowed", "fused"),
    [("", ""), ("scale", "*3"), ("scale,bias,relu", "*3 bias"), ("bias,side-input,relu", "")],
)
def test_a_flag_says_which_parts_to_fuse(allowed, fused):
    expression = "maximum", 0, ("add", ("add", ("multiply", "conv", 3), "bias"), "side")
    assert parts(rewrite(Layer().module(expression), conv_fused_parts=allowed)[0]) == fused


WEIGHTS = np.random.default_rng(0).normal(size=(3, 4, 4))
A, B, C = [0.5, -2, 0, 3], [1, 2, -3, 4], [0.25, 0.5, 2, 9]


def folded(expression, weights=WEIGHTS, backend="gpu", flags=None, **settings):
    layer = Layer(weights=weights, **settings)
    module = layer.module(expression(layer) if callable(expression) else expression)
    call, rest = rewrite(module, backend, tolerance=None, **flags or {})
    is_folded = not np.array_equal(*(hlo.literal_of(x.operands[1]) for x in (call, layer.conv)))
    return is_folded, parts(call), rest


def batch_norm(layer, feature_index=2, mean=None):
    scale, offset, fixed_mean, variance = (hlo.constant(x, layer.dtype) for x in (A, B, B, C))
    operands = layer.conv, scale, offset, mean or fixed_mean, variance
    return hlo.make("batch-norm-inference", *operands, epsilon=0.1, feature_index=feature_index)


@pytest.mark.parametrize("dtype", [F32, hlo.DType.BF16, hlo.DType.F64])
@pytest.mark.parametrize(
    ("expression", "fused"),
    [
        (lambda layer: ("maximum", batch_norm(layer), 0), "bias relu"),
        (("add", ("add", ("multiply", ("add", "conv", B), A), C), "side"), "bias 1*side"),
        (("add", ("multiply", A, ("divide", ("subtract", "conv", B), C)), B), "bias"),
        (("multiply", ("subtract", B, "conv"), 0.1), "bias"),
        (("multiply", "conv", A), ""),
    ],
    ids=["op", "keras", "textbook", "negated", "scale-only"],
)
def test_batch_norm_folds_into_a_constant_filter(expression, fused, dtype):
    assert folded(expression, backend="cpu", dtype=dtype) == (True, fused, [])


def test_batch_norm_folds_where_the_bias_cannot_be_fused():
    assert folded(batch_norm, WEIGHTS[:, :1], groups=4) == (True, "", ["add"])


def test_sums_are_not_regrouped_but_for_a_scale():
    rounded = "subtract", ("add", ("multiply", "conv", C), 2.0**23), 2.0**23
    assert folded(rounded) == (True, "bias", ["subtract"])
    assert folded(("subtract", ("add", "conv", B), C)) == (False, "bias", ["subtract"])


@pytest.mark.parametrize(
    ("expression", "settings"),
    [
        (batch_norm, {"operand_precision": ["default", "highest"]}),
        (batch_norm, {"flags": {"conv_fused_parts": "scale,bias,side-input,relu"}}),
        (lambda layer: batch_norm(layer, feature_index=1), {}),
        (lambda layer: batch_norm(layer, mean=layer.argument(4)), {}),
        (lambda layer: ("multiply", "conv", layer.fixed(A, along=1)), {}),
        (("multiply", "conv", "bias"), {}),
        (("multiply", "conv", [1, 2, 3, np.inf]), {}),
        (("multiply", "conv", [1, 2, 3, np.nan]), {}),
        (("add", ("multiply", "conv", A), [1, 2, 3, np.inf]), {}),
        (("divide", "conv", A), {}),
        (("divide", C, "conv"), {}),
        (("multiply", "conv", [1, 2, 3, 6e4]), {"dtype": hlo.DType.F16}),
        (("multiply", "conv", [1, 2, 3, 1e-6]), {"dtype": hlo.DType.F16}),
        (("multiply", ("maximum", "conv", 0), A), {}),
        (("tuple", ("multiply", "conv", A), "conv"), {}),
    ],
)
def test_batch_norm_must_not_fold(expression, settings):
    assert not folded(expression, **settings)[0]


def test_a_filter_narrower_than_the_result_is_not_rounded_again():
    layer = Layer(hlo.DType.BF16, weights=WEIGHTS, shape=hlo.Shape.array(F32, (2, 4, 4)))
    layer.dtype = F32
    assert rewrite(layer.module(("multiply", "conv", A)), "cpu")[1] == ["multiply"]


def test_a_shared_filter_keeps_its_values_for_its_other_user():
    assert folded(lambda layer: ("tuple", batch_norm(layer), layer.conv.operands[1]))[0]


def test_an_elided_filter_is_left_as_it_is(calls_in):
    layer = Layer(weights=WEIGHTS)
    layer.conv.operands[1].set_attrs(literal=hlo.ELIDED)
    (call,) = calls_in(hloom.optimize(layer.module(("multiply", "conv", A)), PASSES))
    assert call.operands[1].attr("literal") is hlo.ELIDED
