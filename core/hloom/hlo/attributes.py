"""The structured values that instructions hold as attributes. All are immutable and hashable."""

from __future__ import annotations

from typing import NamedTuple


class Span(NamedTuple):
    """One dimension of a `slice`."""

    start: int
    limit: int
    stride: int = 1


class Padding(NamedTuple):
    """One dimension of a `pad`."""

    low: int = 0
    high: int = 0
    interior: int = 0


class WindowDim(NamedTuple):
    """One dimension of the `window` of a convolution, reduce-window or select-and-scatter."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    """Spreads the input: `lhs_dilate` in HLO text."""
    dilation: int = 1
    """Spreads the window: `rhs_dilate` in HLO text."""
    reversed: bool = False

    @property
    def extent(self) -> int:
        """How many input positions the dilated window spans."""
        return dilated(self.size, self.dilation)

    def output_size(self, input_size: int) -> int:
        padded = self.low + dilated(input_size, self.base_dilation) + self.high
        return max((padded - self.extent) // self.stride + 1, 0)


class ConvDims(NamedTuple):
    """A convolution's `dim_labels`: the role of each dimension of its operands and result."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input: int
    kernel_output: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]


class Verbatim(str):
    """The text of an attribute that hloom does not interpret, printed back as it was read."""

    __slots__ = ()


def dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0
