"""Compile a module for a GPU, and call the result with arrays from the host or the device."""

from __future__ import annotations

import array
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import hloom
from hloom import hlo, runtime
from hloom_plugins.backends.gpu import arrays, chains
from hloom_plugins.backends.gpu.device import Device, Memory
from hloom_plugins.backends.gpu.lowering import Lowering
from hloom_plugins.backends.gpu.replay import Player
from hloom_plugins.backends.gpu.shortcut import Shortcut
from hloom_plugins.backends.gpu.site import finished_ir
from hloom_plugins.backends.gpu.threads import ALIGNMENT


class GpuExecutable(runtime.Executable):
    """Its results stay on the device if any argument is there."""

    def __init__(self, compilation: hloom.Compilation, device: Device) -> None:
        super().__init__(compilation.module)
        self._device, lowering = device, Lowering(device, compilation.flags)
        with device.active():
            self.plan = plan = runtime.plan(self.module, lowering.describe)
            steps = chains.chained(lowering.code, plan.steps)
            text = finished_ir(lowering.code, chains.launches(steps))
            compilation.emit("ll", text)
            self.ir = text if compilation.flags.xla_gpu_embed_ir else None
            launcher = device.load(text, compilation)
            self._passed = [b for b in plan.buffers if b.kind in ("parameter", "result")]
            fixed = self._place(plan)
            places = {buffer: place for place, buffer in enumerate([*self._passed, *fixed])}
            self._player = Player(device, steps, places, list(fixed.values()), launcher)
        self._shortcut = Shortcut(device, self._player, len(self._passed))
        self.native = self._shortcut.entry

    def _place(self, plan: runtime.Plan) -> dict[runtime.Buffer, int]:
        """Put the constants on the device for good, with the arena after them."""
        constants = [b for b in plan.buffers if b.kind == "constant"]
        self._memory, (*starts, arena) = self._allocate(
            [*(b.size for b in constants), plan.arena_size]
        )
        for buffer, start in zip(constants, starts, strict=True):
            self._device.upload(start, np.ascontiguousarray(buffer.contents))
        temporaries = {b: arena + b.offset for b in plan.buffers if b.kind == "temporary"}
        return dict(zip(constants, starts, strict=True)) | temporaries

    def _allocate(self, sizes: Sequence[int]) -> tuple[Memory, list[int]]:
        *offsets, total = itertools.accumulate((-(-size // 256) * 256 for size in sizes), initial=0)
        memory = self._device.allocate(total)
        return memory, [memory.address + offset for offset in offsets]

    @functools.cached_property
    def _staging(self) -> tuple[Memory, list[int]]:
        """Room for arrays from the host. Its addresses never change, so graphs replay."""
        return self._allocate([buffer.size for buffer in self._passed])

    def __call__(self, *arguments: Any) -> Any:
        checked = self._checker.checked(list(map(arrays.stand_in, arguments)))
        return self.run(list(map(_with_device_arrays, checked, arguments)))

    def run(self, arguments: list[Any]) -> Any:
        device, parameters = self._device, self.signature.parameters
        given = list(runtime.arrays_in(arguments, hlo.Shape.tuple_of(parameters)))
        shapes = [leaf for _, leaf in self.signature.result.leaves() if leaf.is_array]
        with device.active():
            borrowed = {
                number: arrays.borrow(device, value, shape, f"array {number} of the arguments")
                for number, (value, shape) in enumerate(given)
                if arrays.is_on_device(value)
            }
            streams = {each.stream for each in borrowed.values()}
            self._meet(streams)
            addresses = [
                self._address(number, borrowed.get(number, value), shape)
                for number, (value, shape) in enumerate(given)
            ]
            results: list[Any]
            if borrowed:
                results = [arrays.DeviceArray(device, shape) for shape in shapes]
                addresses += [result.memory.address for result in results]
            else:
                addresses += self._staging[1][len(given) :]
            self._player.play(array.array("Q", addresses).tobytes())
            self._meet(streams)  # Their owners may free or change the arguments from now on.
            if not borrowed:
                places = zip(addresses[len(given) :], shapes, strict=True)
                results = [arrays.downloaded(device, *place) for place in places]
        return runtime.assembled(self.signature.result, iter(results))

    def _meet(self, streams: set[int | None]) -> None:
        """Order our work with that of each stream. For an unknown one, wait for everything."""
        for stream in streams:
            if stream is None:
                self._device.synchronize()
            else:
                with self._device.active(stream):
                    pass

    def _address(self, number: int, value: Any, shape: hlo.Shape) -> int:
        device = self._device
        if isinstance(value, arrays.Borrowed) and value.address % ALIGNMENT == 0:
            return value.address
        staged = self._staging[1][number]
        if isinstance(value, arrays.Borrowed):
            device.perform(lambda: device.copier(shape.byte_size)([value.address, staged]))
        else:
            device.upload(staged, np.ascontiguousarray(runtime.to_memory_order(value, shape)))
        return staged


def _with_device_arrays(checked: Any, original: Any) -> Any:
    if isinstance(checked, tuple):
        return tuple(map(_with_device_arrays, checked, original))
    return original if arrays.is_on_device(original) else checked
