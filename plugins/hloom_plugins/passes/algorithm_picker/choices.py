"""What the picker chose and why, and the hook through which it tells other plugins."""

from __future__ import annotations

from typing import NamedTuple

import hloom
from hloom_plugins.convolution import Algorithm, ConvCall


class Choice(NamedTuple):
    """The algorithm for the calls that have one signature."""

    names: list[str]
    call: ConvCall
    offered: list[Algorithm]
    algorithm: Algorithm
    reason: str
    seconds: dict[str, float]
    """The time of each algorithm that was timed."""
    faults: dict[str, str]
    """Why each algorithm that was ruled out was."""

    @property
    def usable(self) -> list[Algorithm]:
        return [each for each in self.offered if each.name not in self.faults]


class Hookspecs:
    @staticmethod
    @hloom.hookspec
    def hloom_conv_picked(choice: Choice) -> None:
        """Hear which algorithms `algorithm-picker` was offered for some calls, and its choice."""
