"""The backend config of a convolution call, and its JSON form."""

from __future__ import annotations

import enum
import functools
import json
import math
from typing import Any, NamedTuple

import hloom


class Activation(enum.StrEnum):
    NONE = "kNone"
    RELU = "kRelu"


class Addend(enum.StrEnum):
    BIAS = "bias"
    SIDE_INPUT = "side_input"


class ConvConfig(NamedTuple):
    """All but the algorithm concern fused calls only."""

    conv_result_scale: float = 1.0
    side_input_scale: float = 0.0
    activation_mode: Activation = Activation.NONE
    addends: tuple[Addend, ...] = ()
    """What is added to the scaled convolution, in order, since the order decides the rounding.

    A bias that is not listed holds zeros, and need not be read.
    """
    algorithm: str | None = None

    def __str__(self) -> str:
        fields = self._asdict()
        if self.algorithm is None:
            del fields["algorithm"]
        return json.dumps(fields, separators=(",", ":"))


@functools.lru_cache(maxsize=256)
def parse_config(text: str, given: tuple[Addend, ...]) -> ConvConfig:
    """Read a config, hloom's or XLA's, of a call that has operands for the `given` addends."""
    try:
        fields = json.loads(text or "{}", parse_int=float)
        fields = fields.get("cudnn_conv_backend_config", fields)
        algorithm = fields.get("algorithm")
        config = ConvConfig(
            _scale(fields.get("conv_result_scale", 1.0)),
            _scale(fields.get("side_input_scale", float(Addend.SIDE_INPUT in given))),
            Activation(fields.get("activation_mode", Activation.NONE)),
            tuple(map(Addend, fields.get("addends", given))),
            algorithm if isinstance(algorithm, str) else None,  # XLA's own choice is an object.
        )
    except (AttributeError, TypeError):
        raise hloom.InvalidHloError("the backend config is no JSON object of settings") from None
    except (ValueError, RecursionError) as error:
        raise hloom.InvalidHloError(f"bad backend config: {error}") from None
    if missing := set(config.addends).difference(given):
        raise hloom.InvalidHloError(f"the backend config adds a {min(missing)}, but there is none")
    return config


def _scale(value: Any) -> float:
    if not isinstance(value, float) or not math.isfinite(value):
        raise ValueError("a scale must be a finite number")
    return value
