"""What the convolution passes and the back ends share: the calls, and the hooks between them."""

import hloom
from hloom_plugins.convolution import hooks
from hloom_plugins.convolution.algorithms import Algorithm, Buffers, Tuning
from hloom_plugins.convolution.calls import REPLACING, ConvCall, Kind, Role, add_custom_calls
from hloom_plugins.convolution.config import Activation, Addend, ConvConfig
from hloom_plugins.convolution.formats import Format, Formats
from hloom_plugins.convolution.support import ConvSupport

__all__ = [
    "REPLACING",
    "Activation",
    "Addend",
    "Algorithm",
    "Buffers",
    "ConvCall",
    "ConvConfig",
    "ConvSupport",
    "Format",
    "Formats",
    "Kind",
    "Role",
    "Tuning",
    "add_custom_calls",
]


@hloom.hookimpl
def hloom_add_hookspecs(hookspecs: hloom.Hookspecs) -> None:
    hookspecs.add(hooks)
