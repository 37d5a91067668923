"""Stop a program at its first NaN, and say which line of the source made it.

Each value passes through a check on its way to its users, so no op ever reads a NaN.
"""

from typing import Any

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("first-nan", add_checks)


@hloom.hookimpl
def hloom_add_custom_calls(calls: hloom.CustomCalls) -> None:
    calls.add("refuse_nan", refuse_nan)


def add_checks(module: hlo.Module) -> None:
    """Check each float array for NaNs as soon as it is computed."""
    for inst in module.executed_instructions():
        # Programs keep NaN constants at hand, to select them for bad indices and the like.
        is_given_nan = inst.opcode in ("constant", "broadcast")
        if inst.dtype.is_float and not is_given_nan:
            check = hlo.custom_call("refuse_nan", inst, shape=inst.shape, backend_config=site(inst))
            inst.replace_with(check)


def site(inst: hlo.Instruction) -> str:
    source = inst.metadata
    if source is None or not source.source_line:
        return f"{inst.opcode} {inst.name}"
    return f"{inst.opcode} at {source.source_file}:{source.source_line}"


def refuse_nan(inst: hlo.Instruction, array: Any) -> Any:
    """The kernel. It gets a NumPy array for each operand."""
    if count := (array != array).sum():
        place = inst.attr("backend_config")
        raise hloom.HloomError(f"first NaN: {count} of {array.size} elements from {place}")
    return array
