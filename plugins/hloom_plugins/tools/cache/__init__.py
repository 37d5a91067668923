"""Keep compiled programs on disk, for later processes to reuse."""

from __future__ import annotations

from collections.abc import Callable

import hloom


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("cache", default=True, help="Keep compiled programs on disk, and reuse them.")
    flags.add(
        "cache_dir",
        default="",
        help="The cache's folder, instead of hloom in the user's cache folder.",
    )
    flags.add(
        "cache_size_mb",
        default=2048,
        minimum=0,
        help="Past this many MiB, the programs that were used longest ago leave the cache.",
    )


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.tools.cache.command import cache

    commands.add(cache)


@hloom.hookimpl(trylast=True)
def hloom_compile(
    session: hloom.Session, compilation: hloom.Compilation, compile: Callable[[], hloom.Executable]
) -> hloom.Executable | None:
    flags = compilation.flags
    if not flags.cache or session.plugins.backends[flags.backend].device is None:
        return None
    from hloom_plugins.tools.cache.reuse import reused_or_compiled

    return reused_or_compiled(session, compilation, compile)
