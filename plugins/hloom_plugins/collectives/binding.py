"""Give each custom call its kernel and its arguments. The evaluator's way to MPI is here too."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from hloom import hlo, runtime
from hloom_plugins.collectives import calls
from hloom_plugins.collectives.calls import Kind, Pattern
from hloom_plugins.collectives.kernels import AWAKE_NS, Call
from hloom_plugins.collectives.world import KERNEL, the_world

_MOVED = {1: "UINT8_T", 2: "UINT16_T", 4: "UINT32_T", 8: "UINT64_T", 16: "C_DOUBLE_COMPLEX"}
_AWAKE_NS_PER_BYTE = 10  # MPI moves data only while it is polled.


def native(inst: hlo.Instruction) -> tuple[int, Call]:
    kind = Kind.of(inst)
    call = Call() if kind is Kind.RANK else _begin(inst) if kind is Kind.BEGIN else _transfer(inst)
    return the_world().kernels[kind.name], call


def evaluate(inst: hlo.Instruction, *operands: Any) -> Any:
    """Run the same kernel on NumPy's arrays."""
    kernel, call = native(inst)
    result = np.empty(inst.shape.dims, inst.dtype.numpy) if inst.shape.is_array else ()
    arrays = [np.asarray(x, order="C") for x in (*operands, result)]
    KERNEL(kernel)((ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)), call)
    return result


def exchange(description: str, value: Any) -> list[Any]:
    world = the_world()
    world.join(calls.START_TIMEOUT)
    world.meet(f"evaluates {description}")
    return world.everyone.allgather(value)


def _begin(inst: hlo.Instruction) -> Call:
    config = calls.config_of(inst)
    program, devices = config["program"], hlo.Devices(*config["devices"])
    devices.require(runtime.job().size, program)
    world = the_world()
    world.join(config["start_timeout"])
    description = f"starts {program} on ({config['parameters']}), with digest {config['digest']}"
    call = world.call(description, (config["digest"], devices))
    call.patterns = list(map(Pattern.from_json, config["patterns"]))
    return call


def _transfer(inst: hlo.Instruction) -> Call:
    kind, world, given = Kind.of(inst), the_world(), inst.operands[0].shape
    pattern = Pattern.from_json(calls.config_of(inst)["pattern"])
    what = f"{kind} of {given.text(layouts=False)}"
    call = world.call(f"is at {inst.name}, the {what}", what, pattern)
    adds = kind in (Kind.ALL_REDUCE, Kind.REDUCE_SCATTER)
    datatype = calls.SUMMED[inst.dtype] if adds else _MOVED[inst.dtype.itemsize]
    call.datatype = getattr(world.mpi, datatype).handle
    call.count = min(given.size, inst.shape.size)
    if kind is Kind.ALL_TO_ALL:
        call.count //= max(map(len, pattern.ranks))
    if kind is Kind.PERMUTE and not pattern.sources_of(world.rank):
        call.bytes_to_clear = given.byte_size
    call.awake_ns = AWAKE_NS + _AWAKE_NS_PER_BYTE * max(given.byte_size, inst.shape.byte_size)
    return call
