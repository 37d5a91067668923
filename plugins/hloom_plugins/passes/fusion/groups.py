"""A kernel in the making, and what may join it."""

from __future__ import annotations

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.accesses import Reach, trips
from hloom_plugins.passes.fusion.profiles import Profile

_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}
_MOST_POSITIONS = 32
_SHORT_REDUCTION = 16
_MANY_ROWS = 16
_WORTH_THREADS = 1 << 17  # Elements.


class Group:
    """Grows from its root towards the parameters. It runs at its root's `time`."""

    def __init__(
        self, root: hlo.Instruction, time: int, profile: Profile, *, in_place: bool
    ) -> None:
        self.root, self.time, self._profile = root, time, profile
        self.members = {root: None}
        self.results = [root]
        self.product: hlo.Instruction | None = None
        self.update: hlo.Instruction | None = None
        """If the root updates an array in place, what it writes. The loops run over that."""
        self._feeds_product: set[hlo.Instruction] = set()
        if in_place and root.opcode in _UPDATE_OPERAND:
            self.update = root.operands[_UPDATE_OPERAND[root.opcode]]
        self.accesses = profile.accesses(self.update or root)
        if self.update is None:
            self.add(root)

    def add(self, inst: hlo.Instruction) -> None:
        self.members[inst] = None
        if self._profile.is_product(inst):
            self.product = inst
        if inst.opcode == "get-tuple-element":
            self.members[inst.operands[0]] = None
            return
        if inst is self.product or inst in self._feeds_product:
            self._feeds_product.update(inst.operands)
        self.accesses.add(inst)

    def add_sibling(self, inst: hlo.Instruction) -> None:
        """Compute another result of the root's shape in the same loops."""
        self.accesses.add_root(inst)
        self.results.append(inst)
        self.add(inst)

    def admits(self, inst: hlo.Instruction) -> bool:
        """Whether a kernel generator can take `inst` here, whatever that would cost."""
        accesses = self.accesses
        positions = accesses.positions.get(inst, {})
        if not 0 < len(positions) <= _MOST_POSITIONS or (
            self.update and inst is self.root.operands[0]
        ):
            return False
        if inst in self._feeds_product:
            return self._is_strided_view(inst)
        if self._profile.is_product(inst):
            has_loops = accesses.inner or accesses.stages or self.update or self.product
            is_plain = not has_loops and len(accesses.roots) == 1
            return is_plain and accesses.reach[inst] is Reach.EACH_ONCE and len(positions) == 1
        reduces = inst.opcode in indexing.REDUCTIONS
        if self.product or self.root.opcode == "scatter":  # These have loops of their own.
            return not reduces and accesses.stage_dims(inst) is None
        if reduces:
            if max(map(trips, positions)) == self._short_rows:
                return False  # On its own, it takes a row in each lane, and so do these loops.
            rows, work = min(map(trips, positions)), max(x.shape.size for x in inst.operands)
            if rows > accesses.shape.size and work >= _SHORT_REDUCTION * inst.shape.size:
                rows = 1  # Inside another reduction, it would lose its own loops to share out.
            shared = (trips(p) for x in accesses.inner for p in accesses.positions[x])
            if work > _WORTH_THREADS and not accesses.is_parallel(min(shared, default=rows), work):
                return False  # Each thread would repeat a reduction that is already here.
            return inst not in accesses.guarded and accesses.is_parallel(rows, work)
        return True

    def can_store(self, inst: hlo.Instruction) -> bool:
        """Whether this kernel would compute each element of `inst` once, and so can return it."""
        return (
            self.update is None
            and self.root.shape.is_array
            and inst not in self._feeds_product
            and self.accesses.reach[inst] >= Reach.ALL
            and self.evaluations(inst) <= inst.shape.size
        )

    def evaluations(self, inst: hlo.Instruction) -> int:
        if self.accesses.stage_dims(inst) is not None:
            return inst.shape.size
        return self.accesses.evaluations(inst)

    @property
    def _short_rows(self) -> int | None:
        """How many rows the result has, if they are many and short."""
        shape = self.accesses.shape
        minor = indexing.minor_dim(shape)
        row = 1 if minor is None else shape.dims[minor]
        rows = shape.size // row
        return rows if 1 < row <= self._profile.short_row and rows >= _MANY_ROWS else None

    def _is_strided_view(self, inst: hlo.Instruction) -> bool:
        return inst.opcode in indexing.VIEWS - {"broadcast", "copy", "reverse"} and all(
            indexing.memory_offset(read.operand.shape, read.position).is_affine
            for position in self.accesses.positions[inst]
            for read in indexing.reads(inst, position)
        )
