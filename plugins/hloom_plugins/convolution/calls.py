"""Convolution custom calls: reading them, building them, and what they compute."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import hloom
from hloom import hlo
from hloom_plugins.convolution import gradients
from hloom_plugins.convolution.config import Activation, Addend, ConvConfig, parse_config

REPLACING = "Replacing convolution {} with {}"
"""What each pass logs at level 1."""


class Role(enum.IntEnum):
    """The part that an array plays in the forward convolution, or that it is the gradient of."""

    INPUT = 0
    FILTER = 1
    OUTPUT = 2

    def dimensions(self, labels: hlo.ConvDims) -> tuple[int, int, tuple[int, ...]]:
        """Batch, feature and spatial; for a filter, output feature, input feature and spatial."""
        if self is Role.FILTER:
            return labels.kernel_output, labels.kernel_input, labels.kernel_spatial
        return labels[:3] if self is Role.INPUT else labels[6:]


class Kind(enum.Enum):
    FORWARD = "convForward"
    BACKWARD_INPUT = "convBackwardInput"
    BACKWARD_FILTER = "convBackwardFilter"
    FUSED_FORWARD = "convBiasActivationForward"

    @property
    def is_forward(self) -> bool:
        return self in (Kind.FORWARD, Kind.FUSED_FORWARD)

    @property
    def roles(self) -> tuple[Role, Role, Role]:
        """Those of operand 0, operand 1 and the result. A side input is like the output."""
        if self is Kind.BACKWARD_INPUT:
            return Role.OUTPUT, Role.FILTER, Role.INPUT
        if self is Kind.BACKWARD_FILTER:
            return Role.INPUT, Role.OUTPUT, Role.FILTER
        return Role.INPUT, Role.FILTER, Role.OUTPUT

    def target(self, library: str) -> str:
        return f"__{library}${self.value}"


_TARGET = re.compile(rf"__(\w+)\$({'|'.join(kind.value for kind in Kind)})")


class ConvCall(NamedTuple):
    """A call that returns (result, scratch). It need not exist yet: see `build`.

    The window, labels and groups are those of the forward convolution, whatever the kind.
    """

    library: str
    kind: Kind
    operands: tuple[hlo.Instruction, ...]
    """Two as `kind.roles` says. A fused call goes on with a bias, and perhaps a side input."""
    result: hlo.Shape
    window: tuple[hlo.WindowDim, ...]
    labels: hlo.ConvDims
    groups: int = 1
    precision: tuple[str, ...] = ()
    config: ConvConfig = ConvConfig()
    scratch_bytes: int = 0

    @staticmethod
    def of(inst: hlo.Instruction) -> ConvCall | None:
        """Read any back end's convolution call. Return None for other instructions."""
        if inst.opcode != "custom-call":
            return None
        if not (target := _TARGET.fullmatch(inst.attr("custom_call_target"))):
            return None
        try:
            return _read(inst, target[1], Kind(target[2]))
        except hloom.InvalidHloError as error:
            raise hloom.InvalidHloError(f"{inst.name} is no valid {target[0]}: {error}") from None

    def shape(self, role: Role) -> hlo.Shape:
        position = self.kind.roles.index(role)
        return self.result if position == 2 else self.operands[position].shape

    def features(self, role: Role) -> int:
        """For the filter, the input features of one group."""
        return self.shape(role).dims[role.dimensions(self.labels)[1]]

    def spatial_sizes(self, role: Role) -> list[int]:
        dims = self.shape(role).dims
        return [dims[d] for d in role.dimensions(self.labels)[2]]

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.features(Role.FILTER) == 1

    @property
    def has_constant_filter(self) -> bool:
        x = self.operands[1]
        while x.opcode == "bitcast":
            x = x.operands[0]
        return self.kind is not Kind.BACKWARD_FILTER and x.opcode == "constant"

    @property
    def signature(self) -> str:
        """All that the choice of an algorithm may depend on, without any names."""
        shapes = ", ".join(str(x.shape) for x in self.operands)
        return (
            f"{self.result} {self.kind.target(self.library)}({shapes}) "
            f"window={[tuple(map(int, dim)) for dim in self.window]} labels={list(self.labels)} "
            f"groups={self.groups} precision={','.join(self.precision)} "
            f"constant_filter={self.has_constant_filter} {self.config._replace(algorithm=None)}"
        )

    def build(self, metadata: hlo.Metadata | None = None) -> hlo.Instruction:
        """The detached `custom-call`."""
        scratch = hlo.Shape.array(hlo.DType.U8, [self.scratch_bytes])
        attrs = {
            "window": self.window,
            "dim_labels": self.labels,
            "feature_group_count": self.groups if self.groups > 1 else None,
            "operand_precision": self.precision or None,
            "custom_call_target": self.kind.target(self.library),
            "backend_config": str(self.config) if self.config != ConvConfig() else None,
        }
        return hlo.Instruction(
            "custom-call",
            hlo.Shape.tuple_of([self.result, scratch]),
            self.operands,
            {name: value for name, value in attrs.items() if value is not None},
            name=f"{self.library}-conv",
            metadata=metadata,
        )

    def expand(self, operands: Sequence[hlo.Instruction]) -> hlo.Instruction:
        """The result, layout included, as detached plain HLO around one `convolution`."""
        value = self.convolution(*operands[:2])
        if self.kind is Kind.BACKWARD_FILTER:
            pairs = zip(self.labels.kernel_spatial, self.window, strict=True)
            if flipped := [d for d, dim in pairs if dim.reversed]:
                value = hlo.make("reverse", value, shape=self.result, dimensions=flipped)

        return self.epilogue(value, operands)

    def epilogue(
        self, value: hlo.Instruction, operands: Sequence[hlo.Instruction]
    ) -> hlo.Instruction:
        """What a fused call makes of the convolution's `value`: scaled, added to and activated."""
        value = _scaled(value, self.config.conv_result_scale)
        for addend in self.config.addends:
            if addend is Addend.BIAS:
                along = [self.labels.output_feature]
                term = hlo.make("broadcast", operands[2], shape=self.result, dimensions=along)
            else:
                term = _scaled(operands[3], self.config.side_input_scale)
            value = hlo.make("add", value, term, shape=self.result)
        if self.config.activation_mode is Activation.RELU:
            value = hlo.make("maximum", value, hlo.zeros_like(value), shape=self.result)
        return value

    def convolution(self, lhs: hlo.Instruction, rhs: hlo.Instruction) -> hlo.Instruction:
        """The one `convolution` in `expand`, given the first two operands."""
        window, labels, group_count = self.window, self.labels, "feature_group_count"
        if self.kind is Kind.BACKWARD_INPUT:
            window = tuple(
                gradients.input_gradient_window(dim)._replace(reversed=not dim.reversed)
                for dim in window
            )
            depthwise = self.is_depthwise and self.features(Role.OUTPUT) == self.groups
            rhs = rhs if depthwise else gradients.input_gradient_filter(rhs, labels, self.groups)
            labels = gradients.input_gradient_labels(labels, depthwise=depthwise)
        elif self.kind is Kind.BACKWARD_FILTER:
            sizes = self.spatial_sizes(Role.OUTPUT)
            window = tuple(map(gradients.filter_gradient_window, window, sizes))
            labels, group_count = gradients.filter_gradient_labels(labels), "batch_group_count"
        if not self.kind.is_forward:
            first, _, last = map(self.spatial_sizes, self.kind.roles)
            window = tuple(map(gradients.fitted, window, first, last))
        attrs: dict[str, Any] = {
            group_count: self.groups if self.groups > 1 else None,
            "operand_precision": self.precision or None,
        }
        return hlo.convolution(lhs, rhs, window, labels, shape=self.result, **attrs)

    def parameters(self) -> list[hlo.Instruction]:
        """Stand-ins for the operands, to expand or build the call in a computation of its own."""
        return [hlo.parameter(number, x.shape) for number, x in enumerate(self.operands)]

    def evaluate(self, *arrays: Any) -> Any:
        """The result for these operand values, from the evaluator."""
        parameters = self.parameters()
        return hloom.evaluate(hlo.Computation("conv", self.expand(parameters), parameters), *arrays)


def add_custom_calls(calls: hloom.CustomCalls, library: str) -> None:
    """Let the evaluator run a back end's convolution calls."""
    for kind in Kind:
        calls.add(kind.target(library), _evaluate, reference_only=True)


def _evaluate(inst: hlo.Instruction, *arrays: Any) -> Any:
    import numpy as np

    call = ConvCall.of(inst)
    assert call is not None
    return call.evaluate(*arrays), np.zeros(call.scratch_bytes, np.uint8)


def _scaled(x: hlo.Instruction, scale: float) -> hlo.Instruction:
    return x if scale == 1 else hlo.multiply(x, hlo.full_like(x, scale))


def _read(inst: hlo.Instruction, library: str, kind: Kind) -> ConvCall:
    counts = (3, 4) if kind is Kind.FUSED_FORWARD else (2,)
    if len(inst.operands) not in counts:
        raise hloom.InvalidHloError(f"it takes {' or '.join(map(str, counts))} operands")
    parts = inst.shape.elements
    if len(parts) != 2 or parts[1].dtype is not hlo.DType.U8 or parts[1].rank != 1:
        raise hloom.InvalidHloError(f"it returns (result, u8[n]), not {inst.shape}")
    if inst.attr("dim_labels") is None or inst.attr("batch_group_count") != 1:
        raise hloom.InvalidHloError("it needs dim_labels, and takes no batch_group_count")
    call = ConvCall(
        library,
        kind,
        inst.operands,
        parts[0],
        inst.attr("window"),
        inst.attr("dim_labels"),
        inst.attr("feature_group_count"),
        inst.attr("operand_precision"),
        parse_config(inst.attr("backend_config") or "", tuple(Addend)[: len(inst.operands) - 2]),
        parts[1].size,
    )
    _check_shapes(tuple(map(call.shape, Role)), call.window, call.labels, call.groups)
    bias = hlo.Shape.array(call.result.dtype, [call.features(Role.OUTPUT)])
    for x, wanted in zip(inst.operands[2:], (bias, call.result), strict=False):
        if not x.shape.is_compatible(wanted):
            raise hloom.InvalidHloError(f"{x.name} must be {wanted.text(layouts=False)}")
    return call


@functools.lru_cache(maxsize=1024)  # Each pass reads each call anew.
def _check_shapes(
    shapes: tuple[hlo.Shape, ...],
    window: tuple[hlo.WindowDim, ...],
    labels: hlo.ConvDims,
    groups: int,
) -> None:
    x, kernel = (hlo.parameter(0, shape) for shape in shapes[:2])
    hlo.convolution(x, kernel, window, labels, shape=shapes[2], feature_group_count=groups)
