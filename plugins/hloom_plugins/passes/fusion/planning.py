"""Decide, for each instruction, whether to store its result or to compute it where it is read."""

from __future__ import annotations

from collections.abc import Hashable

import hloom
from hloom import hlo
from hloom.codegen import indexing
from hloom_plugins.passes.fusion.groups import Group
from hloom_plugins.passes.fusion.profiles import Profile

_COSTLY = 16  # Simple operations.
_MOST_COPIES = 8
_MOST_SOURCES = 4
_LARGE = 4096  # Elements. Reading fewer a second time costs next to nothing.
_CHEAP_OPS = frozenset({
    "abs", "add", "and", "bitcast-convert", "ceil", "clamp", "compare", "concatenate", "convert",
    "dynamic-slice", "floor", "fma", "iota", "is-finite", "maximum", "minimum", "multiply",
    "negate", "not", "or", "pad", "select", "shift-left", "shift-right-arithmetic",
    "shift-right-logical", "sign", "subtract", "xor",
})  # fmt: skip
_FREE_OPS = indexing.VIEWS - {"copy"} | {"constant", "iota"}


class Planner:
    """Visits instructions from last to first, and puts each in its users' groups or a new one."""

    def __init__(
        self, computation: hlo.Computation, flags: hloom.Flags, product_calls: str, profile: Profile
    ) -> None:
        self._flags, self._product_calls, self._profile = flags, product_calls, profile
        self.groups: list[Group] = []
        self._time = {inst: time for time, inst in enumerate(computation.post_order())}
        self._homes: dict[hlo.Instruction, list[Group]] = {}
        self._cost: dict[hlo.Instruction, float] = {}
        """For each fusible instruction, a guess at one element with the producers fused to it."""
        self._follows_product: set[hlo.Instruction] = set()
        self._sources: dict[hlo.Instruction, list[hlo.Instruction]] = {}
        """A few of the large, shared values that each fusible instruction is computed from."""
        self._latest_reader: dict[Hashable, Group] = {}
        for inst in filter(self._is_fusible, self._time):
            self._estimate(inst)
        for inst in reversed(self._cost):
            self._place(inst)

    def _is_fusible(self, inst: hlo.Instruction) -> bool:
        if not _is_movable(inst) or not inst.shape.size:
            return False
        if inst.opcode == "constant":
            return inst.shape.is_array and inst.shape.size == 1
        if inst.opcode == "get-tuple-element":
            (call,) = inst.operands
            target = call.attr("custom_call_target") if call.opcode == "custom-call" else ""
            is_sole = inst.attr("index") == 0 and len(call.users) == 1 and not call.is_root
            return is_sole and _is_movable(call) and target.startswith(self._product_calls or "\0")
        is_scatter = inst.opcode == "scatter" and inst.shape.is_array
        on_arrays = all(x.shape.is_array for x in inst.operands)
        return on_arrays and (is_scatter or indexing.has_element_function(inst))

    def _estimate(self, inst: hlo.Instruction) -> None:
        cost = 0.0 if inst.opcode in _FREE_OPS else 1 if inst.opcode in _CHEAP_OPS else _COSTLY
        keeps_order = inst.is_elementwise or inst.opcode in indexing.REARRANGEMENTS
        for x in dict.fromkeys(inst.operands):
            is_repeatable = x in self._cost and self._cost[x] < self._profile.unrepeatable
            comes_along = is_repeatable and (len(x.users) == 1 or x.opcode == "broadcast")
            share = min(x.shape.size / inst.shape.size, 1)
            cost += share * (self._cost[x] if comes_along else self._profile.load)
            if keeps_order and x in self._follows_product and len(x.users) == 1:
                self._follows_product.add(inst)
        if self._profile.is_product(inst):
            self._follows_product.add(inst)
        large = (x for x in inst.operands if x.shape.size >= max(inst.shape.size, _LARGE))
        sources = (
            s for x in large for s in ([x] if len(x.users) > 1 else self._sources.get(x, ()))
        )
        self._sources[inst] = list(dict.fromkeys(sources))[:_MOST_SOURCES]
        is_unrepeatable = inst.opcode in indexing.REDUCTIONS or inst in self._follows_product
        self._cost[inst] = self._profile.unrepeatable if is_unrepeatable else cost

    def _place(self, inst: hlo.Instruction) -> None:
        groups = list(dict.fromkeys(g for user in inst.users for g in self._homes.get(user, ())))
        takers = [group for group in groups if self._admits(group, inst)]
        outsiders = [user for user in inst.users if user not in self._homes]
        is_stored = inst.is_root or bool(outsiders) or len(takers) < len(groups) or not groups
        is_free = inst.opcode in _FREE_OPS and inst not in self._follows_product

        if is_stored and _merges_dimensions(inst):
            return  # It costs nothing by itself, whereas loops over it would have to divide.
        if is_free or (not is_stored and self._is_worth_repeating(inst, takers)):
            homes = takers
        elif (first := self._first_reader(inst, groups, outsiders)) in takers:
            homes, is_stored = [first], False
            first.results.append(inst)
        else:
            homes, is_stored = [], True
        for group in homes:
            group.add(inst)
        if is_stored:
            readers = [*(group.time for group in groups), *(self._time[x] for x in outsiders)]
            homes = [*homes, self._store(inst, min(readers, default=len(self._time)))]
        self._homes[inst] = homes

    def _store(self, inst: hlo.Instruction, needed: int) -> Group:
        """Join a sibling that reads the same data and runs before time `needed`, or start anew."""
        keys = self._kinship(inst)
        for sibling in filter(None, map(self._latest_reader.get, keys)):
            has_room = len(sibling.members) < self._flags.fusion_size_limit // 4
            if sibling.time < needed and has_room and not sibling.product:
                sibling.add_sibling(inst)
                return sibling
        # A stencil that rewrites most of an array is quicker to write out whole than to copy back.
        is_stencil = (
            inst.opcode == "dynamic-update-slice"
            and 2 * inst.operands[1].shape.size > inst.shape.size
            and self._depends_on(inst.operands[1], inst.operands[0])
        )
        group = Group(inst, self._time[inst], self._profile, in_place=not is_stencil)
        self.groups.append(group)
        self._latest_reader |= dict.fromkeys(keys, group)
        return group

    def _kinship(self, inst: hlo.Instruction) -> list[Hashable]:
        """Results that have a key in common loop alike over the same data."""
        if not self._flags.fusion_multi_output or inst in self._follows_product:
            return []
        sources, loops = self._sources[inst], (inst.shape.dims, inst.shape.layout)
        if inst.is_elementwise:
            return [(x, loops) for x in sources if x.shape.size == inst.shape.size]
        if inst.opcode != "reduce" or inst.shape.is_tuple:
            return []
        # Each reduction has a loop of its own, so a value that can be fused would be repeated.
        reduced = inst.operands[0].shape.dims, inst.attr("dimensions")
        return [(x, loops, reduced) for x in sources if x not in self._cost]

    def _admits(self, group: Group, inst: hlo.Instruction) -> bool:
        is_update = inst.opcode == "scatter" or (
            inst.opcode == "dynamic-update-slice" and inst.operands[1].shape.size < inst.shape.size
        )
        return (
            (len(group.members) < self._flags.fusion_size_limit or _is_splat(inst))
            and not (is_update or inst.shape.is_tuple)
            and group.admits(inst)
            and not (inst is group.update and self._depends_on(inst, group.root.operands[0]))
        )

    def _depends_on(self, update: hlo.Instruction, target: hlo.Instruction) -> bool:
        """Whether fusing an update might make it read the array that it is written into."""

        def inputs(inst: hlo.Instruction) -> list[hlo.Instruction]:
            later = (x for x in inst.operands if self._time[x] >= self._time[target])
            return list(later) if inst in self._cost else []

        return len(target.users) > 1 and target in hlo.post_order([update], inputs)

    def _is_worth_repeating(self, inst: hlo.Instruction, groups: list[Group]) -> bool:
        size, cost = inst.shape.size, self._cost[inst]
        evaluations = sum(group.evaluations(inst) for group in groups)
        if len(groups) == 1 and evaluations <= size:
            return True
        profile = self._profile
        stored = size * (cost + profile.store) + evaluations * profile.load + profile.launch
        is_cheaper = evaluations * cost <= stored
        return len(groups) <= _MOST_COPIES and not profile.is_product(inst) and is_cheaper

    def _first_reader(
        self, inst: hlo.Instruction, groups: list[Group], outsiders: list[hlo.Instruction]
    ) -> Group | None:
        """The group that can compute `inst` for itself and store it in time for all the others."""
        if not groups or inst.is_root or not self._flags.fusion_multi_output:
            return None
        first = min(groups, key=lambda group: group.time)
        is_in_time = all(self._time[user] > first.time for user in outsiders)
        return first if is_in_time and first.can_store(inst) else None


def _merges_dimensions(inst: hlo.Instruction) -> bool:
    def extents(x: hlo.Instruction) -> int:
        return sum(size > 1 for size in x.shape.dims)

    return inst.opcode == "bitcast" and extents(inst) < extents(inst.operands[0])


def _is_splat(inst: hlo.Instruction) -> bool:
    """These cost a kernel nothing, and much if they are left in memory."""
    return inst.opcode == "constant" or (
        inst.opcode == "broadcast" and inst.operands[0].shape.size == 1
    )


def _is_movable(inst: hlo.Instruction) -> bool:
    return not (inst.control_predecessors or inst.control_successors or inst.has_side_effects)
