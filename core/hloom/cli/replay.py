"""Spell out a command that repeats part of the present one, and save the arguments for it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hloom import hlo
from hloom.cli.options import _FLAGS, EARLY_PLUGINS
from hloom.framework.flag_syntax import HLOOM_VARIABLE, XLA_VARIABLE


def command_line(subcommand: str, file: Path, *words: str, **changes: object) -> str:
    """A shell's line for `subcommand` on `file`, under the present subcommand's settings.

    It has the options that both commands take, but for `changes`, then the flags, then `words`.
    """
    ctx = click.get_current_context()
    group = ctx.find_root()
    assert isinstance(group.command, click.Group)
    command = group.command.get_command(group, subcommand)
    assert command is not None
    given = {
        name: value
        for name, value in ctx.params.items()
        if ctx.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    given["plugins"] = (*ctx.meta.get(EARLY_PLUGINS, ()), *given.get("plugins", ()))
    given |= changes
    line = ["hloom", subcommand, f"./{file}" if str(file).startswith("-") else str(file)]
    for option in command.params:
        value = given.get(option.name or "")
        if isinstance(option, click.Option) and value is not None:
            name = max(option.opts, key=len)
            if option.is_flag:
                line += [name] * bool(value)
            else:
                line += [f"{name}={each}" for each in (value if option.multiple else [value])]
    overridden = {word.partition("=")[0] for word in words}
    flags = [word for word in ctx.meta[_FLAGS] if word.partition("=")[0] not in overridden]
    variables = [name for name in (XLA_VARIABLE, HLOOM_VARIABLE) if os.environ.get(name)]
    settings = [f"{name}={shlex.quote(os.environ[name])}" for name in variables]
    return " ".join([*settings, shlex.join([*line, *flags, *words])])


def write_arguments(path: Path, module: hlo.Module, arguments: Sequence[Any]) -> None:
    """Write a file for `--inputs`."""
    from hloom.cli import arrays  # Imports NumPy.

    shape = hlo.Shape.tuple_of(module.entry.signature.parameters)
    arrays.write(path, arrays.named_results(arguments, shape))
