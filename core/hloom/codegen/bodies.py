"""What any back end asks about a kernel's body: a fusion's computation, or a lone instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.accesses import Accesses, Reach


def body_of(inst: hlo.Instruction) -> hlo.Computation:
    if inst.opcode == "fusion":
        return inst.called_computations[0]
    parameters = [hlo.parameter(number, x.shape) for number, x in enumerate(inst.operands)]
    return hlo.Computation(inst.name, inst.clone(parameters), parameters)


def results_of(body: hlo.Computation) -> Sequence[hlo.Instruction]:
    return body.root.operands if body.root.opcode == "tuple" else (body.root,)


def is_flat(body: hlo.Computation) -> bool:
    """Whether each parameter is an array, each result is distinct, and no array is embedded."""
    return (
        all(x.shape.is_array for x in body.parameters)
        and len(set(results_of(body))) == len(results_of(body))
        and all(x.shape.size == 1 for x in body.instructions if x.opcode == "constant")
        and not any(x.shape.dynamic_dims for x in body.instructions)
    )


def is_composable(body: hlo.Computation, *others: hlo.Instruction) -> bool:
    """Whether all of a computation, but for `others`, is made of element functions."""
    return all(
        x.opcode == "parameter"
        or x in others
        or (x.opcode == "tuple" and x.is_root)
        or indexing.has_element_function(x)
        for x in body.instructions
    )


def nests(body: hlo.Computation, analysis: type[Accesses] = Accesses) -> Iterator[Accesses]:
    """Group the results into nests. One that a nest computes on its way needs none of its own."""
    results = results_of(body)
    pending = [x for x in body.post_order() if x in results and x.shape.size]
    while pending:
        accesses = analysis.of([pending.pop()])
        for x in reversed(pending):
            if accesses.reach[x] < Reach.ALL and indexing.result_dims(x) == accesses.shape.dims:
                accesses = analysis.of([*accesses.roots, x])
        pending = [x for x in pending if accesses.reach[x] < Reach.ALL]
        yield accesses


def overwrites(
    body: hlo.Computation, accesses: Accesses, root: hlo.Instruction
) -> Iterator[tuple[int, int]]:
    """Pair `root`, which is stored last, with each operand that is read only at its position."""
    if not root.shape.is_array:
        return
    own, results = [indexing.memory_offset(root.shape, accesses.position)], results_of(body)
    result = sum(len(list(x.shape.leaves())) for x in results[: results.index(root)])
    for number, x in enumerate(body.parameters):
        if (x.shape.size, x.dtype.bits) == (root.shape.size, root.dtype.bits):
            offsets = [indexing.memory_offset(x.shape, p) for p in accesses.positions.get(x, ())]
            if offsets == own:
                yield number, result


def updated_operands(body: hlo.Computation) -> tuple[int, ...]:
    """The operands that a scatter or dynamic update at the root can change in place, or none.

    Nothing else in the body may read them.
    """
    root = body.root
    targets = root.operands[: len(list(root.shape.leaves()))]
    are_private = all(
        x.opcode == "parameter" and list(x.users) == [root] and root.operands.count(x) == 1
        for x in targets
    )
    can_update = are_private and is_composable(body, root)
    return tuple(x.attr("number") for x in targets) if can_update else ()
