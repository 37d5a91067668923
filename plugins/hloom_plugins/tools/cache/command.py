"""The `cache` subcommand."""

import click

import hloom
from hloom.cli import session_command


@session_command
@click.option("--clear", is_flag=True, help="Remove every stored program.")
def cache(session: hloom.Session, clear: bool) -> None:
    """Show or empty the cache of compiled programs."""
    from hloom_plugins.tools.cache.store import Store, folder_from

    folder = folder_from(session.flags)
    try:
        with Store(folder) as store:
            if clear:
                store.trim(0)
            sizes = [status.st_size for status in store.listing().values()]
    except OSError as error:
        raise hloom.HloomError(f"cannot use the cache {folder}: {error.strerror}") from None
    count = f"{len(sizes)} program{'s' * (len(sizes) != 1)}"
    click.echo(f"{folder}: {count}, {sum(sizes) / 2**20:.1f} of {session.flags.cache_size_mb} MiB")
