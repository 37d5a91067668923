"""A private folder of files, bounded in size, that many processes use at once without locks.

Everything goes through one descriptor of the folder, so what was checked is what is used.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Self

import hloom

MOST_FILES = 2000  # Each write lists the folder, which must stay quick.
_ABANDONED_SECONDS = 3600
_OUR_NAME = re.compile(r"[0-9a-f]{64}\.(program|[0-9a-f]{16}\.partial)")


class NotPrivateError(PermissionError):
    """What another user can write may hold any code, so it is never loaded."""


def folder_from(flags: hloom.Flags) -> Path:
    if flags.cache_dir:
        return Path(os.path.expanduser(flags.cache_dir)).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(base, "hloom")


class Store:
    """Any method may raise `OSError`."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_absolute():
            raise FileNotFoundError(errno.ENOENT, "the user has no home folder")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        if not _is_private(os.fstat(self._folder)):
            os.close(self._folder)
            raise NotPrivateError(errno.EPERM, "another user owns it or can write to it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._folder)

    def open(self, key: bytes) -> BinaryIO:
        """Open an entry to read, and note that it was used."""
        file = open(f"{key.hex()}.program", "rb", opener=self._open)  # noqa: SIM115
        status = os.fstat(file.fileno())
        if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
            file.close()
            raise NotPrivateError(errno.EPERM, "the entry is no private file")
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            os.utime(file.fileno())
        return file

    def write(self, key: bytes, chunks: Iterable[bytes | memoryview]) -> None:
        """An entry appears whole or not at all. After a power cut, its checksum has to tell."""
        partial, folder = f"{key.hex()}.{os.urandom(8).hex()}.partial", self._folder
        try:
            with open(partial, "xb", opener=self._open) as file:
                file.writelines(chunks)
            os.replace(partial, f"{key.hex()}.program", src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            self._remove(partial)

    def listing(self) -> dict[str, os.stat_result]:
        """The entries, whole or still being written. Other files are none of our business."""
        found = {}
        for name in filter(_OUR_NAME.fullmatch, os.listdir(self._folder)):
            with contextlib.suppress(FileNotFoundError):
                found[name] = os.lstat(name, dir_fd=self._folder)
        return found

    def trim(self, room: int) -> None:
        """Keep the most recently used entries that fit in so many bytes."""
        newest_first = sorted(self.listing().items(), key=lambda item: -item[1].st_mtime_ns)
        long_ago = time.time() - _ABANDONED_SECONDS
        for rank, (name, status) in enumerate(newest_first):
            room -= max(status.st_size, 1)
            is_abandoned = name.endswith(".partial") and status.st_mtime < long_ago
            if room < 0 or rank >= MOST_FILES or is_abandoned:
                self._remove(name)

    def _open(self, name: str, mode: int) -> int:
        return os.open(name, mode | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._folder)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(name, dir_fd=self._folder)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
