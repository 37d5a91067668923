"""Run work that may crash or hang in a forked child."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

Send = Callable[[Any, float], None]
"""Hands the parent a message, and gives the child so many seconds until its next one."""


class LostError(Exception):
    """The child crashed, or ran out of time."""


def messages(job: Callable[[Send], None], seconds: float, *, quiet: bool = False) -> Iterator[Any]:
    """Yield what `job(send)` sends. It has `seconds` for its first message."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_work, args=(job, sender, seconds, quiet), daemon=True)
    with warnings.catch_warnings():
        # Python and JAX warn that a fork may deadlock. This child has a timer, and runs no JAX.
        warnings.filterwarnings("ignore", r".*fork\(\)")
        child.start()
    sender.close()
    try:
        with contextlib.suppress(EOFError):
            while letter := receiver.recv():
                message, seconds = letter
                yield message
            return
        child.join()
        if child.exitcode == -signal.SIGALRM:
            raise LostError(f"no answer within {seconds:.3g} s")
        status = child.exitcode or 0
        cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
        raise LostError(f"the process died with status {status}{cause}")
    finally:
        child.kill()
        child.join()
        receiver.close()


def _work(job: Callable[[Send], None], sender: Connection, seconds: float, quiet: bool) -> None:
    def send(message: object, seconds: float) -> None:
        sys.stdout.flush()
        signal.setitimer(signal.ITIMER_REAL, 0)  # The parent may be slow to listen.
        sender.send((message, seconds))
        signal.setitimer(signal.ITIMER_REAL, seconds)

    # The child keeps its own time, so that it ends even if the parent is killed.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    if quiet:
        faulthandler.disable()
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in 1, 2:
            os.dup2(nowhere, stream)
    job(send)
    sys.stdout.flush()
    sender.send(None)
