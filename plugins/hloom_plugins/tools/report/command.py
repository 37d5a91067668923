"""The `report` subcommand."""

from __future__ import annotations

from pathlib import Path

import click

import hloom
from hloom import cli
from hloom_plugins.tools.diagnosis.options import check_output, finite, require_one_rank


@cli.session_command
@cli.module_and_inputs
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    metavar="OUT.html",
    help="Where to write the page.  [default: NAME.report.html]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=1.0,
    callback=finite,
    help="About how long to run for the profile; with 0, the program is not run.",
)
@click.option("--partial", is_flag=True, help="After an error, still write what came before it.")
def report(
    session: hloom.Session,
    file: Path,
    inputs: tuple[Path, ...],
    seed: int,
    output: Path | None,
    seconds: float,
    partial: bool,
) -> None:
    """Write a web page on a module's passes, graph, memory and kernels."""
    from hloom_plugins.tools.bench import table
    from hloom_plugins.tools.report import page, sections
    from hloom_plugins.tools.report.recording import Recording

    require_one_rank()
    output = output or Path(f"{file.stem}.report.html")
    check_output(output, file, *inputs)
    module = session.load(file)
    arguments = cli.arguments_for(module, inputs, seed) if seconds else ()
    recording, rows, failure = Recording(module), [], None
    try:
        program = recording.compile(session.with_flags({"xla_hlo_profile": bool(seconds)}))
        if program.take_profile:
            rows = table.profile(program, arguments, seconds)
    except hloom.HloomError as error:
        if not partial:
            error.args = (f"{error}\nWith --partial, the page shows what came before this error.",)
            raise
        failure = error
    text = page.html(sections.everything(session, recording, rows, failure))
    with hloom.write_whole(output) as stream:
        stream.write(text.encode())
    click.echo(f"Wrote {output}", err=True)
    if failure:
        raise failure
