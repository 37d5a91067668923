"""Choosing among the libraries' routines, by timing them on the device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import hloom
from hloom import hlo
from hloom_plugins.backends.gpu.device import Device, Routine
from hloom_plugins.backends.gpu.matmuls import Matmul
from hloom_plugins.convolution import Algorithm, Buffers, ConvCall

_ALIGNMENT = 256


def is_timing(flags: hloom.Flags) -> bool:
    """Timings vary from run to run, and so would the bits of the routines that they choose."""
    return flags.xla_gpu_autotune_level > 0 and not flags.xla_gpu_deterministic_ops


def convolution_algorithms(device: Device, call: ConvCall, flags: hloom.Flags) -> list[Algorithm]:
    """The picker's candidates. Their cost is their rank in cuDNN's own estimate."""
    needs_all = flags.xla_gpu_load_autotune_results_from or flags.conv_algorithm
    count = flags.xla_gpu_autotune_max_solutions if is_timing(flags) or needs_all else 1
    with device.active():
        found = device.convolutions(call, deterministic=flags.xla_gpu_deterministic_ops)
        fitting = (each for each in found if each.scratch_bytes <= flags.conv_scratch_limit)
        routines = list(itertools.islice(fitting, count or None))
    return [
        Algorithm(x.name, rank, x.scratch_bytes, functools.partial(_trial, device, x))
        if len(routines) > 1
        else Algorithm(x.name, rank, x.scratch_bytes)
        for rank, x in enumerate(routines)
    ]


def chosen_convolution(device: Device, call: ConvCall, flags: hloom.Flags) -> Routine:
    """The routine that the picker recorded, if this device has it, or else cuDNN's favourite."""
    for name in (call.config.algorithm, None):
        found = device.convolutions(call, deterministic=flags.xla_gpu_deterministic_ops, named=name)
        if routine := next(found, None):
            return routine
    raise hloom.UnsupportedError("cuDNN has no plan for it, and gpu-conv-expander did not run")


def fastest_product(
    device: Device, matmul: Matmul, body: hlo.Computation, flags: hloom.Flags
) -> Routine | None:
    routines = device.products(matmul)[: flags.xla_gpu_autotune_max_solutions or None]
    if len(routines) < 2 or not is_timing(flags):
        return next(iter(routines), None)
    blocks = [device.allocate(x.shape.byte_size) for x in (*body.parameters, body.root)]
    addresses = [*(block.address for block in blocks), 0]

    def seconds(routine: Routine) -> float:
        work = functools.partial(routine.run, addresses)
        device.perform(work)
        return min(device.seconds(work) for _ in range(2))

    return min(routines, key=seconds)


def _trial(device: Device, routine: Routine, buffers: Buffers) -> Callable[[], float]:
    """Mirror each array on the device with the guard bytes around it, which the picker checks."""
    mirrors, addresses = [], []
    with device.active():
        for array in (*buffers.operands, buffers.result, buffers.scratch):
            block = array if array.base is None else array.base
            offset = array.ctypes.data - block.ctypes.data
            memory = device.allocate(block.nbytes + _ALIGNMENT)
            start = memory.address + -offset % _ALIGNMENT
            device.upload(start, block)
            mirrors.append((memory, start, block))
            addresses.append(start + offset)
    work = functools.partial(routine.run, addresses)
    has_run = False

    def run() -> float:
        nonlocal has_run
        with device.active():
            if not has_run:
                has_run = True
                device.perform(work)
                for _, start, block in mirrors:
                    device.download(start, block)
            return device.seconds(work)

    return run
