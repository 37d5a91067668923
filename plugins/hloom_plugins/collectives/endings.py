"""Notice that the ranks wait for one another in vain, and end the job with a message."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from mpi4py import MPI

_NAP_SECONDS = 0.002
_ROUND_SECONDS = 0.5
_ROUNDS_TO_BE_SURE = 4
_NOTE_BYTES = 256
_SPEAKER_SECONDS, _OUTPUT_SECONDS = 5, 0.1
_MOST_LISTED = 8


class Watch:
    """Ranks that have waited a while tell all the others where, in rounds.

    A round ends only when every rank has joined it, so one that is just slow holds it up, for
    however long. If rounds go on ending and no rank has moved, none ever will.
    """

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator
        self._waits = self._rounds = 0
        self._round: MPI.Request | None = None
        self._notes = bytearray(_NOTE_BYTES * communicator.size)

    def wait(self, request: MPI.Request, description: str) -> None:
        self._waits += 1
        note, due = f"{self._waits} {description}", 0.0
        former, repeats = b"", 0
        while not request.Get_status():
            time.sleep(_NAP_SECONDS)
            if self._round is None:
                if time.monotonic() > due:
                    self._round = self._start_round(note)
            elif self._round.Test():
                self._round, due = None, time.monotonic() + _ROUND_SECONDS
                former, repeats = bytes(self._notes), repeats + 1 if self._notes == former else 1
                if repeats == _ROUNDS_TO_BE_SURE:
                    self._end_for_deadlock()

    def close(self, everyone: MPI.Intracomm) -> None:
        """MPI cannot end while a round is open. All ranks call this together."""
        is_behind = self._rounds < max(everyone.allgather(self._rounds))
        if self._round is not None:
            self._round.Wait()
        if is_behind:
            self._start_round("").Wait()

    def _start_round(self, note: str) -> MPI.Request:
        self._rounds += 1
        self._note = note.encode(errors="replace").ljust(_NOTE_BYTES)[:_NOTE_BYTES]
        return self._communicator.Iallgather(self._note, self._notes)

    def _end_for_deadlock(self) -> NoReturn:
        starts = range(0, len(self._notes), _NOTE_BYTES)
        notes = (self._notes[i : i + _NOTE_BYTES].decode(errors="replace") for i in starts)
        doings = dict(enumerate(note.rstrip().partition(" ")[2] for note in notes))
        message = f"the ranks wait for one another:{account_of(doings)}"
        end_job(message, is_speaker=self._communicator.rank == 0)


def account_of(doings: Mapping[int, str]) -> str:
    """Say what each rank does, once for all that do the same."""
    ranks: dict[str, list[int]] = {}
    for rank, doing in sorted(doings.items()):
        ranks.setdefault(doing, []).append(rank)
    lines = (
        f"\n  rank {first} {doing}" + (f" (and {len(others)} more like it)" if others else "")
        for doing, (first, *others) in list(ranks.items())[:_MOST_LISTED]
    )
    return "".join(lines)


def end_job(message: str, *, is_speaker: bool = True, has_started: bool = True) -> NoReturn:
    """Of several ranks that know the same, only the speaker says it."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    if not is_speaker:
        time.sleep(_SPEAKER_SECONDS)
    os.write(2, f"hloom: error: {message}\n".encode(errors="replace"))
    time.sleep(_OUTPUT_SECONDS)  # The launcher drops what it has not yet passed on.
    if has_started:
        sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(1)
    os._exit(1)
