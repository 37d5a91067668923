"""Read HLO text, as JAX prints it and XLA dumps it."""

from __future__ import annotations

from pathlib import Path

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_frontends(frontends: hloom.Frontends) -> None:
    frontends.add("hlo-text", read)  # HLO text goes by many suffixes, so it takes what is left.


def read(path: Path) -> hlo.Module:
    return hlo.parse(hloom.read_text(path), source=str(path))
