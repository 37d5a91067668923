"""The subcommands that take a module: `run` and `opt`."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from hloom import evaluator, hlo
from hloom.cli import ranks
from hloom.cli.options import session_command
from hloom.errors import HloomError
from hloom.files import write_whole
from hloom.framework.blame import located
from hloom.framework.session import Session
from hloom.runtime.ranks import job

_PATH = click.Path(path_type=Path, readable=False)


def module_and_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand the parameters `file`, `inputs` and `seed`."""
    seed = click.option(
        "--seed",
        type=click.IntRange(0),
        default=0,
        help="Seeds the random inputs, without --inputs.",
    )
    inputs = click.option(
        "--inputs",
        type=_PATH,
        metavar="IN.npz",
        multiple=True,
        help="Arrays by parameter name, or as arr_0, arr_1, ...  May be repeated. "
        "Under mpiexec, {rank} in the name stands for the rank.",
    )
    return click.argument("file", type=_PATH)(inputs(seed(command)))


def arguments_for(module: hlo.Module, inputs: Sequence[Path], seed: int) -> Sequence[Any]:
    """This rank's arguments in the files `inputs`, or else random ones."""
    from hloom.cli import arrays  # Imports NumPy.

    hlo.verify(module)
    if inputs:
        return arrays.read_arguments(list(map(ranks.input_path, inputs)), module)
    return evaluator.random_arguments(module, seed + job().rank)


@session_command
@module_and_inputs
@click.option(
    "-o", "--output", type=_PATH, metavar="OUT.npz", help="Save the results as arr_0, arr_1, ..."
)
@click.option("--check", is_flag=True, help="Compare the results with the interpreter's.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="For --check: the relative error to allow, instead of each type's usual one.",
)
def run(
    session: Session,
    file: Path,
    inputs: tuple[Path, ...],
    seed: int,
    output: Path | None,
    check: bool,
    tolerance: float | None,
) -> None:
    """Compile a module, run it and summarize its results."""
    from hloom.cli import arrays  # Imports NumPy.

    module = session.load(file)
    arguments = arguments_for(module, inputs, seed)
    start = time.perf_counter()
    program = session.compile(module)
    compile_seconds = time.perf_counter() - start
    originals = copy.deepcopy(arguments) if check else []  # Donated ones will be overwritten.
    start = time.perf_counter()
    result = program(*arguments)
    run_seconds = time.perf_counter() - start

    made = "loaded from the cache" if program.is_reused else "compiled"
    source = f" on random inputs (seed {seed + job().rank})" if arguments and not inputs else ""
    ranks.echo(
        f"{module.name}: {made} for {session.config.backend} in {compile_seconds:.2f} s, "
        f"ran{source} in {run_seconds * 1e3:.2f} ms",
        err=True,
    )
    results = arrays.named_results(result, module.entry.root.shape)
    for name, array in results.items():
        ranks.echo(arrays.summary(name, array))
    if check:
        with located("--check"):
            expected = evaluator.evaluate(module, *originals)
        if problem := evaluator.mismatch(result, expected, tolerance=tolerance):
            raise HloomError(f"the results differ from the interpreter's: {problem}")
        ranks.echo("check passed: the results match the interpreter's")
    if output:
        arrays.write(ranks.output_path(output), results)


@session_command
@click.argument("file", type=_PATH)
@click.option("-o", "--output", type=_PATH, metavar="OUT.hlo", help="Write to a file instead.")
def opt(session: Session, file: Path, output: Path | None) -> None:
    """Print a module after the passes."""
    text = str(session.optimize(session.load(file))).rstrip("\n") + "\n"
    if output:
        with write_whole(output) as stream:
            stream.write(text.encode())
    else:
        click.echo(text.encode(), nl=False)
