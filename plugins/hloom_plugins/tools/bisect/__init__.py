"""`hloom bisect`: name the pass, and the rewrite, that changes a module's values."""

import hloom


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "interpret",
        default=False,
        help="Run the back end's passes, but hand their result to the interpreter.",
    )


@hloom.hookimpl
def hloom_add_commands(commands: hloom.Commands) -> None:
    from hloom_plugins.tools.bisect.command import bisect

    commands.add(bisect)


@hloom.hookimpl(tryfirst=True)
def hloom_compile(
    session: hloom.Session, compilation: hloom.Compilation
) -> hloom.Executable | None:
    flags, backends = compilation.flags, session.plugins.backends
    if flags.interpret:
        compilation.module = session.optimize(compilation.module)
        return backends["interpreter"].compile(compilation)
    if flags.fuel >= 0 and backends[flags.backend].requires:
        raise hloom.HloomError(
            f"back end '{flags.backend}' needs its passes to finish, so fuel needs --interpret"
        )
    return None
