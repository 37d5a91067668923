"""The check for flags that list opcodes."""

from collections.abc import Iterable

import hloom
from hloom import hlo


def check_opcodes(opcodes: Iterable[str]) -> None:
    for opcode in opcodes:
        if opcode not in hlo.OPS:
            raise hloom.HloomError(f"unknown opcode '{opcode}'{hloom.suggestion(opcode, hlo.OPS)}")
