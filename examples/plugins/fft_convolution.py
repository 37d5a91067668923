"""One more convolution algorithm for the picker to time: by FFT, which suits large filters.

A NaN or an infinity in the input spreads over the whole image, so hloom has no such algorithm.
"""

from typing import Any

import hloom
from hloom import hlo
from hloom_plugins.convolution import Algorithm, ConvCall


@hloom.hookimpl
def hloom_conv_algorithms(call: ConvCall, flags: hloom.Flags) -> list[Algorithm]:
    is_plain = call.kind.is_forward and call.groups == 1 and call.result.dtype is hlo.DType.F32
    return (
        [Algorithm.from_numpy("fft", call, by_fft)] if flags.backend == "cpu" and is_plain else []
    )


def by_fft(x: Any, kernel: Any) -> Any:
    """Slide an HWIO kernel over an NHWC input, with any number of spatial dimensions."""
    import numpy as np  # Not at the top, which runs whenever hloom starts.

    sizes = x.shape[1:-1]
    axes = range(1, len(sizes) + 1)
    image = np.fft.rfftn(x, sizes, axes)
    taps = np.fft.rfftn(kernel[None], sizes, axes)
    whole = np.fft.irfftn((image[..., None, :] @ taps.conj())[..., 0, :], sizes, axes)
    valid = [slice(size - width + 1) for size, width in zip(sizes, kernel.shape, strict=False)]
    return whole[:, *valid]
