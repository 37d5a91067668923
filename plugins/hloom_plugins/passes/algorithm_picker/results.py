"""The file of tuning results: for each device, each call's fastest algorithm and its time."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import hloom
from hloom_plugins.convolution import Tuning

VERSION = 1

Devices = dict[str, dict[str, dict[str, Any]]]


class Results:
    """One device's results, from the file to load and from timing."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._entries = _read(tuning.load_from).get(tuning.device, {}) if tuning.load_from else {}
        if tuning.load_from and not self._entries:
            hloom.warn(f"{tuning.load_from} holds no tuning results for '{tuning.device}'")
        if tuning.dump_to:
            self._saved()  # Refuse somebody else's file before any time is spent.

    def algorithm_for(self, signature: str) -> str | None:
        return self._entries.get(signature, {}).get("algorithm")

    def add(self, signature: str, algorithm: str, seconds: float) -> None:
        self._entries[signature] = {"algorithm": algorithm, "seconds": seconds}

    def save(self) -> None:
        """Add to what the file holds, since a program may compile many modules."""
        if not self._tuning.dump_to:
            return
        if not self._entries:
            cause = "nothing was timed" if self._tuning.is_on else "the autotune level is 0"
            hloom.warn(f"there are no results to add to {self._tuning.dump_to}, since {cause}")
        devices = self._saved()
        devices.setdefault(self._tuning.device, {}).update(self._entries)
        text = json.dumps({"version": VERSION, "devices": devices}, indent=1, sort_keys=True)
        with hloom.write_whole(self._tuning.dump_to) as file:
            file.write(f"{text}\n".encode())

    def _saved(self) -> Devices:
        path = Path(self._tuning.dump_to)
        return _read(self._tuning.dump_to) if path.is_file() and path.stat().st_size else {}


def _read(path: str) -> Devices:
    try:
        content = json.loads(hloom.read_text(path))
        if content["version"] != VERSION:
            raise hloom.HloomError(
                f"{path}: these tuning results are of version {content['version']!r}, "
                f"but hloom reads version {VERSION}; remove the file and tune again"
            )
        devices: Devices = content["devices"]
        entries = (entry for device in devices.values() for entry in device.values())
        if all(isinstance(entry["algorithm"], str) for entry in entries):
            return devices
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise hloom.HloomError(f"{path}: this is no file of hloom's tuning results")
