"""`hloom bench`: time a module, and each of its kernels."""

import hloom


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.tools.bench.command import bench

    commands.add(bench)
