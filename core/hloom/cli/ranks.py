"""Under `mpiexec`, each rank has files of its own, and signs the lines that it prints."""

from __future__ import annotations

from pathlib import Path

import click

from hloom.runtime.ranks import job

_PLACEHOLDER = "{rank}"


def input_path(path: Path) -> Path:
    return Path(str(path).replace(_PLACEHOLDER, str(job().rank)))


def output_path(path: Path) -> Path:
    """Ranks never write to one file: without the placeholder, `out.npz` becomes `out.0.npz`."""
    is_device = path.exists() and not path.is_file()
    if job().size == 1 or _PLACEHOLDER in str(path) or is_device:
        return input_path(path)
    return path.with_name(f"{path.stem}.{job().rank}{path.suffix}")


def echo(line: str, *, err: bool = False) -> None:
    click.echo(f"rank {job().rank}: {line}" if job().size > 1 else line, err=err)
