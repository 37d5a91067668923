"""Errors that say where they came from."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from hloom.errors import HloomError, PluginError

_OUR_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__, "<")


@contextlib.contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any `HloomError` from the block."""
    try:
        yield
    except HloomError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextlib.contextmanager
def blame(culprit: str, *, prefix: bool = True) -> Iterator[None]:
    """Run a plugin's code, and name `culprit` in what goes wrong.

    Without `prefix`, a `HloomError` is the plugin's verdict on the input, and stays as it is.
    """
    try:
        with located(culprit) if prefix else contextlib.nullcontext():
            yield
    except HloomError:
        raise
    except (Exception, SystemExit) as error:
        message = f"{culprit} raised {type(error).__name__}: {error}{_last_line_of_plugin(error)}"
        raise PluginError(message) from error


def _last_line_of_plugin(error: BaseException) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_OUR_FILES) and "importlib" not in frame.filename
    ]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
