"""The `reduce` subcommand."""

from __future__ import annotations

import functools
from pathlib import Path

import click

import hloom
from hloom import cli, hlo
from hloom_plugins.tools.diagnosis.options import (
    check_output,
    require_one_rank,
    tolerance_and_timeout,
)

_MOST_LINES = 60


@cli.session_command
@cli.module_and_inputs
@tolerance_and_timeout
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    metavar="OUT.hlo",
    help="Where to write it, with OUT.inputs.npz beside it.  [default: NAME.reduced.hlo]",
)
def reduce(
    session: hloom.Session,
    file: Path,
    inputs: tuple[Path, ...],
    seed: int,
    tolerance: float | None,
    timeout: float,
    output: Path | None,
) -> None:
    """Shrink a failing module to a few instructions that fail alike."""
    from hloom_plugins.tools.diagnosis.cases import Case
    from hloom_plugins.tools.diagnosis.lab import Lab
    from hloom_plugins.tools.reduce import cuts, loops, rewrites, search, sizes
    from hloom_plugins.tools.reduce.failure import Failure

    require_one_rank()
    output = output or Path(f"{file.stem}.reduced.hlo")
    saved_inputs = output.with_name(f"{output.stem}.inputs.npz")
    for path in output, saved_inputs:
        check_output(path, file, *inputs)
    module = session.load(file)
    case = Case(module, cli.arguments_for(module, inputs, seed))
    failure = Failure(Lab(session, case, tolerance, timeout))
    if not failure.needs_running:
        case = Case(module, [], values_matter=False)
    culprit = failure.culprit and failure.culprit.run
    blamed = f"from pass '{culprit.name}' on, " if culprit else ""
    click.echo(f"Keeping this failure: {blamed}{failure.finding.problem}", err=True)

    ways: list[search.Way] = [
        cuts.drop_instructions,
        cuts.drop_results,
        rewrites.open_calls,
        loops.drop_state,
        functools.partial(rewrites.tidy, session),
        cuts.free_constants,
        rewrites.bypass_instructions,
        sizes.shrink_dimensions,
    ]
    counts = [_count(module)]
    try:
        for case in search.shrink(case, ways, failure.is_shown_by):  # noqa: B020
            if _count(case.module) <= 0.7 * counts[-1]:
                counts.append(_count(case.module))
                click.echo(f"  down to {counts[-1]} instructions", err=True)
    except KeyboardInterrupt:
        click.echo("Interrupted, so this is only the smallest so far.", err=True)

    has_inputs = failure.needs_running and bool(case.module.entry.parameters)
    if has_inputs:
        cli.write_arguments(saved_inputs, case.module, case.arguments)
    with hloom.write_whole(output) as stream:
        stream.write(str(case.module).encode())
    text = hlo.module_text(case.module, elide_constants=True)
    if text.count("\n") <= _MOST_LINES:
        click.echo(text)
    click.echo(f"Reduced {counts[0]} instructions to {_count(case.module)}, in {output}:")
    click.echo(f"  {failure.finding.problem}")
    changes = {"inputs": [saved_inputs] * has_inputs, "seed": None, "output": None}
    click.echo(f"To replay it:\n  {cli.command_line('run', output, '--check', **changes)}")


def _count(module: hlo.Module) -> int:
    return sum(map(len, module.computations))
