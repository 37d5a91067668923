"""The memory formats of a convolution's input, filter and output, and the layouts they stand for.

The three roles are those of the forward convolution, whichever gradient a call computes.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

import hloom
from hloom import hlo
from hloom_plugins.convolution.calls import Role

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
        return Layouts(*(self[role].layout(*role.dimensions(dims)) for role in Role))

    @staticmethod
    def of(layouts: Layouts, dims: hlo.ConvDims) -> Formats:
        """The inverse of `layouts`. With no spatial dimension NCHW and NHWC are one, named NCHW."""
        found = []
        for role in Role:
            known = {format.layout(*role.dimensions(dims)): format for format in reversed(Format)}
            if layouts[role] not in known:
                options = ", ".join(f"{f.value} is {list(x)}" for x, f in reversed(known.items()))
                raise hloom.InvalidHloError(
                    f"the convolution's {role.name.lower()} has the layout {list(layouts[role])}, "
                    f"but {options}"
                )
            found.append(known[layouts[role]])
        return Formats(*found)


ALL_NCHW = Formats(Format.NCHW, Format.NCHW, Format.NCHW)
ALL_NHWC = Formats(Format.NHWC, Format.NHWC, Format.NHWC)
