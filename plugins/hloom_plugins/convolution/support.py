"""What a back end tells the convolution passes about itself."""

from __future__ import annotations

import abc

from hloom import hlo
from hloom_plugins.convolution.algorithms import Tuning
from hloom_plugins.convolution.calls import ConvCall
from hloom_plugins.convolution.formats import Formats


class ConvSupport(abc.ABC):
    """A back end's answer to `hloom_conv_support`."""

    library: str
    """Names the call targets: "cudnn" gives `__cudnn$convForward` and the others."""
    takes_any_filter_layout = False
    """Whether a filter operand may stay in the layout that it has, at no cost."""

    @abc.abstractmethod
    def accepts(self, call: ConvCall) -> bool:
        """Whether a pass may make this call. Leave aside what `legal_window` will put right."""

    def legal_window(self, call: ConvCall) -> tuple[hlo.WindowDim, ...]:
        """The window to run a call with. `pad-insertion` makes up the difference.

        Padding may move towards zero and either dilation may become 1; sizes follow by themselves.
        A dimension that keeps its base dilation has to keep its padding.
        """
        return call.window

    @abc.abstractmethod
    def formats(self, call: ConvCall) -> Formats:
        """The formats in which a call runs fastest."""

    @abc.abstractmethod
    def tuning(self) -> Tuning:
        """The settings for the algorithm picker."""
