"""Make loops carry less, repeat less, or go away."""

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("unroll_trip_limit", default=8, minimum=0, help="Most trips of a loop to unroll.")
    flags.add(
        "unroll_size_limit",
        default=1000,
        minimum=0,
        help="Most instructions that unrolling a loop of several trips may create.",
    )
    flags.add("hoist_invariants", default=True, help="Compute before a loop what it never changes.")


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("while-simplifier", simplify_loops)


def simplify_loops(module: hlo.Module, flags: hloom.Flags) -> None:
    """Unroll short loops. From the others, take dead state, constants and invariant work."""
    from hloom_plugins.passes.while_simplifier.state import has_plain_state, trim_state
    from hloom_plugins.passes.while_simplifier.trips import is_worth_unrolling, trip_count, unroll

    for computation in module.executed_computations:
        for loop in computation.post_order() if computation.callees else ():
            if loop.opcode != "while" or loop.is_dead or not _may_rewrite(loop):
                continue
            trips = trip_count(loop)
            if trips is not None and is_worth_unrolling(loop, trips, flags):
                unroll(loop, trips)
            elif has_plain_state(loop):
                trim_state(loop, hoists=flags.hoist_invariants, is_sure_to_run=bool(trips))


def _is_pinned(inst: hlo.Instruction) -> bool:
    """What has side effects never moves, so an order among such instructions can be kept."""
    ordered = *inst.control_predecessors, *inst.control_successors
    return bool(ordered) and not all(x.has_side_effects for x in (inst, *ordered))


def _may_rewrite(loop: hlo.Instruction) -> bool:
    """Moved instructions would lose their control dependencies, or the layout a bitcast reads."""
    inside = (inst for callee in loop.called_computations for inst in callee.instructions)
    return not any(
        _is_pinned(x) or x.opcode == "bitcast" for x in (loop, *loop.operands, *loop.users, *inside)
    )
