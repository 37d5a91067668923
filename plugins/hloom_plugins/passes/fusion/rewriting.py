"""Turn planned groups into `fusion` instructions. Unlike in `hlo.fuse`, groups may overlap."""

from __future__ import annotations

from hloom import hlo
from hloom_plugins.passes.fusion.groups import Group


def rewrite(computation: hlo.Computation, groups: list[Group]) -> None:
    originals = list(computation.post_order())
    fused = [group for group in reversed(groups) if len(group.members) > 1]
    stored: dict[hlo.Instruction, hlo.Instruction] = {}
    for group in fused:  # First to last, so that each finds its operands made.
        stored |= zip(group.results, _results(group, stored), strict=True)
    for inst in originals:
        inst.set_operands([stored.get(x, x) for x in inst.operands])
    computation.root = stored.get(computation.root, computation.root)
    members = {inst for group in fused for inst in group.members}
    for inst in reversed(originals):
        if inst in members and inst.is_attached and inst.is_dead:
            computation.remove(inst)


def _results(group: Group, stored: dict[hlo.Instruction, hlo.Instruction]) -> list[hlo.Instruction]:
    inside: dict[hlo.Instruction, hlo.Instruction] = {}
    operands: list[hlo.Instruction] = []
    for inst in hlo.post_order(group.results, lambda x: x.operands if x in group.members else ()):
        if inst in group.members:
            inside[inst] = inst.clone(inside[x] for x in inst.operands)
        else:
            inside[inst] = hlo.parameter(len(operands), inst.shape)
            operands.append(stored.get(inst, inst))
    results = [inside[x] for x in group.results]
    body = hlo.Computation("fused_computation", hlo.tuple(*results) if results[1:] else results[0])
    kind = "kOutput" if group.product else "kInput" if group.accesses.inner else "kLoop"
    fusion = hlo.make("fusion", *operands, shape=body.root.shape, kind=kind, calls=body)
    hero = group.product or group.root
    fusion.metadata = hero.metadata
    fusion.name = f"{'call' if hero.opcode == 'get-tuple-element' else hero.opcode}_fusion"
    if not results[1:]:
        return [fusion]
    return [hlo.get_tuple_element(fusion, i) for i in range(len(results))]
