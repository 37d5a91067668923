"""The memory formats of a convolution's input, filter and output, and the layouts they stand for.

The three roles are those of the forward convolution, whichever gradient a call computes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

import hloom
from hloom import hlo

Layout = tuple[int, ...]


class Format(enum.Enum):
    """From slowest to fastest. In a filter, N is the output feature and C the input feature."""

    NCHW = "NCHW"
    NHWC = "NHWC"
    HWCN = "HWCN"
    """HWIO, for filters that a kernel reads in vectors of output features."""

    def layout(self, batch: int, feature: int, spatial: tuple[int, ...]) -> Layout:
        """The layout of an array whose dimensions have these roles."""
        roles = {"N": (batch,), "C": (feature,), "H": spatial, "W": ()}
        return tuple(d for letter in self.value for d in roles[letter])[::-1]


class Layouts(NamedTuple):
    input: Layout
    filter: Layout
    output: Layout


class Formats(NamedTuple):
    input: Format
    filter: Format
    output: Format

    def layouts(self, dims: hlo.ConvDims) -> Layouts:
        return Layouts(*(f.layout(*role) for f, role in zip(self, _roles(dims), strict=True)))

    @staticmethod
    def of(layouts: Layouts, dims: hlo.ConvDims) -> Formats:
        """The inverse of `layouts`. With no spatial dimension NCHW and NHWC are one, named NCHW."""
        found = []
        for name, layout, role in zip(Layouts._fields, layouts, _roles(dims), strict=True):
            format = next((f for f in Format if f.layout(*role) == layout), None)
            if format is None:
                known = ", ".join(f"{f.value} is {list(f.layout(*role))}" for f in Format)
                raise hloom.InvalidHloError(
                    f"the convolution's {name} has the layout {list(layout)}, but {known}"
                )
            found.append(format)
        return Formats(*found)


ALL_NCHW = Formats(Format.NCHW, Format.NCHW, Format.NCHW)
ALL_NHWC = Formats(Format.NHWC, Format.NHWC, Format.NHWC)


def _roles(dims: hlo.ConvDims) -> tuple[tuple[int, int, tuple[int, ...]], ...]:
    return (
        (dims.input_batch, dims.input_feature, dims.input_spatial),
        (dims.kernel_output, dims.kernel_input, dims.kernel_spatial),
        (dims.output_batch, dims.output_feature, dims.output_spatial),
    )
