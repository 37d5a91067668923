"""Reading the instructions that follow a convolution."""

from __future__ import annotations

from collections.abc import Iterator

from hloom import hlo


def followers(inst: hlo.Instruction) -> Iterator[hlo.Instruction]:
    """Yield the only user of `inst`, then that one's, while no one else needs those between."""
    while len(inst.users) == 1 and not inst.is_root and not _is_ordered(inst):
        (user,) = inst.users
        if user.operands.count(inst) > 1 or _is_ordered(user):
            return
        yield user
        inst = user


def _is_ordered(inst: hlo.Instruction) -> bool:
    return bool(inst.control_predecessors or inst.control_successors)


def per_feature(x: hlo.Instruction, feature: int) -> hlo.Instruction | None:
    """If `x` varies along no dimension but `feature`: its one value, or one for each feature."""
    axis: int | None = feature
    while x.opcode == "broadcast":
        places = x.attr("dimensions")
        x, axis = x.operands[0], places.index(axis) if axis in places else None
    if x.shape.size != (1 if axis is None else x.shape.dims[axis]):
        return None
    while x.opcode == "reshape" or (x.opcode == "broadcast" and _keeps_order(x)):
        x = x.operands[0]
    return x


def _keeps_order(broadcast: hlo.Instruction) -> bool:
    """Whether it repeats one value, or only puts dimensions of size 1 around a vector."""
    source = broadcast.operands[0].shape
    return source.size == 1 or broadcast.shape.size in source.dims
