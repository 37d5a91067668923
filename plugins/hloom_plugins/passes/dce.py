"""Dead code elimination."""

import re
from collections.abc import Container

import hloom
from hloom import hlo
from hloom_plugins.passes.opcodes import check_opcodes


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "dce_keep_ops",
        default=(),
        check=check_opcodes,
        help="Opcodes that dce keeps even if they are unused.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("dce", remove_dead_code)


def remove_dead_code(module: hlo.Module, flags: hloom.Flags) -> None:
    """Remove instructions, computations, and fusions' operands and outputs that nothing uses."""
    kept = frozenset(flags.dce_keep_ops)
    for computation in module.computations:
        _sweep(computation, kept)
    if module.spare:
        mentioned = _words_in_unknown_attributes(module)
        module.spare = tuple(c for c in module.spare if c.name in mentioned)


def _words_in_unknown_attributes(module: hlo.Module) -> set[str]:
    values = (value for inst in module.post_order() for value in inst.attrs.values())
    text = " ".join(value for value in values if isinstance(value, hlo.Verbatim))
    return set(re.findall(r"[\w.-]+", text))


def _sweep(computation: hlo.Computation, kept: Container[str]) -> None:
    for inst in reversed(list(computation.post_order())):
        if inst.opcode in kept or inst.control_predecessors or inst.control_successors:
            continue
        if inst.is_dead:
            inst.set_operands(())  # Or they would go with it, before being checked themselves.
            computation.remove(inst)
        elif inst.opcode == "fusion":
            _trim_fusion(inst, kept)


def _trim_fusion(fusion: hlo.Instruction, kept: Container[str]) -> None:
    body: hlo.Computation = fusion.attr("calls")
    outputs = _outputs_to_keep(fusion)
    if outputs is None and all(p.users or p.is_root for p in body.parameters):
        return
    # Aliasing, shardings and back ends' settings may name operands and outputs by position.
    if fusion.attrs.keys() - {"calls", "kind"} or fusion.attr("kind") == "kCustom":
        return

    body = body.clone()  # Another fusion may call it too.
    if outputs is not None:
        parts = [body.root.operands[i] for i in outputs]
        body.root = hlo.tuple(*parts)
        fusion.shape = hlo.Shape.tuple_of(fusion.shape.elements[i] for i in outputs)
        renumbered = {old: new for new, old in enumerate(outputs)}
        for user in fusion.users:
            user.set_attrs(index=renumbered[user.attr("index")])
        _sweep(body, kept)

    operands: list[hlo.Instruction] = []
    for parameter, operand in zip(body.parameters, fusion.operands, strict=True):
        if parameter.users or parameter.is_root:
            parameter.set_attrs(number=len(operands))
            operands.append(operand)
        else:
            body.remove(parameter)
    fusion.set_operands(operands)
    fusion.set_attrs(calls=body)


def _outputs_to_keep(fusion: hlo.Instruction) -> list[int] | None:
    """List the outputs that are read, if there are others."""
    if fusion.is_root or fusion.attr("calls").root.opcode != "tuple":
        return None
    if any(user.opcode != "get-tuple-element" for user in fusion.users):
        return None
    used = sorted({user.attr("index") for user in fusion.users})
    return used if 0 < len(used) < len(fusion.shape.elements) else None
