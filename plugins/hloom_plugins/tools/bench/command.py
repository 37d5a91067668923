"""The `bench` subcommand."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import hloom
from hloom import cli, evaluator
from hloom_plugins.tools.diagnosis.options import finite, require_one_rank

_ROUNDS = 5


@cli.session_command
@cli.module_and_inputs
@click.option("--against", type=click.Choice(["xla"]), help="Run this compiler beside hloom.")
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=1.0,
    callback=finite,
    help="About how long to run for each measurement.",
)
@click.option(
    "--top", type=click.IntRange(0), default=20, help="How many kernels to list; 0 for all."
)
def bench(
    session: hloom.Session,
    file: Path,
    inputs: tuple[Path, ...],
    seed: int,
    against: str | None,
    seconds: float,
    top: int,
) -> None:
    """Time a module, and each of its kernels."""
    from hloom_plugins.tools.bench import table, timing, xla

    require_one_rank()
    module = session.load(file)
    arguments = cli.arguments_for(module, inputs, seed)
    rival = xla.compile_call(module, arguments, session.flags.backend) if against else None
    program = session.compile(module)
    sides: dict[str, Callable[[], Any]] = {"hloom": lambda: program(*arguments)}
    if rival:
        sides["XLA"] = rival
    times = timing.race(sides, _ROUNDS, seconds / _ROUNDS)

    profiled = session.with_flags({"xla_hlo_profile": True}).compile(module)
    if profiled.take_profile:
        click.echo(table.kernel_table(table.profile(profiled, arguments, seconds), top))
    else:
        click.echo(f"back end '{session.flags.backend}' does not time its kernels", err=True)
    for side, each in times.items():
        click.echo(f"{side}: {each * 1e3:.4f} ms per call")
    if rival:
        click.echo(f"XLA's time over hloom's: {times['XLA'] / times['hloom']:.2f}")
        if problem := evaluator.mismatch(xla.flat(program(*arguments)), xla.flat(rival())):
            click.echo(f"warning: hloom's results differ from XLA's: {problem}", err=True)
