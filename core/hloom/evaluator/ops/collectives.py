"""Collectives: every rank learns the operands of all the others, and works out its own result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from hloom import hlo
from hloom.errors import UnsupportedError
from hloom.evaluator.custom_calls import CustomCalls
from hloom.evaluator.engine import op, vectorized
from hloom.evaluator.values import Array, Value, convert, dtype_of, widened
from hloom.hlo import Instruction
from hloom.runtime.ranks import job

_running: ContextVar[tuple[hlo.Devices, str]] = ContextVar("the devices, and the module's name")


@contextlib.contextmanager
def among_ranks(module: hlo.Module) -> Iterator[None]:
    """Let the block evaluate a module's collectives. Every rank must enter it."""
    if not hlo.collectives_in(module):
        yield
        return
    devices = hlo.Devices.of(module, job().size)
    devices.require(job().size, module.name)
    token = _running.set((devices, f"{module.name} ({hlo.structure_key(module.entry).hex()[:8]})"))
    try:
        yield
    finally:
        _running.reset(token)


@op("replica-id", "partition-id")
def device_id(inst: Instruction) -> Array:
    replica, partition = divmod(job().rank, _running.get()[0].partitions)
    return np.array(replica if inst.opcode == "replica-id" else partition, np.uint32)


@op("all-reduce")
def all_reduce(inst: Instruction, *operands: Array) -> Value:
    _, parts = _in_group(inst, operands)
    return _result(inst, [_reduced(inst, arrays) for arrays in parts])


@op("reduce-scatter")
def reduce_scatter(inst: Instruction, *operands: Array) -> Value:
    (place, parts), (d,) = _in_group(inst, operands), inst.attr("dimensions")
    return _result(inst, [np.split(_reduced(inst, xs), len(xs), d)[place] for xs in parts])


@op("all-gather")
def all_gather(inst: Instruction, *operands: Array) -> Value:
    _, parts = _in_group(inst, operands)
    return _result(inst, [np.concatenate(xs, *inst.attr("dimensions")) for xs in parts])


@op("all-to-all")
def all_to_all(inst: Instruction, *operands: Array) -> Value:
    place, parts = _in_group(inst, operands)
    if not inst.attr("dimensions"):
        return parts[place]
    (d,) = inst.attr("dimensions")
    mine = ([np.split(x, len(xs), d)[place] for x in xs] for xs in parts)
    return _result(inst, [np.concatenate(blocks, d) for blocks in mine])


@op("collective-permute")
def collective_permute(inst: Instruction, *operands: Array) -> Value:
    sources = {target: source for source, target in _running.get()[0].pairs(inst)}
    everyone, source = _exchanged(inst, operands), sources.get(job().rank)
    zeros = (np.zeros_like(x) for x in operands)
    return _result(inst, list(zeros if source is None else everyone[source]))


def _exchanged(inst: Instruction, operands: tuple[Array, ...]) -> list[Any]:
    if job().size == 1:
        return [operands]
    if (exchange := CustomCalls.current().exchange) is None:
        raise UnsupportedError(f"cannot evaluate {inst.name}: no plugin connects the ranks")
    return exchange(f"{inst.opcode} {inst.shape} in {_running.get()[1]}", operands)


def _in_group(
    inst: Instruction, operands: tuple[Array, ...]
) -> tuple[int, list[tuple[Array, ...]]]:
    """This rank's place in its group, and for each operand its value on each member."""
    rank = job().rank
    group = next(group for group in _running.get()[0].groups(inst) if rank in group)
    everyone = _exchanged(inst, operands)
    return group.index(rank), list(zip(*(everyone[member] for member in group), strict=True))


def _reduced(inst: Instruction, arrays: tuple[Array, ...]) -> Array:
    dtype = dtype_of(arrays[0])
    if hlo.reducer_opcode(inst.attr("to_apply")) == "add":  # A sum is rounded once, at its end.
        arrays = tuple(map(widened, arrays))
    combine = vectorized(hlo.reducer_for(inst, dtype_of(arrays[0])))
    return convert(functools.reduce(lambda a, b: combine(a, b)[0], arrays), dtype)


def _result(inst: Instruction, arrays: list[Array]) -> Value:
    return tuple(arrays) if inst.shape.is_tuple else arrays[0]
