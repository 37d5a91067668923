"""A `bitcast` reads bytes, so its operand has to keep its layout through every edit."""

from hloom import hlo
from hloom.hlo import Instruction, match


def stand_in(value: Instruction, original: Instruction) -> Instruction:
    """Return `value`, copied into the layout of `original` if a bitcast would notice."""
    if value.shape == original.shape or not match.is_read_as_bytes(original):
        return value
    return hlo.make("copy", value, shape=original.shape)
