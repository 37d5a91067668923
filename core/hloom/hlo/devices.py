"""The devices that run a module together, and which of them take part in each collective."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from hloom.errors import HloomError, InvalidHloError
from hloom.hlo.graph import Instruction
from hloom.hlo.module import Module
from hloom.hlo.replica_groups import MOST_DEVICES

COLLECTIVES = frozenset({
    "all-gather", "all-reduce", "all-to-all", "collective-permute", "partition-id",
    "reduce-scatter", "replica-id",
})  # fmt: skip
"""The ops whose results depend on other devices, or on which device this is."""

_HEADER = "replica_count", "num_partitions"

Ranks = tuple[tuple[int, ...], ...]


def collectives_in(module: Module) -> list[Instruction]:
    return [x for c in module.computations for x in c.instructions if x.opcode in COLLECTIVES]


class Devices(NamedTuple):
    """A device's *rank* is `replica * partitions + partition`."""

    replicas: int = 1
    partitions: int = 1

    @staticmethod
    def of(module: Module, ranks: int) -> Devices:
        """What the header says, or else the replica groups. If neither tells, `ranks` devices."""
        if any(name in module.attrs for name in _HEADER):
            devices = Devices(*(_count(module, name) for name in _HEADER))
        else:
            devices = _implied(collectives_in(module), ranks)
        if devices.size > MOST_DEVICES:
            raise InvalidHloError(f"{module.name} is for more than {MOST_DEVICES} devices")
        return devices

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def require(self, ranks: int, program: str) -> None:
        if ranks != self.size:
            raise HloomError(
                f"{program} is for {self.size} device{'s' * (self.size != 1)}, but this job has "
                f"{ranks} rank{'s' * (ranks != 1)}; start it with mpiexec -n {self.size}"
            )

    def groups(self, inst: Instruction) -> Ranks:
        """The ranks that meet in an op with `replica_groups`, each in exactly one group."""
        copies, noun = self._numberings(inst)
        count = len(copies[0])
        groups = inst.attr("replica_groups") or [range(count)]
        if sorted(itertools.chain(*groups)) != list(range(count)):
            raise InvalidHloError(
                f"{inst.name}: replica_groups must list each of the module's {count} {noun} once"
            )
        if _spans_partitions(inst):
            ranks = [tuple(copy[i] for i in group for copy in copies) for group in groups]
        else:
            ranks = [tuple(copy[i] for i in group) for copy in copies for group in groups]
        for size in set(map(len, ranks)):
            if not _suits(inst, size):
                raise InvalidHloError(f"{inst.name}: its shapes do not fit a group of {size}")
        return tuple(ranks)

    def pairs(self, inst: Instruction) -> Ranks:
        """The source and the target of each move of a `collective-permute`, as ranks."""
        (copies, noun), pairs = self._numberings(inst), inst.attr("source_target_pairs")
        if (highest := max(itertools.chain(*pairs), default=0)) >= len(copies[0]):
            raise InvalidHloError(
                f"{inst.name}: source_target_pairs has {highest}, "
                f"but the module has {len(copies[0])} {noun}"
            )
        return tuple((copy[source], copy[target]) for copy in copies for source, target in pairs)

    def _numberings(self, inst: Instruction) -> tuple[Sequence[range], str]:
        """The ranks that an op's numbers stand for, in each place where it runs; and their noun."""
        ranks, step = range(self.size), self.partitions
        if inst.attr("use_global_device_ids"):
            return [ranks], "devices"
        if _numbers_partitions(inst):
            return [ranks[start : start + step] for start in ranks[::step]], "partitions"
        return [ranks[start::step] for start in range(step)], "replicas"


def _numbers_partitions(inst: Instruction) -> bool:
    has_channel = inst.attr("channel_id") is not None
    return has_channel and inst.opcode in ("all-to-all", "collective-permute")


def _spans_partitions(inst: Instruction) -> bool:
    """Whether each group of replicas takes in all of their partitions."""
    return inst.attr("channel_id") is not None and not _numbers_partitions(inst)


def _suits(inst: Instruction, size: int) -> bool:
    if inst.opcode == "all-reduce":
        return True
    if not inst.attr("dimensions"):
        return len(inst.operands) == size
    (d,) = inst.attr("dimensions")
    given = [x.shape.dims[d] for x in inst.operands]
    made = [shape.dims[d] for _, shape in inst.shape.leaves()]
    if inst.opcode == "all-to-all":
        return all(length % size == 0 for length in given)
    parts, wholes = (given, made) if inst.opcode == "all-gather" else (made, given)
    return [length * size for length in parts] == wholes


def _count(module: Module, name: str) -> int:
    text = module.attrs.get(name, "1")
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InvalidHloError(f"{module.name}: {name} must be a positive number, not {text}")
    return int(text)


def _implied(collectives: Sequence[Instruction], ranks: int) -> Devices:
    def needed(name: str) -> int:
        lists = {inst.attrs.get(name, ()) for inst in collectives}
        return max((number + 1 for groups in lists for g in groups for number in g), default=0)

    size = needed("replica_groups") or max(ranks, needed("source_target_pairs"))
    opcodes = {inst.opcode for inst in collectives}
    asks_partition = "partition-id" in opcodes and "replica-id" not in opcodes
    is_partitioned = asks_partition or any(map(_numbers_partitions, collectives))
    return Devices(1, size) if is_partitioned else Devices(size, 1)
