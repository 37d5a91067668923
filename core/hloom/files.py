"""Reading and writing users' files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from hloom.errors import HloomError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike) -> str:
    """Read UTF-8 text, with or without a byte-order mark, and with any line ends."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HloomError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HloomError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


@contextlib.contextmanager
def write_whole(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` when the block ends well, and otherwise not at all."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as stream:  # A pipe or a device must not be replaced.
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".hloom-{os.urandom(8).hex()}.partial")
        file = partial.open("xb")
        try:
            with file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise HloomError(f"cannot write {path}: {error.strerror}") from None
