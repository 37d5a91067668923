"""The hooks through which back ends and other plugins steer the convolution passes."""

from __future__ import annotations

from collections.abc import Iterable

import hloom
from hloom_plugins.convolution.algorithms import Algorithm
from hloom_plugins.convolution.calls import ConvCall
from hloom_plugins.convolution.support import ConvSupport


@hloom.hookspec(firstresult=True)
def hloom_conv_support(flags: hloom.Flags) -> ConvSupport | None:
    """Describe a back end's convolutions, if `flags.backend` names it.

    Where no plugin answers, the convolution passes change nothing.
    """


@hloom.hookspec
def hloom_conv_algorithms(
    call: ConvCall, flags: hloom.Flags, hooks: hloom.Hooks
) -> Iterable[Algorithm] | None:
    """Offer ways to run a call. `call.library` says whose it is, and its layouts are final.

    The answer serves every call with the same `signature`.
    """
