"""The `hloom` command. `session_command` builds more subcommands like the built-in ones."""

from hloom.framework.collector import collector_paused

with collector_paused():
    from hloom.cli.group import main
    from hloom.cli.modules import arguments_for, module_and_inputs
    from hloom.cli.options import session_command
    from hloom.cli.replay import command_line, write_arguments

__all__ = [
    "arguments_for",
    "command_line",
    "main",
    "module_and_inputs",
    "session_command",
    "write_arguments",
]
