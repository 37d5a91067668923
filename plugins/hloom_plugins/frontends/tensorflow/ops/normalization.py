"""Biases and normalizations, which have a value for each feature."""

from __future__ import annotations

from hloom import hlo
from hloom.hlo import Instruction, Term, WindowDim
from hloom_plugins.frontends.tensorflow.context import Context
from hloom_plugins.frontends.tensorflow.ops.arrays import (
    along,
    converted,
    reduced,
    widened,
    windowed,
    without,
)
from hloom_plugins.frontends.tensorflow.ops.windows import feature_axis
from hloom_plugins.frontends.tensorflow.table import BUILT_IN

_RESERVES = [f"reserve_space_{number}" for number in range(1, 6)]


@BUILT_IN.lowers("BiasAdd BiasAddV1")
def bias_add(op: Context, x: Instruction, bias: Instruction) -> Instruction:
    return hlo.add(x, along(bias, x.shape.dims, feature_axis(op, x.shape.rank)).inst)


@BUILT_IN.lowers("BiasAddGrad")
def bias_gradient(op: Context, gradient: Instruction) -> Instruction:
    rank = gradient.shape.rank
    return reduced(gradient, without(range(rank), [feature_axis(op, rank)])).inst


def _batch_norm(
    op: Context, opcode: str, x: Instruction, *others: Instruction
) -> list[Instruction]:
    """One of HLO's ops, in the type of the statistics, which may be wider than that of `x`."""
    result = hlo.make(
        opcode,
        *(converted(each, others[0].dtype) for each in (x, *others)),
        epsilon=op.attr("epsilon", 1e-4),
        feature_index=feature_axis(op, x.shape.rank),
    )
    count = len(result.shape.elements)
    first, *rest = [hlo.get_tuple_element(result, i) for i in range(count)] or [result]
    return [converted(first, x.dtype), *rest]


@BUILT_IN.lowers(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    outputs=("y", "batch_mean", "batch_variance", *_RESERVES[:3]),
)
def fused_batch_norm(
    op: Context, x: Instruction, scale: Instruction, offset: Instruction, *running: Instruction
) -> list[Instruction]:
    unused = hlo.constant(0, scale.dtype)
    if not op.attr("is_training", True):
        (y,) = _batch_norm(op, "batch-norm-inference", x, scale, offset, *running)
        return [y, *running, *running, unused]
    y, mean, variance = _batch_norm(op, "batch-norm-training", x, scale, offset)
    count = x.shape.size // scale.shape.size
    estimates = [Term(mean), Term(variance) * (count / max(count - 1, 1))]
    if (rate := op.attr("exponential_avg_factor", 1)) != 1:
        pairs = zip(running, estimates, strict=True)
        estimates = [(1 - rate) * Term(old) + rate * new for old, new in pairs]
    return [y, *(each.inst for each in estimates), mean, variance, unused]


@BUILT_IN.lowers(
    "FusedBatchNormGradV3",
    outputs=("x_backprop", "scale_backprop", "offset_backprop", *_RESERVES[3:]),
)
@BUILT_IN.lowers(
    "FusedBatchNormGrad FusedBatchNormGradV2",
    outputs=("x_backprop", "scale_backprop", "offset_backprop", *_RESERVES[2:4]),
)
def fused_batch_norm_gradient(
    op: Context, gradient: Instruction, x: Instruction, scale: Instruction, *saved: Instruction
) -> list[Instruction]:
    mean, variance = saved[:2]
    of_x, *of_features = _batch_norm(op, "batch-norm-grad", x, scale, mean, variance, gradient)
    if not op.attr("is_training", True):  # Then the statistics do not depend on `x`.
        zeros = hlo.zeros_like(mean)
        (of_x,) = _batch_norm(op, "batch-norm-inference", gradient, scale, zeros, zeros, variance)
    return [of_x, *of_features, *[hlo.constant([], scale.dtype)] * 2]


@BUILT_IN.lowers("BatchNormWithGlobalNormalization")
def global_batch_norm(op: Context, x: Instruction, *statistics: Instruction) -> Instruction:
    mean, variance, offset, scale = statistics
    scale = scale if op.attr("scale_after_normalization") else hlo.full_like(scale, 1)
    operands = x, scale, offset, mean, variance
    epsilon = op.attr("variance_epsilon")
    return hlo.make("batch-norm-inference", *operands, epsilon=epsilon, feature_index=3)


@BUILT_IN.lowers("LRN")
def local_response_norm(op: Context, x: Instruction) -> Instruction:
    radius, wide = op.attr("depth_radius", 5), Term(widened(x))
    window = [WindowDim()] * 3 + [WindowDim(2 * radius + 1, 1, radius, radius)]
    energy: Term = op.attr("bias", 1) + op.attr("alpha", 1) * windowed((wide * wide).inst, window)
    return (wide * energy.apply("power", -op.attr("beta", 0.5))).to(x.dtype).inst
