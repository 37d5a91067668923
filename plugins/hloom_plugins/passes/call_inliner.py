"""Replace each call with the instructions that it calls."""

import hloom
from hloom import hlo
from hloom.hlo import match
from hloom_plugins.passes.bitcasts import stand_in


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "inline_limit",
        default=2_000_000,
        minimum=0,
        help="Most instructions that inlining may create. A module that needs more is refused.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("call-inliner", inline_calls)


def inline_calls(module: hlo.Module, flags: hloom.Flags) -> None:
    """Replace each call with the instructions that it calls."""
    calls = [inst for inst in module.post_order() if inst.opcode == "call"]
    if (count := _instructions_created(calls)) > flags.inline_limit:
        raise hloom.HloomError(
            f"inlining the calls of {module.name} would create {count} instructions, "
            f"more than --inline_limit={flags.inline_limit}"
        )
    for call in calls:
        _inline(call)


def _instructions_created(calls: list[hlo.Instruction]) -> int:
    """Count ahead, since a few dozen computations that each call the next twice fill any memory."""
    gained: dict[hlo.Computation, int] = {}
    for call in calls:
        callee = call.attr("to_apply")
        size = len(callee) + gained.get(callee, 0)
        gained[call.computation] = gained.get(call.computation, 0) + size
    return sum(gained.values())


def _inline(call: hlo.Instruction) -> None:
    callee = call.attr("to_apply")
    call.set_operands(map(stand_in, call.operands, callee.parameters))
    if match.is_read_as_bytes(call):
        call.replace_with(hlo.make("copy", call, shape=call.shape))
    hlo.inline(call)
