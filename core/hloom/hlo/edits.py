"""Edits that span many instructions: deep copies, fusing and inlining."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from typing import TypeAlias

from hloom.errors import InvalidHloError
from hloom.hlo import builders
from hloom.hlo.fuel import one_rewrite
from hloom.hlo.graph import Computation, Instruction, clone_all, post_order
from hloom.hlo.shapes import ShapeIndex

Mask: TypeAlias = "bool | Sequence[Mask]"


def deep_copy(
    value: Instruction, mask: Mask = True, copies: dict[ShapeIndex, Instruction] | None = None
) -> Instruction:
    """Copy each array in a value, taking tuples apart and rebuilding them. Tokens pass through.

    `mask` mirrors the tuples and says which parts to copy. `copies` is told each new `copy`.
    """

    def copied(part: Instruction, mask: Mask, index: ShapeIndex) -> Instruction:
        count = len(part.shape.elements)
        if isinstance(mask, Sequence):
            if not part.shape.is_tuple or len(mask) != count:
                raise InvalidHloError(f"the mask {mask} does not fit {part.shape}")
        elif not mask:
            return part
        if part.shape.is_tuple:
            masks = mask if isinstance(mask, Sequence) else [mask] * count
            elements = (builders.get_tuple_element(part, i) for i in range(count))
            return builders.tuple(
                *(copied(x, masks[i], (*index, i)) for i, x in enumerate(elements))
            )
        if part.shape.is_array:
            part = builders.copy(part)
            if copies is not None:
                copies[index] = part
        return part

    return copied(value, mask, ())


def fuse(instructions: Iterable[Instruction], kind: str = "kLoop") -> Instruction:
    """Move instructions of one computation into a new `fusion`, and return it.

    If several are used outside the set, the fusion returns a tuple of them. No path may leave the
    set and come back; that is left to the verifier, so that the time depends on the set alone.
    """
    members = dict.fromkeys(instructions)
    if len({inst.computation for inst in members}) != 1:
        raise InvalidHloError("a fusion needs some instructions, all of one computation")
    if parameter := next((x for x in members if x.opcode == "parameter"), None):
        raise InvalidHloError(f"cannot fuse {parameter.name}: it is a parameter")
    order = post_order(members, lambda inst: (x for x in inst.predecessors if x in members))
    outputs = [
        inst for inst in order if inst.is_root or any(user not in members for user in inst.users)
    ] or order[-1:]
    inputs = list(dict.fromkeys(x for inst in order for x in inst.operands if x not in members))

    twins = {x: builders.parameter(number, x.shape) for number, x in enumerate(inputs)}
    clone_all(order, twins)
    root = (
        twins[outputs[0]] if len(outputs) == 1 else builders.tuple(*map(twins.__getitem__, outputs))
    )
    body = Computation("fused_computation", root, twins.values())
    fusion = builders.make("fusion", *inputs, kind=kind, calls=body)
    fusion.metadata = outputs[-1].metadata

    computation = order[0].computation
    with one_rewrite(outputs[-1], "fuse"):
        computation.add(fusion)
        for inst in order:
            _hand_over_control(inst, [fusion], [fusion], apart_from=members)
        results = {
            inst: fusion if len(outputs) == 1 else builders.get_tuple_element(fusion, index)
            for index, inst in enumerate(outputs)
        }
        for inst in reversed(order):
            if inst in results:
                inst.replace_with(results[inst])
            elif inst.is_attached:
                computation.remove(inst)
    return fusion


def inline(caller: Instruction) -> Instruction:
    """Put the body of a `call` or `fusion` in its place. Return what stands for its result."""
    if caller.opcode not in ("call", "fusion"):
        raise InvalidHloError(f"cannot inline {caller.name}: it is no call or fusion")
    (callee,) = caller.called_computations
    ends = callee.ends
    body = [x for x in post_order(ends, lambda x: x.predecessors) if x.opcode != "parameter"]
    twins = dict(zip(callee.parameters, caller.operands, strict=True))
    clone_all(body, twins)
    with one_rewrite(caller, "inline"):
        for inst in body:
            twins[inst].metadata = inst.metadata or caller.metadata
            caller.computation.add(twins[inst])
        firsts = [twins[x] for x in body if all(p.opcode == "parameter" for p in x.predecessors)]
        lasts = [twins[x] for x in ends if x.opcode != "parameter"]
        if lasts:
            _hand_over_control(caller, firsts, lasts)
        return caller.replace_with(twins[callee.root])


def _hand_over_control(
    inst: Instruction,
    firsts: Sequence[Instruction],
    lasts: Sequence[Instruction],
    apart_from: Container[Instruction] = (),
) -> None:
    """Make `firsts` wait for what `inst` waits for, and what waits for `inst` wait for `lasts`."""
    for predecessor, first in itertools.product(inst.control_predecessors, firsts):
        if predecessor not in apart_from:
            first.run_after(predecessor)
    for successor, last in itertools.product(inst.control_successors, lasts):
        if successor not in apart_from:
            successor.run_after(last)
    inst.drop_control_dependencies()
