"""The options that all subcommands share, and how they become a session."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from hloom.errors import HloomError, suggestion
from hloom.framework.logging import ENVIRONMENT_VARIABLE
from hloom.framework.plugins import Plugins
from hloom.framework.session import Session

_FLAGS = "hloom.flags"
EARLY_PLUGINS = "hloom.plugins"
"""The key in click's `meta` for the plugins that were given before the subcommand."""


class _CommandWithFlags(click.Command):
    """Takes each `--name` and `--name=value` that is none of its own options as a flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        ours: list[str] = []
        flags = ctx.meta[_FLAGS] = []
        words = iter(args)
        for word in words:
            if word == "--":
                ours += [word, *words]
            elif word.startswith("--") and word.partition("=")[0] not in options:
                flags.append(word)
            else:
                ours.append(word)
        try:
            return super().parse_args(ctx, ours)
        except click.UsageError as error:
            # A word left over was most likely meant as the value of the flag before it.
            for word in flags:
                if "=" not in word and "extra argument" in error.message:
                    hint = f"give a flag's value as {word}=VALUE"
                    if meant := suggestion(word, options):
                        hint = f"{word} is no option of this command{meant} Or {hint}"
                    raise click.UsageError(f"{error.message}: {hint}", ctx) from None
            raise


def session_command(function: Callable[..., None]) -> click.Command:
    """Make a subcommand of `function(session, ...)`, which may carry click's decorators.

    It takes `--backend`, `--config`, `--passes`, `-p` and every flag.
    """

    @click.option(
        "--backend", metavar="NAME", help="The back end.  [default: the config's, or cpu]"
    )
    @click.option("--config", metavar="NAME|FILE", help="The config.  [default: the back end's]")
    @click.option("--passes", metavar="A,B", help="Run these passes instead of the config's.")
    @plugin_option()
    @click.pass_context
    @functools.wraps(function)
    def run(
        ctx: click.Context,
        /,
        backend: str | None,
        config: str | None,
        passes: str | None,
        plugins: tuple[str, ...],
        **others: Any,
    ) -> None:
        plugins = (*ctx.meta.get(EARLY_PLUGINS, ()), *plugins)
        _catch_misspelt_options(ctx, plugins)
        session = Session(backend, config, ctx.meta[_FLAGS], plugins, passes)
        if session.flags.vlog or os.environ.get(ENVIRONMENT_VARIABLE):
            _log_tersely()
        with session.active():
            function(session, **others)

    epilog = "Set any flag as --NAME=VALUE; `hloom flags` lists them."
    name = function.__name__.replace("_", "-")
    return click.command(name, cls=_CommandWithFlags, epilog=epilog)(run)


def plugin_option(**settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "-p",
        "--plugin",
        "plugins",
        multiple=True,
        metavar="MODULE|FILE.py",
        help="Load a plugin that is not installed, or with no:NAME leave one out.",
        **settings,
    )


def _catch_misspelt_options(ctx: click.Context, plugins: tuple[str, ...]) -> None:
    options = [name for option in ctx.command.params for name in option.opts if "--" in name]
    for word in ctx.meta[_FLAGS]:
        name = word.partition("=")[0]
        if suggestion(name, options) and name[2:] not in (
            flags := Plugins.including(plugins).flags
        ):
            known = [*options, *(f"--{flag.name}" for flag in flags)]
            raise HloomError(f"unknown option or flag '{name}'{suggestion(name, known)}")


def _log_tersely() -> None:
    from loguru import logger

    def line_format(record: Any) -> str:
        # loguru's own `module` is `__init__` for a package.
        record["extra"]["module"] = record["name"].rpartition(".")[2]
        return "<dim>{elapsed} {extra[module]}:{line}]</dim> {message}\n"

    logger.remove()
    logger.add(sys.stderr, format=line_format)
