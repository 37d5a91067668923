"""The options of the commands that examine a module."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path

import click

import hloom


def finite(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is no finite number")
    return number


def check_output(path: Path, *inputs: Path) -> None:
    """Refuse before the work, rather than after it, a file that must not or cannot be written."""
    if not os.path.isdir(path.parent):
        raise hloom.HloomError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise hloom.HloomError(f"{path} is an input, and would be overwritten; choose another -o")


def require_one_rank() -> None:
    """Ranks would run a program unequally often, and so wait for one another forever."""
    from hloom import runtime

    if runtime.job().size > 1:
        name = click.get_current_context().info_name
        raise hloom.HloomError(f"hloom {name} works on one rank; start it without mpiexec")


def tolerance_and_timeout(command: Callable[..., None]) -> Callable[..., None]:
    tolerance = click.option(
        "--tolerance",
        type=click.FloatRange(0),
        callback=finite,
        help="The relative error to allow, instead of each type's usual one.",
    )
    timeout = click.option(
        "--timeout",
        type=click.FloatRange(0.01, 1e6),
        default=120.0,
        callback=finite,
        metavar="SECONDS",
        help="A pass, the back end or a run that takes longer has hung.  [default: 120]",
    )
    return tolerance(timeout(command))
