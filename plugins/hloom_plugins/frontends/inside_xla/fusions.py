"""Put XLA's fusions back where their ops are untouched, and fuse what the passes left bare."""

from __future__ import annotations

from hloom import hlo
from hloom_plugins.frontends.inside_xla.original import Original

_REARRANGING = {"bitcast", "broadcast", "iota", "reshape", "reverse", "slice", "transpose"}
_READING_ONCE = {"concatenate", "dynamic-slice", "pad", "reduce", *_REARRANGING} - {"broadcast"}
_ALONE = {"dynamic-update-slice", "gather", "reduce-window", "scatter"}
"""These get a fusion each. XLA's kernels for them have conditions on what else is in it."""
_MOST_OPS = 200


def restore(computation: hlo.Computation, original: Original) -> None:
    for inst in computation.post_order():
        if inst.opcode == "fusion" and not original.is_unfused_survivor(inst):
            hlo.inline(inst)  # A pass made it, perhaps in a form that XLA has no kernel for.
    for inst in list(computation.post_order())[::-1]:
        fusion = original.fusions.get(inst.name)
        if fusion and inst.is_attached and (inputs := _inputs(inst, fusion, original)) is not None:
            twin = fusion.clone(inputs, calls=fusion.attr("calls").clone())
            inst.replace_with(computation.add(twin))
    for inst in list(computation.post_order())[::-1]:
        if inst.is_attached and inst.is_dead:
            computation.remove(inst)


def _inputs(
    root: hlo.Instruction, fusion: hlo.Instruction, original: Original
) -> list[hlo.Instruction] | None:
    """The operands with which `fusion` computes `root`, or None if it no longer does."""
    body: hlo.Computation = fusion.attr("calls")
    found = {body.root: root}
    for former in hlo.post_order([body.root], lambda x: x.operands)[::-1]:
        inst = found[former]
        if former.opcode == "parameter":
            fits = inst.shape.is_compatible(former.shape)
        else:
            fits = original.is_same_op(inst, former) and all(
                found.setdefault(x, y) is y
                for x, y in zip(former.operands, inst.operands, strict=True)
            )
        if not fits:
            return None
    inputs = [found[x] for x in body.parameters if x in found]
    return inputs if len(inputs) == len(body.parameters) else None


def fuse_the_rest(computation: hlo.Computation, original: Original) -> None:
    """XLA has kernels for most ops only inside fusions."""
    for inst in computation.post_order():
        if inst.opcode == "broadcast" and not _can_stay(inst, original):
            for user in list(inst.users)[1:]:  # Each repeats it, rather than read it from memory.
                twin = inst.clone()
                user.set_operands(twin if x is inst else x for x in user.operands)
    groups: dict[hlo.Instruction, list[hlo.Instruction]] = {}
    for inst in list(computation.post_order())[::-1]:
        if (takes_any_layout(inst) or inst.opcode in _ALONE) and not _can_stay(inst, original):
            group = _group_to_join(inst, groups) or []
            if group or inst.opcode != "bitcast":
                group.append(inst)
                groups[inst] = group
    for root, group in groups.items():
        if root is group[0]:
            _fuse(group, original)
    for inst in computation.post_order():
        if inst.opcode == "dot" and not original.is_unfused_survivor(inst):
            _hand_to_library(inst, original)


def _fuse(group: list[hlo.Instruction], original: Original) -> None:
    """Fuse a group whose first member is its only output."""
    computation = group[0].computation
    scalars: dict[hlo.Instruction, hlo.Instruction] = {}
    for inst in group:
        for position, x in enumerate(inst.operands):
            if x.opcode == "constant" and x.shape.is_array and not x.shape.dims:
                inst.set_operand(position, scalars.setdefault(x, x.clone()))
    fusion = hlo.fuse([*group, *scalars.values()])
    for x in scalars:
        if x.is_dead:
            computation.remove(x)
    model = original.loops.get(fusion.shape.dims)
    if model and fusion.shape == model.shape and group[0].opcode not in _ALONE:
        fusion.set_attrs(backend_config=model.attr("backend_config"))  # How threads share it.


def _can_stay(inst: hlo.Instruction, original: Original) -> bool:
    return original.is_unfused_survivor(inst) and all(
        x.shape == y.shape
        for x, y in zip(inst.operands, original.instructions[inst.name].operands, strict=True)
    )


def takes_any_layout(inst: hlo.Instruction) -> bool:
    """Whether this op can be part of a loop, which finds its elements wherever they lie."""
    if not inst.shape.is_array:
        return inst.opcode == "reduce"
    is_pointwise = inst.opcode in hlo.OPS and hlo.OPS[inst.opcode].elementwise
    return is_pointwise or inst.opcode in _REARRANGING | _READING_ONCE


def _group_to_join(
    inst: hlo.Instruction, groups: dict[hlo.Instruction, list[hlo.Instruction]]
) -> list[hlo.Instruction] | None:
    """That of its users, if they all have the same and computing it there repeats no work."""
    group = groups.get(next(iter(inst.users), inst))
    if group is None or inst.is_root or any(groups.get(x) is not group for x in inst.users):
        return None
    if len(group) >= _MOST_OPS or inst.opcode in _ALONE or group[0].opcode in _ALONE:
        return None
    if inst.opcode in _REARRANGING and len(inst.users) == 1:
        return group
    if inst.opcode == "reduce":
        return None
    return group if all(_is_read_once(x, group) for x in inst.users) else None


def _is_read_once(inst: hlo.Instruction, group: list[hlo.Instruction]) -> bool:
    """Whether, from `inst` to the group's root, no element is needed twice."""
    path = hlo.post_order([inst], lambda x: () if x is group[0] else x.users)
    moves = [x for x in path if not x.is_elementwise]
    is_straight = all(len(x.users) == 1 for x in path if x is not group[0])
    return not moves or (is_straight and all(x.opcode in _READING_ONCE for x in moves))


def _hand_to_library(dot: hlo.Instruction, original: Original) -> None:
    """XLA's library is faster than its plain product, and takes what it took before."""
    types = tuple(x.dtype for x in (dot, *dot.operands))
    is_plain = all(x.shape.rank == 2 and min(x.shape.dims) > 1 for x in dot.operands)
    if (model := original.library_products.get(types)) and is_plain:
        fusion = hlo.fuse([dot], model.attr("kind"))
        fusion.set_attrs(backend_config=model.attr("backend_config"))
