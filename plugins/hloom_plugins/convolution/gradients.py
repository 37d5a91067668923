"""How the gradients of a convolution are themselves convolutions.

Differentiating twice by the same operand leads back to the start, so each function here serves
both to recognize a gradient and to spell one out.
"""

from __future__ import annotations

from hloom import hlo


def input_gradient_labels(labels: hlo.ConvDims, *, depthwise: bool) -> hlo.ConvDims:
    """Input and output trade places. So do the filter's features, unless there is one a group."""
    inputs, outputs, spatial = labels[3:6]
    kernel = (inputs, outputs, spatial) if depthwise else (outputs, inputs, spatial)
    return hlo.ConvDims(*labels[6:], *kernel, *labels[:3])


def input_gradient_window(dim: hlo.WindowDim) -> hlo.WindowDim:
    """For the filter reversed. The high padding is left for `fitted`."""
    low = dim.extent - 1 - dim.low
    return dim._replace(stride=dim.base_dilation, base_dilation=dim.stride, low=low)


def input_gradient_filter(
    kernel: hlo.Instruction, labels: hlo.ConvDims, groups: int
) -> hlo.Instruction:
    """Move the groups from a filter's output feature to its input feature."""
    if groups == 1:
        return kernel
    return move_groups(kernel, groups, labels.kernel_output, labels.kernel_input)


def filter_gradient_labels(labels: hlo.ConvDims) -> hlo.ConvDims:
    """The sum runs over the batch, and filter and output trade places."""
    batch, feature, spatial = labels[:3]
    return hlo.ConvDims(feature, batch, spatial, *labels[6:], *labels[3:6])


def filter_gradient_window(dim: hlo.WindowDim, output_size: int) -> hlo.WindowDim:
    """The high padding is left for `fitted`."""
    return dim._replace(size=output_size, stride=dim.dilation, dilation=dim.stride, reversed=False)


def fitted(dim: hlo.WindowDim, input_size: int, output_size: int) -> hlo.WindowDim:
    """Of the high paddings that give this output size, take the one nearest the low padding."""
    reach = dim.extent + dim.stride * (output_size - 1)
    least = reach - hlo.dilated(input_size, dim.base_dilation) - dim.low
    return dim._replace(high=min(max(dim.low, least), least + dim.stride - 1))


def move_groups(x: hlo.Instruction, groups: int, source: int, target: int) -> hlo.Instruction:
    """Split `groups` off the front of one dimension, and merge them into the front of another."""
    dims = list(x.shape.dims)
    dims[source] //= groups
    split = hlo.reshape(x, [*dims[:source], groups, *dims[source:]])
    order = [d for d in range(split.shape.rank) if d != source]
    order.insert(target, source)
    dims[target] *= groups
    return hlo.reshape(hlo.transpose(split, order), dims)
