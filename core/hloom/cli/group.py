"""The top of the command line: finding subcommands, and turning errors into one message."""

from __future__ import annotations

import atexit
import gc
import itertools
import sys
import warnings
from typing import Any

import click

from hloom.cli import listings, modules, ranks
from hloom.cli.options import EARLY_PLUGINS, plugin_option
from hloom.errors import HloomError
from hloom.framework.plugins import Plugins
from hloom.framework.registries import Commands

_BUILT_IN = (modules.run, modules.opt, listings.flags, listings.passes, listings.config)


class _Group(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # Spares a last search for garbage, a tenth of a short command.
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().main(*args, **kwargs)
            except HloomError as error:
                ranks.echo(f"error: {error}", err=True)
                sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HloomError as error:
            if ctx.params["traceback"]:
                import traceback

                traceback.print_exception(error)
            raise

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        # Finding a subcommand loads the plugins, so its own `-p no:NAME` must count by then.
        given = (name for option, name in itertools.pairwise(args) if option in ("-p", "--plugin"))
        switches = [name for name in given if name.startswith("no:")]
        ctx.meta[EARLY_PLUGINS] = (*ctx.meta.get(EARLY_PLUGINS, ()), *switches)
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._all_commands(ctx))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A built-in command must start even if a plugin is broken, to be given `-p no:NAME`.
        return self.commands.get(cmd_name) or self._all_commands(ctx).get(cmd_name)

    def _all_commands(self, ctx: click.Context) -> dict[str, click.Command]:
        commands = Commands()
        commands.owner = "hloom"
        for command in _BUILT_IN:
            commands.add(command)
        Plugins.including(ctx.meta.get(EARLY_PLUGINS, ())).add_commands(commands)
        return commands.entries


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    ranks.echo(f"warning: {message}", err=True)


def _remember_plugins(ctx: click.Context, _: click.Parameter, plugins: tuple[str, ...]) -> None:
    ctx.meta[EARLY_PLUGINS] = plugins


@click.group(
    "hloom",
    cls=_Group,
    commands=_BUILT_IN,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@plugin_option(is_eager=True, expose_value=False, callback=_remember_plugins)
@click.option("--traceback", is_flag=True, help="Show where in the code an error arose.")
@click.version_option(package_name="hloom", message="hloom %(version)s")
def main(traceback: bool) -> None:
    """Optimize, compile and run XLA's HLO."""
