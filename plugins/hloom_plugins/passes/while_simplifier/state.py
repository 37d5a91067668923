"""Give a loop just the state that it needs.

Bodies may be shared between loops, so a loop that changes gets computations of its own.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.passes.bitcasts import stand_in
from hloom_plugins.passes.while_simplifier.invariants import worth_hoisting


def state_index(inst: Instruction) -> int | None:
    """Which element of its loop's state an instruction reads, if that is what it does."""
    is_read = inst.opcode == "get-tuple-element" and inst.operands[0].opcode == "parameter"
    return inst.attr("index") if is_read else None


def has_plain_state(loop: Instruction) -> bool:
    """Whether the state is built with `tuple`, and the loop only reads it element by element."""
    readers = (user for callee in loop.called_computations for user in callee.parameters[0].users)
    are_tuples = loop.operands[0].opcode == loop.attr("body").root.opcode == "tuple"
    return are_tuples and all(user.opcode == "get-tuple-element" for user in readers)


def replace_loop(loop: Instruction, result: Instruction) -> None:
    """Hand the elements straight to their readers, so that a following loop sees them at once."""
    loop.replace_with(result)
    for user in list(result.users) if result.opcode == "tuple" else ():
        if user.opcode == "get-tuple-element" and user.is_attached:
            user.replace_with(stand_in(result.operands[user.attr("index")], user))


def trim_state(loop: Instruction, *, hoists: bool, is_sure_to_run: bool) -> None:
    """Drop what is dead or carried twice, sink constants, and hoist invariant work."""
    body, condition = loop.attr("body"), loop.attr("condition")
    initial, following = loop.operands[0].operands, body.root.operands
    fixed = {i for i, x in enumerate(following) if state_index(x) == i}
    reads = [user for callee in (body, condition) for user in callee.parameters[0].users]
    outside = {x: initial[x.attr("index")] for x in reads if x.attr("index") in fixed}
    hoisted = worth_hoisting(body, outside, is_sure_to_run=is_sure_to_run) if hoists else set()

    wanted, given = _wanted_results(loop), {*outside, *hoisted}
    live = _live(loop, wanted - fixed, given)
    kept = sorted(({x.attr("index") for x in reads if x in live} | wanted) - fixed)
    _clone_into(outside, (x for x in live if x in hoisted))
    inputs = {x: outside[x] for x in live if x in given}
    carried = [x for x in dict.fromkeys(map(_carried_part, inputs.values())) if x is not None]
    is_same = set(carried) == {initial[i] for i in fixed}
    if is_same and len(kept) + len(carried) == len(initial) and wanted.isdisjoint(fixed):
        return

    rebuilt = _rebuilt(loop, kept, carried, inputs)
    results = list(initial)  # Right for what is fixed, and nothing reads what was dropped.
    for position, i in enumerate(kept):
        results[i] = hlo.get_tuple_element(rebuilt, position)
    if rebuilt.has_side_effects:
        loop.computation.add(rebuilt)
        for earlier in loop.control_predecessors:
            rebuilt.run_after(earlier)
        for later in loop.control_successors:
            later.run_after(rebuilt)
        loop.drop_control_dependencies()
    replace_loop(loop, hlo.tuple(*results))


def _wanted_results(loop: Instruction) -> set[int]:
    if loop.is_root or any(user.opcode != "get-tuple-element" for user in loop.users):
        return set(range(len(loop.shape.elements)))
    return {user.attr("index") for user in loop.users if not user.is_dead}


def _live(
    loop: Instruction, wanted: Iterable[int], given: Container[Instruction]
) -> dict[Instruction, None]:
    """All that the loop must compute on some trip, as far back as the values that it is `given`."""
    body, condition = loop.attr("body"), loop.attr("condition")
    following = body.root.operands
    pending = [*condition.ends, *body.ends[1:], *(following[i] for i in sorted(wanted))]
    live: dict[Instruction, None] = {}
    for inst in pending:
        if inst not in live:
            live[inst] = None
            if inst not in given:
                index = state_index(inst)
                pending.extend(inst.operands if index is None else [following[index]])
    return live


def _clone_into(twins: dict[Instruction, Instruction], roots: Iterable[Instruction]) -> None:
    for inst in hlo.post_order(roots, lambda x: () if x in twins else x.operands):
        if inst not in twins:
            twins[inst] = inst.clone(twins[x] for x in inst.operands)


def _carried_part(value: Instruction) -> Instruction | None:
    """What the state must hold for the loop to have an unchanging value."""
    if value.opcode == "broadcast" and value.operands[0].shape.size == 1:
        (value,) = value.operands
    return None if value.opcode in ("constant", "iota") else value


def _rebuilt(
    loop: Instruction,
    kept: list[int],
    carried: list[Instruction],
    inputs: Mapping[Instruction, Instruction],
) -> Instruction:
    """A loop whose state is the `kept` elements, then the `carried` values that `inputs` need."""
    shapes = (*(loop.shape.elements[i] for i in kept), *(x.shape for x in carried))
    shape = hlo.Shape.tuple_of(shapes)
    callees = {}
    for role in ("condition", "body"):
        old: hlo.Computation = loop.attr(role)
        state = hlo.parameter(0, shape, old.parameters[0].name)
        elements = [hlo.get_tuple_element(state, i) for i in range(len(shapes))]
        changing = dict(zip(kept, elements, strict=False))
        inside = dict(zip(carried, elements[len(kept) :], strict=True))
        _clone_into(inside, inputs.values())
        twins = {x: inside[value] for x, value in inputs.items()}
        for read in old.parameters[0].users:
            if read.attr("index") in changing:
                twins[read] = changing[read.attr("index")]
        results = [old.root.operands[i] for i in kept] if role == "body" else [old.root]
        effects = old.ends[1:]
        _clone_into(twins, [*effects, *results])
        results = [twins[x] for x in results]
        for effect in old.ends:
            for earlier in effect.control_predecessors:
                twins[effect].run_after(twins[earlier])
        root = hlo.tuple(*results, *elements[len(kept) :]) if role == "body" else results[0]
        callees[role] = hlo.Computation(old.name, root, [state, *(twins[x] for x in effects)])
    start = hlo.tuple(*(loop.operands[0].operands[i] for i in kept), *carried)
    return loop.clone([start], shape, sharding=None, **callees)
