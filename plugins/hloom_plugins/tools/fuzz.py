"""`hloom fuzz`: look for miscompiles with random modules."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import hloom

if TYPE_CHECKING:
    from hloom_plugins.tools.diagnosis.child import Send

_MOST_SECONDS = 120


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    import click

    from hloom.cli import session_command

    @session_command
    @click.option("--seed", type=click.IntRange(0), default=0, help="The first module's seed.")
    @click.option("--count", type=click.IntRange(1), default=100, help="How many modules to try.")
    @click.option("--largest", type=click.IntRange(1), help="About the most elements in an array.")
    @click.option("--each-pass", is_flag=True, help="Also check each pass alone, on the evaluator.")
    @click.option(
        "--save",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder for each failing module, as SEED.hlo, and its arguments, as SEED.npz.",
    )
    def fuzz(
        session: hloom.Session,
        seed: int,
        count: int,
        largest: int | None,
        each_pass: bool,
        save: Path | None,
    ) -> None:
        """Compile random modules, and compare their results with the evaluator's."""
        if "cache" in session.flags:  # Throwaway programs would push the user's out of it.
            session = session.with_flags({"cache": False})
        failures = 0
        for number, problem in _outcomes(session, range(seed, seed + count), largest, each_pass):
            if problem:
                failures += 1
                click.echo(f"seed {number}: {problem}")
                if save:
                    _save(save, number, largest)
        if failures:
            raise hloom.HloomError(f"{failures} of {count} modules failed")
        click.echo(f"{count} of {count} modules passed")

    commands.add(fuzz)


def _outcomes(
    session: hloom.Session, seeds: range, largest: int | None, each_pass: bool
) -> Iterator[tuple[int, str | None]]:
    """Try the seeds in a child, and in another after each crash or hang."""
    from hloom_plugins.tools.diagnosis import child

    while seeds:
        job = functools.partial(_try, session, seeds, largest, each_pass)
        try:
            for problem in child.messages(job, _MOST_SECONDS):
                yield seeds[0], problem
                seeds = seeds[1:]
        except child.LostError as loss:
            yield seeds[0], str(loss)
            seeds = seeds[1:]


def _try(
    session: hloom.Session,
    seeds: Iterable[int],
    largest: int | None,
    each_pass: bool,
    send: Send,
) -> None:
    from hloom import fuzzing

    for seed in seeds:
        try:
            case = fuzzing.generate(seed, largest=largest)
            problem = case.check_passes(session) if each_pass else None
            problem = problem or case.check(session.compile(case.module))
        except hloom.HloomError as error:
            problem = str(error)
        except Exception:  # noqa: BLE001
            problem = traceback.format_exc(limit=-3).rstrip()
        send(problem, _MOST_SECONDS)


def _save(folder: Path, seed: int, largest: int | None) -> None:
    import numpy as np

    from hloom import fuzzing

    case = fuzzing.generate(seed, largest=largest)
    with hloom.write_whole(folder / f"{seed}.hlo") as stream:
        stream.write(str(case.module).encode())
    with hloom.write_whole(folder / f"{seed}.npz") as stream:
        np.savez(stream, *case.arguments)
