"""The `bisect` subcommand."""

from __future__ import annotations

import sys
from pathlib import Path

import click

import hloom
from hloom import cli
from hloom_plugins.tools.diagnosis.options import require_one_rank, tolerance_and_timeout


@cli.session_command
@cli.module_and_inputs
@tolerance_and_timeout
def bisect(
    session: hloom.Session,
    file: Path,
    inputs: tuple[Path, ...],
    seed: int,
    tolerance: float | None,
    timeout: float,
) -> None:
    """Name the first pass, and rewrite, that changes a module's values."""
    from hloom_plugins.tools.bisect import verdict
    from hloom_plugins.tools.diagnosis.cases import Case
    from hloom_plugins.tools.diagnosis.lab import WRONG_VALUES, Lab

    require_one_rank()
    module = session.load(file)
    lab = Lab(session, Case(module, cli.arguments_for(module, inputs, seed)), tolerance, timeout)
    backend = f"back end '{session.config.backend}'"
    finding = lab.check_passes() or lab.check_program()
    if finding is None:
        click.echo(f"No pass changes the values, and {backend} agrees with the interpreter.")
        return

    replay, note = ["--check"], ""
    if finding.stage == "after pass" and finding.run:
        fault = "change the values" if finding.kind == WRONG_VALUES else "break the module"
        click.echo(f"The {verdict.pass_title(lab, finding.run)} is the first to {fault}:")
        click.echo(f"  {finding.problem}")
        fuel, lines = verdict.blame_rewrite(lab, finding)
        replay += ["--interpret", f"--fuel={fuel}"]
        note = f" (--fuel={fuel - 1} stops just before)"
    elif finding.stage == "pass":
        culprit = verdict.pass_title(lab, finding.run) if finding.run else "first check"
        click.echo(f"The values are right until the {culprit} fails:\n  {finding.problem}")
        lines = []
    else:
        fault = "computes other values" if finding.kind == WRONG_VALUES else "fails"
        click.echo("The passes are innocent: their result is right on the interpreter.")
        click.echo(f"It is {backend} that {fault}:\n  {finding.problem}")
        lines = verdict.blame_kernel(lab, finding)
    if finding.kind == WRONG_VALUES:
        lines += verdict.sensitivity(lab)
    for line in lines:
        click.echo(line)
    click.echo(f"To replay it{note}:\n  {cli.command_line('run', file, *replay)}")
    sys.exit(1)
