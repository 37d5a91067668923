"""`hloom report`: a compilation, as one web page."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

import hloom

if TYPE_CHECKING:
    from hloom_plugins.passes.algorithm_picker.choices import Choice

conv_choices: ContextVar[list[Choice]] = ContextVar("conv_choices")


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.tools.report.command import report

    commands.add(report)


@hloom.hookimpl(optionalhook=True)
def hloom_conv_picked(choice: Choice) -> None:
    conv_choices.get([]).append(choice)
