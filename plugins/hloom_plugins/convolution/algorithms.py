"""The candidates that the algorithm picker chooses from, and the settings that it tunes by."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import hloom

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hloom_plugins.convolution.calls import ConvCall
    from hloom_plugins.convolution.plain import Correlate


class Buffers(NamedTuple):
    """The arrays of one trial: indexed logically, and lying in memory as their layouts say."""

    operands: tuple[NDArray[Any], ...]
    result: NDArray[Any]
    scratch: NDArray[Any]


class Algorithm(NamedTuple):
    """One way to run a call."""

    name: str
    cost: float
    """An estimate in the device's cycles. It decides when nothing is timed."""
    scratch_bytes: int = 0
    prepare: Callable[[Buffers], Callable[[], object]] | None = None
    """Does the one-time work, and returns what to time: a function that fills in the result.

    That function may return its time in seconds, as a float, if the device measures it better.
    Either may raise to drop the candidate. None where there is no device to run on.
    """

    @staticmethod
    def from_numpy(
        name: str, call: ConvCall, correlate: Correlate, *, cost: float = math.inf
    ) -> Algorithm:
        """An algorithm for an ungrouped forward call on `cpu`, from its plainest case.

        `correlate(x, kernel)` gets NHWC and HWIO arrays, and returns NHWC for a window that has
        stride 1 and no padding. All else, the bias and the activation too, is done around it.
        With no `cost`, the algorithm is picked only by timing or by name.
        """
        from hloom_plugins.convolution.plain import runner

        if not call.kind.is_forward or call.groups > 1:
            raise hloom.PluginError(f"algorithm '{name}': the call must be forward and ungrouped")
        return Algorithm(name, cost, prepare=runner(call, correlate))


class Tuning(NamedTuple):
    """Whether a back end's candidates are timed, and where the outcome is kept."""

    device: str
    """Tells apart the devices on which timings may differ."""
    is_on: bool = False
    load_from: str = ""
    dump_to: str = ""

    @staticmethod
    def add_flags(flags: hloom.Flags, prefix: str, *, level: int) -> None:
        """Define a back end's tuning flags, under XLA's names for the `prefix` "xla_gpu"."""
        flags.add(
            f"{prefix}_autotune_level",
            default=level,
            choices=range(6),
            help="0 picks convolution algorithms by estimate. Other levels time and check them.",
        )
        flags.add(
            f"{prefix}_load_autotune_results_from",
            default="",
            help="A file of tuning results to use instead of timing or estimating.",
            cacheable=False,
        )
        flags.add(
            f"{prefix}_dump_autotune_results_to",
            default="",
            help="A file to add the tuning results to.",
            cacheable=False,
        )

    @staticmethod
    def from_flags(flags: hloom.Flags, prefix: str, device: str) -> Tuning:
        return Tuning(
            device,
            flags[f"{prefix}_autotune_level"].value > 0,
            flags[f"{prefix}_load_autotune_results_from"].value,
            flags[f"{prefix}_dump_autotune_results_to"].value,
        )
