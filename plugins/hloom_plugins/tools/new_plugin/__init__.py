"""`hloom new-plugin`: start a package with a pass, a flag, a config and tests."""

from __future__ import annotations

from pathlib import Path

import hloom


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    import click

    from hloom.cli import session_command

    @session_command
    @click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
    def new_plugin(session: hloom.Session, folder: Path) -> None:
        """Write a plugin's package, with a pass, a flag, a config and tests, to the folder NAME."""
        from hloom_plugins.tools.new_plugin import scaffold

        click.echo(scaffold.write(folder, session))

    commands.add(new_plugin)
