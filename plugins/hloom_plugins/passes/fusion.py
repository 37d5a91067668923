"""Group instructions into kernels, so that what passes between them stays out of memory."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.accesses import Accesses, Reach, trips

# Costs for one element, in units of a simple vector operation.
_LOAD, _STORE, _COSTLY = 4, 6, 16
_LAUNCH = 400
_CHEAP_OPS = frozenset(
    [
        "abs",
        "add",
        "and",
        "bitcast-convert",
        "ceil",
        "clamp",
        "compare",
        "concatenate",
        "convert",
        "dynamic-slice",
        "floor",
        "fma",
        "iota",
        "is-finite",
        "maximum",
        "minimum",
        "multiply",
        "negate",
        "not",
        "or",
        "pad",
        "select",
        "shift-left",
        "shift-right-arithmetic",
        "shift-right-logical",
        "sign",
        "subtract",
        "xor",
    ]
)
_UPDATES = ("dynamic-update-slice", "scatter")
_MOST_POSITIONS = 32
_MOST_COPIES = 8


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add("fusion_size_limit", default=256, minimum=1, help="Most instructions in one fusion.")
    flags.add(
        "fusion_multi_output",
        default=True,
        help="Let a kernel also store values that it computes on the way and that others need.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("fusion", fuse)


def fuse(module: hlo.Module, flags: hloom.Flags) -> None:
    """Fuse elementwise ops, data movement and reductions with each other and into products."""

    def executed(computation: hlo.Computation) -> list[hlo.Computation]:
        flow = (x for x in computation.instructions if x.opcode in ("while", "conditional", "call"))
        return [callee for inst in flow for callee in inst.called_computations]

    for computation in hlo.post_order([module.entry], executed):
        _rewrite(computation, _Planner(computation, flags).groups)


class _Group:
    """A kernel in the making. It grows from its root towards the parameters."""

    def __init__(self, root: hlo.Instruction, time: int) -> None:
        self.root, self.time = root, time
        self.members = {root: None}
        self.results = [root]
        self.product: hlo.Instruction | None = None
        self.feeds_product: set[hlo.Instruction] = set()
        self.accesses = Accesses(_written(root))
        if root.opcode not in _UPDATES:
            self.add(root)

    def add(self, inst: hlo.Instruction) -> None:
        self.members[inst] = None
        if indexing.is_product(inst):
            self.product = inst
        if inst is self.product or inst in self.feeds_product:
            self.feeds_product.update(inst.operands)
        if inst in self.accesses.positions:
            self.accesses.add(inst)

    def admits(self, inst: hlo.Instruction) -> bool:
        """Whether a kernel generator can take `inst` here, whatever that would cost."""
        accesses = self.accesses
        positions = accesses.positions.get(inst, {})
        if self.root.opcode in _UPDATES and inst is self.root.operands[0]:
            return False
        if not positions or len(positions) > _MOST_POSITIONS:
            return False
        if inst in self.feeds_product:
            return self._is_strided_view(inst)
        if indexing.is_product(inst):
            return (
                accesses.reach[inst] is Reach.EACH_ONCE
                and len(positions) == 1
                and not (accesses.inner or accesses.stages or self.root.opcode in _UPDATES)
            )
        if inst.opcode in indexing.REDUCTIONS or accesses.stage_dims(inst) is not None:
            if self.product or self.root.opcode == "scatter":
                return False
        if inst.opcode in indexing.REDUCTIONS:
            rows = min(map(trips, positions))
            work = max(x.shape.size for x in inst.operands)
            return inst not in accesses.guarded and accesses.is_parallel(rows, work)
        return True

    def evaluations(self, inst: hlo.Instruction) -> int:
        if self.accesses.stage_dims(inst) is not None:
            return inst.shape.size
        return self.accesses.evaluations(inst)

    def _is_strided_view(self, inst: hlo.Instruction) -> bool:
        return inst.opcode in indexing.VIEWS - {"broadcast", "copy"} and all(
            indexing.memory_offset(read.operand.shape, read.position).is_affine
            for position in self.accesses.positions[inst]
            for read in indexing.reads(inst, position)
        )


class _Planner:
    """Visits instructions from last to first, and puts each in its users' groups or a new one."""

    def __init__(self, computation: hlo.Computation, flags: hloom.Flags) -> None:
        self._flags = flags
        self.groups: list[_Group] = []
        self._time = {inst: time for time, inst in enumerate(computation.post_order())}
        self._homes: dict[hlo.Instruction, list[_Group]] = {}
        self._cost: dict[hlo.Instruction, float] = {}
        self._follows_product: set[hlo.Instruction] = set()
        for inst in self._time:
            self._estimate(inst)
        for inst in reversed(self._time):
            if _is_fusible(inst):
                self._place(inst)

    def _estimate(self, inst: hlo.Instruction) -> None:
        """Guess what an element costs, with the producers that would be fused along with it."""
        cost = 0.0 if inst.opcode in indexing.VIEWS else 1 if inst.opcode in _CHEAP_OPS else _COSTLY
        for x in dict.fromkeys(inst.operands):
            follows = _is_fusible(x) and (len(x.users) == 1 or x.opcode == "broadcast")
            share = min(x.shape.size / max(inst.shape.size, 1), 1)
            cost += share * (self._cost[x] if follows else _LOAD)
            keeps_order = inst.is_elementwise or inst.opcode in indexing.REARRANGEMENTS
            if keeps_order and x in self._follows_product and len(x.users) == 1:
                self._follows_product.add(inst)
        if indexing.is_product(inst):
            self._follows_product.add(inst)
        is_unrepeatable = inst.opcode in indexing.REDUCTIONS or inst in self._follows_product
        self._cost[inst] = 1e6 if is_unrepeatable else cost

    def _place(self, inst: hlo.Instruction) -> None:
        groups = list(dict.fromkeys(g for user in inst.users for g in self._homes.get(user, ())))
        takers = [group for group in groups if self._admits(group, inst)]
        outsiders = [user for user in inst.users if user not in self._homes]
        is_needed = inst.is_root or bool(outsiders) or len(takers) < len(groups) or not groups

        if (_is_free(inst) and inst not in self._follows_product) or (
            not is_needed and self._is_worth_repeating(inst, takers)
        ):
            homes = takers
        elif first := self._first_reader(inst, groups, outsiders):
            homes, is_needed = [first], False
            first.results.append(inst)
        else:
            homes, is_needed = [], True
        for group in homes:
            group.add(inst)
        if is_needed:
            self.groups.append(_Group(inst, self._time[inst]))
            homes = [*homes, self.groups[-1]]
        self._homes[inst] = homes

    def _admits(self, group: _Group, inst: hlo.Instruction) -> bool:
        if len(group.members) >= self._flags.fusion_size_limit:
            return False
        if inst.shape.is_tuple or inst.opcode == "scatter":
            return False
        if inst.opcode == "dynamic-update-slice" and inst.operands[1].shape.size < inst.shape.size:
            return False
        return group.admits(inst) and not (
            inst is _written(group.root) and self._reads_target(group)
        )

    def _reads_target(self, group: _Group) -> bool:
        """Whether an update may be computed from the array that it is written into in place."""
        target, since = group.root.operands[0], self._time[group.root.operands[0]]

        def inputs(inst: hlo.Instruction) -> list[hlo.Instruction]:
            return [x for x in inst.operands if self._time[x] >= since] if _is_fusible(inst) else []

        return len(target.users) > 1 and target in hlo.post_order([_written(group.root)], inputs)

    def _is_worth_repeating(self, inst: hlo.Instruction, groups: list[_Group]) -> bool:
        size, cost = inst.shape.size, self._cost[inst]
        evaluations = sum(group.evaluations(inst) for group in groups)
        if len(groups) == 1 and evaluations <= size:
            return True
        stored = size * (cost + _STORE) + evaluations * _LOAD + _LAUNCH
        is_repeatable = len(groups) <= _MOST_COPIES and not indexing.is_product(inst)
        return is_repeatable and evaluations * cost <= stored

    def _first_reader(
        self, inst: hlo.Instruction, groups: list[_Group], outsiders: list[hlo.Instruction]
    ) -> _Group | None:
        """The group that can compute `inst` for itself and store it in time for all the others."""
        if not groups or inst.is_root or not self._flags.fusion_multi_output:
            return None
        first = min(groups, key=lambda group: group.time)
        fits = (
            first.root.opcode not in _UPDATES
            and first.root.shape.is_array
            and inst not in first.feeds_product
            and first.accesses.reach[inst] >= Reach.ALL
            and self._admits(first, inst)
            and first.evaluations(inst) <= inst.shape.size
            and all(self._time[user] > first.time for user in outsiders)
        )
        return first if fits else None


def _is_fusible(inst: hlo.Instruction) -> bool:
    if inst.control_predecessors or inst.control_successors or inst.has_side_effects:
        return False
    if inst.opcode == "constant":
        return inst.shape.is_array and inst.shape.size == 1
    if not inst.shape.size or not all(x.shape.is_array for x in inst.operands):
        return False
    return indexing.has_element_function(inst) or (inst.opcode == "scatter" and inst.shape.is_array)


def _is_free(inst: hlo.Instruction) -> bool:
    return inst.opcode in indexing.VIEWS - {"copy"} or inst.opcode in ("constant", "iota")


def _written(root: hlo.Instruction) -> hlo.Instruction:
    """The instruction whose elements a kernel with this root loops over."""
    if root.opcode in _UPDATES:
        return root.operands[1 if root.opcode == "dynamic-update-slice" else 2]
    return root


def _rewrite(computation: hlo.Computation, groups: list[_Group]) -> None:
    """Replace each group by a fusion, first to last, so that its operands are already in place."""
    stored: dict[hlo.Instruction, hlo.Instruction] = {}
    originals = list(computation.post_order())
    for group in reversed(groups):
        if len(group.members) > 1:
            stored |= zip(group.results, _fusion_of(group, stored), strict=True)
    for inst in originals:
        if inst not in stored:
            inst.set_operands([stored.get(x, x) for x in inst.operands])
    computation.root = stored.get(computation.root, computation.root)
    for inst in reversed(originals):
        if inst.is_attached and inst.is_dead and _is_fusible(inst):
            computation.remove(inst)


def _fusion_of(
    group: _Group, stored: dict[hlo.Instruction, hlo.Instruction]
) -> list[hlo.Instruction]:
    inside: dict[hlo.Instruction, hlo.Instruction] = {}
    operands: list[hlo.Instruction] = []
    for inst in reversed(group.members):
        for x in inst.operands:
            if x not in inside:
                inside[x] = hlo.parameter(len(operands), x.shape)
                operands.append(stored.get(x, x))
        inside[inst] = inst.clone(inside[x] for x in inst.operands)
    results = [inside[x] for x in group.results]
    root = results[0] if len(results) == 1 else hlo.tuple(*results)
    kind = "kOutput" if group.product else "kInput" if group.accesses.inner else "kLoop"
    body = hlo.Computation("fused_computation", root)
    fusion = hlo.make("fusion", *operands, shape=root.shape, kind=kind, calls=body)
    fusion.name, fusion.metadata = (
        f"{(group.product or group.root).opcode}_fusion",
        (group.product or group.root).metadata,
    )
    if len(results) == 1:
        return [fusion]
    return [hlo.get_tuple_element(fusion, i) for i in range(len(results))]
