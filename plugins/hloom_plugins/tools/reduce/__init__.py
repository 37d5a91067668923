"""`hloom reduce`: shrink a failing module to a few instructions."""

import hloom


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.tools.reduce.command import reduce

    commands.add(reduce)
