"""Activations, softmax and losses, and their gradients."""

from __future__ import annotations

from hloom.hlo import Instruction, Term
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import along, counting, reduced, terms, widened
from hloom_plugins.frontends.tensorflow.ops.elementwise import Formula, add_formulas, conjugate
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


def _softplus(x: Term) -> Term:
    return x.apply("maximum", 0) + (-abs(x)).apply("exponential").apply("log-plus-one")


def _softsign_gradient(gradient: Term, x: Term) -> Term:
    divisor = 1 + abs(x)
    return gradient / (divisor * divisor)


def _conjugating(formula: Formula) -> Formula:
    """Some of TensorFlow's gradient ops conjugate `y`. The others leave that to the graph."""
    return lambda y, gradient: formula(conjugate(y), gradient)


add_formulas(
    {
        "Elu": lambda x: (x < 0).select(x.apply("exponential-minus-one"), x),
        "Relu": lambda x: x.apply("maximum", 0),
        "Relu6": lambda x: x.apply("maximum", 0).apply("minimum", 6),
        "Selu": lambda x: (x < 0).select(
            _SELU_FLOOR * x.apply("exponential-minus-one"), _SELU_SCALE * x
        ),
        "Softplus": _softplus,
        "Softsign": lambda x: x / (1 + abs(x)),
        # Of the gradient g, and of the op's input x or its result y.
        "EluGrad": lambda g, y: (y < 0).select(g * (y + 1), g),
        "InvGrad ReciprocalGrad": _conjugating(lambda y, g: -g * y * y),
        "Relu6Grad": lambda g, x: ((x > 0) & (x < 6)).select(g, 0),
        "ReluGrad": lambda g, x: (x > 0).select(g, 0),
        "RsqrtGrad": _conjugating(lambda y, g: -0.5 * g * y * y * y),
        "SeluGrad": lambda g, y: g * (y < 0).select(y + _SELU_FLOOR, _SELU_SCALE),
        "SigmoidGrad": lambda y, g: g * y * (1 - y),
        "SoftplusGrad": lambda g, x: g * x.apply("logistic"),
        "SoftsignGrad": _softsign_gradient,
        "SqrtGrad": _conjugating(lambda y, g: 0.5 * g / y),
        "TanhGrad": lambda y, g: g * (1 - y * y),
    }
)


@BUILT_IN.lowers("LeakyRelu LeakyReluGrad")
def leaky_relu(op: Context, *inputs: Instruction) -> Instruction:
    """The gradient scales its first input by the sign of its second."""
    value, x = Term(inputs[0]), Term(inputs[-1])
    return (x > 0).select(value, value * op.attr("alpha", 0.2)).inst


def _over_rows(x: Term, opcode: str) -> Term:
    last = len(x.dims) - 1
    return along(reduced(x, [last], opcode), x.dims, *range(last))


def _shifted(logits: Instruction) -> Term:
    x = Term(widened(logits))
    return x - _over_rows(x, "maximum")


def _log_softmax(logits: Instruction) -> Term:
    x = _shifted(logits)
    return x - _over_rows(x.apply("exponential"), "add").apply("log")


@BUILT_IN.lowers("Softmax")
def softmax(op: Context, logits: Instruction) -> Instruction:
    powers = _shifted(logits).apply("exponential")
    return (powers / _over_rows(powers, "add")).to(logits.dtype).inst


@BUILT_IN.lowers("LogSoftmax")
def log_softmax(op: Context, logits: Instruction) -> Instruction:
    return _log_softmax(logits).to(logits.dtype).inst


@BUILT_IN.lowers(
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
    outputs=("loss", "backprop"),
)
def cross_entropy(op: Context, logits: Instruction, labels: Instruction) -> list[Instruction]:
    if labels.dtype.is_integer:
        dims, logs = logits.shape.dims, _log_softmax(logits)
        is_label = counting(dims, 1, labels.dtype).equals(along(labels, dims, 0))
        weights, weighted = is_label.to(logs.dtype), is_label.select(logs, 0)
    else:
        scores, weights = terms(logits, widened(labels))
        logs = _log_softmax(scores.inst)
        weighted = weights * logs
    results = -reduced(weighted, [1]), logs.apply("exponential") - weights
    return [x.to(logits.dtype).inst for x in results]


@BUILT_IN.lowers("L2Loss")
def l2_loss(op: Context, x: Instruction) -> Instruction:
    return (reduced(Term(x) * Term(x), range(x.shape.rank)) * 0.5).inst
