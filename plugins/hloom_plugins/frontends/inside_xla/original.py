"""The module as XLA made it: opened up for the passes, and kept to tell what they touched."""

from __future__ import annotations

import functools

import hloom
from hloom import hlo

CONTROL_FLOW = ("while", "conditional", "call")


class Original:
    """Instructions are known by name, which is unique in XLA's modules and survives cloning."""

    def __init__(self, module: hlo.Module) -> None:
        self.module = module
        self.opened = module.clone()
        """With the ops of each fusion in its place, and no order but what side effects need."""
        self.fusions: dict[str, hlo.Instruction] = {}
        """Each fusion that was opened, by the name of its root."""
        self.instructions = {x.name: x for x in module.post_order()}
        self.unfused = {x.name for x in module.executed_instructions()}
        self.targets = {x.attrs.get("custom_call_target") for x in module.post_order()}
        self.loops: dict[tuple[int, ...], hlo.Instruction] = {}
        """A loop fusion for each size of result."""
        self.library_products: dict[tuple[hlo.DType, ...], hlo.Instruction] = {}
        """A fusion that hands a product to a library, by the types of result and operands."""
        self._forms = set(map(_form, module.post_order()))
        self._key = functools.cache(hlo.structure_key)
        self._computations = {c.name: c for c in module.computations}
        for inst in self.opened.executed_instructions():
            # Rules leave ordered instructions alone, and XLA orders many just to save copies.
            if not inst.has_side_effects:
                inst.drop_control_dependencies()
            if inst.opcode == "fusion" and _can_open(inst):
                self._note_as_model(self.instructions[inst.name])
                self.fusions[_open(inst).name] = self.instructions[inst.name]

    def is_whole(self, module: hlo.Module) -> bool:
        """Whether this is still the opened module."""
        same_graph = hlo.structure_key(module.entry) == hlo.structure_key(self.opened.entry)
        return same_graph and module.attrs == self.opened.attrs

    def is_intact(self, computation: hlo.Computation) -> bool:
        """Whether a computation, with all that it calls, is as XLA made it."""
        former = self._computations.get(computation.name)
        return former is not None and self._key(former) == hlo.structure_key(computation)

    def has_form_of(self, inst: hlo.Instruction) -> bool:
        """Whether XLA made an op with these attributes, on operands of these ranks."""
        return _form(inst) in self._forms

    def is_unfused_survivor(self, inst: hlo.Instruction) -> bool:
        """Whether XLA ran this very op outside any fusion, on operands of these shapes."""
        if inst.name not in self.unfused:
            return False
        former = self.instructions[inst.name]
        return self.is_same_op(inst, former) and all(
            x.shape.is_compatible(y.shape)
            for x, y in zip(inst.operands, former.operands, strict=True)
        )

    def is_same_op(self, inst: hlo.Instruction, former: hlo.Instruction) -> bool:
        """Whether the two differ in nothing but their names, metadata and operands."""
        return (
            inst.opcode == former.opcode
            and inst.shape == former.shape
            and len(inst.operands) == len(former.operands)
            and inst.attrs.keys() == former.attrs.keys()
            and all(self._is_same(value, former.attrs[k]) for k, value in inst.attrs.items())
        )

    def restore_order(self, computation: hlo.Computation) -> None:
        """Bring back XLA's control dependencies, unless they contradict the new data flow."""
        present = {x.name: x for x in computation.instructions}
        earlier = {
            inst: [present[x.name] for x in former.control_predecessors if x.name in present]
            for name, inst in present.items()
            if (former := self.instructions.get(name))
        }
        try:
            hlo.post_order(earlier, lambda x: (*x.predecessors, *earlier.get(x, ())))
        except hloom.InvalidHloError:
            return
        for inst, predecessors in earlier.items():
            for predecessor in predecessors:
                inst.run_after(predecessor)

    def _note_as_model(self, fusion: hlo.Instruction) -> None:
        root = fusion.attr("calls").root
        if fusion.attr("kind") == "kLoop" and root.is_elementwise:
            self.loops[root.shape.dims] = fusion
        elif root.opcode == "dot" and "__ynn_fusion" in (fusion.attr("backend_config") or ""):
            self.library_products[tuple(x.dtype for x in (root, *root.operands))] = fusion

    def _is_same(self, value: object, former: object) -> bool:
        if isinstance(value, hlo.Computation):
            return self._key(former) == hlo.structure_key(value)
        if isinstance(value, tuple) and isinstance(former, tuple):
            return len(value) == len(former) and all(map(self._is_same, value, former))
        # Clones share their constants' arrays, so another array is another constant.
        return value is former or (not hasattr(value, "shape") and value == former)


def _form(inst: hlo.Instruction) -> object:
    known = hlo.OPS[inst.opcode].attributes if inst.opcode in hlo.OPS else ()
    free = ("literal", "operand_precision", "to_apply", "select", "scatter")
    ranks = tuple(x.shape.rank for x in inst.operands)
    return inst.opcode, ranks, *(inst.attr(name) for name in known if name not in free)


def _can_open(fusion: hlo.Instruction) -> bool:
    body: hlo.Computation = fusion.attr("calls")
    return (
        body.root.opcode != "parameter"
        and not body.has_side_effects
        and not any(x.opcode in ("fusion", *CONTROL_FLOW) for x in body.instructions)
    )


def _open(fusion: hlo.Instruction) -> hlo.Instruction:
    body: hlo.Computation = fusion.attr("calls")
    twins = dict(zip(body.parameters, fusion.operands, strict=True))
    for inst in hlo.post_order([body.root], lambda x: x.operands):
        if inst not in twins:
            twins[inst] = inst.clone(twins[x] for x in inst.operands)
    # Attached first, or the root would take over the fusion's attributes.
    return fusion.replace_with(fusion.computation.add(twins[body.root]))
