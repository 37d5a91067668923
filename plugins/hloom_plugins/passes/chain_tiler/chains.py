"""Find the instructions that pay to run together, and the dimension to cut them along."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import hloom
from hloom import hlo
from hloom.hlo import Instruction
from hloom_plugins.passes.chain_tiler.cuts import Cut, cuts

_REACH = 400
"""How far from its seed, in instructions, a chain may extend. This keeps the search linear."""
_SMALL_STEPS = 10
"""How many small values in a row may lie between large ones, as a row's sum does in a softmax."""
_COPY_COST, _REREAD_COST = 4, 0.25
"""For a byte copied in or out by blocks, and one that every block reads, against a byte saved."""


class Chain(NamedTuple):
    members: Mapping[Instruction, Cut]
    """Operands first. No path leaves the members and comes back."""
    extent: int
    block: int

    @property
    def outputs(self) -> list[Instruction]:
        members = self.members
        return [x for x in members if x.is_root or any(user not in members for user in x.users)]

    @property
    def inputs(self) -> list[tuple[Instruction, int | None]]:
        """What the members read from outside, and the dimension along which they cut it."""
        reads = (zip(x.operands, cut.operands, strict=True) for x, cut in self.members.items())
        return list(dict.fromkeys(r for each in reads for r in each if r[0] not in self.members))


def find_chains(computation: hlo.Computation, flags: hloom.Flags) -> list[Chain]:
    """Each chain begins after the end of the one before, so no two wait for each other."""
    products = (inst for inst in computation.instructions if inst.opcode == "dot")
    stored = (x for product in products for x in (product, *product.operands))
    seeds = {x for x in stored if x.shape.byte_size >= flags.chain_min_bytes}
    order = list(computation.post_order()) if seeds else []
    chains, free_from = [], 0
    for time, seed in enumerate(order):
        if seed in seeds and time >= free_from:
            first = max(free_from, time - _REACH)
            window = {inst: first + i for i, inst in enumerate(order[first : time + _REACH])}
            best = max(_chains_through(seed, window, flags), key=_saving, default=None)
            # Products run a little slower on blocks, so only a chain that waits for memory gains.
            if best and _saving(best) * flags.chain_flops_per_byte > _flops(best):
                chains.append(best)
                free_from = max(map(window.__getitem__, best.members)) + 1
    return chains


def _chains_through(
    seed: Instruction, window: Mapping[Instruction, int], flags: hloom.Flags
) -> Iterator[Chain]:
    for cut in cuts(seed):
        if cut.result is None or (extent := seed.shape.dims[cut.result]) == 1:
            continue
        members = _closed(_spread(seed, cut, window), window)
        _trim(members, seed)
        if seed in members:
            largest = max(x.shape.byte_size for x in members if _is_large(x, seed))
            block = _block_size(extent, max(extent * flags.chain_block_bytes // largest, 1))
            if 2 * block <= extent:
                yield Chain(members, extent, block)


def _is_large(inst: Instruction, seed: Instruction) -> bool:
    return 2 * inst.shape.size >= seed.shape.size


def _spread(
    seed: Instruction, cut: Cut, window: Mapping[Instruction, int]
) -> dict[Instruction, Cut]:
    """Carry a cut on to users, and back to the large values that they read."""
    found, pending = {seed: cut}, [(seed, 0)]

    def reach(inst: Instruction, options: Iterator[Cut], steps: int) -> None:
        if inst in window and inst not in found and (chosen := next(options, None)):
            found[inst] = chosen
            pending.append((inst, 0 if _is_large(inst, seed) else steps + 1))

    for inst, steps in pending:
        cut = found[inst]
        for operand, dim in zip(inst.operands, cut.operands, strict=True):
            if dim is not None and _is_large(operand, seed):
                reach(operand, (c for c in cuts(operand) if c.result == dim), steps)
        is_leaf = inst.opcode == "broadcast" and inst.operands[0] not in found
        if cut.result is not None and steps < _SMALL_STEPS and not is_leaf:
            for user in inst.users:
                position = user.operands.index(inst)
                reach(user, (c for c in cuts(user) if c.operands[position] == cut.result), steps)
    return found


def _closed(
    found: Mapping[Instruction, Cut], window: Mapping[Instruction, int]
) -> dict[Instruction, Cut]:
    """Leave out whatever needs more of a member than the block at hand."""
    members: dict[Instruction, Cut] = {}
    later: set[Instruction] = set()
    for inst in window:
        waits = not later.isdisjoint(inst.predecessors)
        is_fed = any(x in members for x in inst.operands)
        if inst in found and not waits and (is_fed or inst.opcode != "broadcast"):
            reads = zip(inst.operands, found[inst].operands, strict=True)
            if all(d is not None and d == members[x].result for x, d in reads if x in members):
                members[inst] = found[inst]
                continue
        if waits or is_fed:
            later.add(inst)
    return members


def _trim(members: dict[Instruction, Cut], seed: Instruction) -> None:
    """Drop the ends that neither consume a large value nor fuse into what does."""
    for inst in reversed(list(members)):
        if not any(user in members for user in inst.users):
            sources = [x for x in inst.operands if x in members]
            consumes = any(_is_large(x, seed) and x.opcode != "broadcast" for x in sources)
            is_epilogue = inst.is_elementwise or inst.opcode == "transpose"
            if not (consumes or (is_epilogue and any(len(x.users) == 1 for x in sources))):
                del members[inst]


def _block_size(extent: int, most: int) -> int:
    """Prefer a size that leaves no remainder, which would need kernels of its own."""
    sizes = range(min(most, extent), most // 2, -1)
    return max(sizes, key=lambda n: (extent % n == 0, n % 16 == 0), default=extent)


def _saving(chain: Chain) -> float:
    """Bytes of traffic to memory that the loop saves, less those that it adds."""
    members, outputs = chain.members, chain.outputs
    products = (inst for inst in members if inst.opcode == "dot")
    # Fusion keeps the other values out of memory anyway.
    stored = {x for product in products for x in (product, *product.operands) if x in members}
    saved = sum(x.shape.byte_size for x in stored.difference(outputs))
    moved = [(x, dim) for x, dim in chain.inputs if x.opcode not in ("broadcast", "iota")]
    moved += [(x, members[x].result) for x in outputs for _ in ("cleared", "written")]
    copied = sum(x.shape.byte_size for x, dim in moved if dim is not None)
    repeated = sum(x.shape.byte_size for x, dim in moved if dim is None)
    return saved - copied * _COPY_COST - repeated * (chain.extent / chain.block) * _REREAD_COST


def _flops(chain: Chain) -> int:
    return sum(
        2 * x.shape.size * math.prod(x.operands[0].shape.dims[d] for d in contracted)
        for x in chain.members
        if (contracted := x.attrs.get("lhs_contracting_dims"))
    )
