"""The one counter that all stateful random ops of a process draw from."""

from __future__ import annotations

import threading
from typing import Any

_lock = threading.Lock()
_counter = [0x9E3779B97F4A7C15 << 64]


def advance_rng_state(delta: int) -> Any:
    """Add to the 128-bit counter, and return its former value as u64[2], the low word first."""
    import numpy as np

    with _lock:
        before = _counter[0]
        _counter[0] = (before + delta) % 2**128
    return np.array([before % 2**64, before >> 64], np.uint64)
