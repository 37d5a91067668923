"""Count a loop's rounds while compiling, so that the host need not ask the GPU after each."""

from __future__ import annotations

import json
import re

from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.passes.while_simplifier.trips import trip_count

_KNOWN = re.compile(r'"known_trip_count":\s*\{"n":\s*"?(\d{1,18})"?\}')


def annotate_trip_counts(module: hlo.Module) -> None:
    """Record, as XLA does, how often each loop with a plain counter runs."""
    for computation in module.executed_computations:
        for inst in computation.post_order():
            if inst.opcode == "while" and (count := trip_count(inst)) is not None:
                config = {"known_trip_count": {"n": str(count)}}
                inst.set_attrs(backend_config=json.dumps(config, separators=(",", ":")))


def known_trip_count(loop: Instruction) -> int | None:
    found = _KNOWN.search(str(loop.attrs.get("backend_config", "")))
    return int(found[1]) if found else None
