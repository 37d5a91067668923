"""The `hloom` command. `session_command` builds more subcommands like the built-in ones."""

from hloom.cli.group import main
from hloom.cli.options import session_command

__all__ = ["main", "session_command"]
