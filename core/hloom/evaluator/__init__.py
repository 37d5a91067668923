"""HLO on NumPy: the plain reference that checks back ends and passes, and folds constants.

Names load on first use, so that importing this package does not import NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hloom.evaluator.custom_calls import CustomCalls

if TYPE_CHECKING:
    from hloom.evaluator.api import can_evaluate, evaluate, require_support
    from hloom.evaluator.arguments import random_arguments
    from hloom.evaluator.comparison import mismatch

__all__ = [
    "CustomCalls",
    "can_evaluate",
    "evaluate",
    "mismatch",
    "random_arguments",
    "require_support",
]

_HOMES = {
    "can_evaluate": "api",
    "evaluate": "api",
    "mismatch": "comparison",
    "random_arguments": "arguments",
    "require_support": "api",
}

if not TYPE_CHECKING:  # Type checkers would accept any name if they saw this.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
