"""Arrays that stay on the device. They come and go through `__cuda_array_interface__`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

import hloom
from hloom import hlo, runtime
from hloom_plugins.backends.gpu.device import Device, Memory


class DeviceArray:
    """A result. CuPy, PyTorch and JAX take it without a copy, and `np.asarray` downloads it."""

    def __init__(self, device: Device, shape: hlo.Shape) -> None:
        self._device, self._shape = device, shape
        self.memory: Memory = device.allocate(shape.byte_size)
        self.shape, self.dtype = shape.dims, shape.dtype.numpy

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.memory.address if self._shape.size else 0, False),
            "strides": None if self._shape.is_row_major else _byte_strides(self._shape),
            "stream": self._device.stream,
        }

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the device cannot reach NumPy without a copy")
        with self._device.active():
            return np.asarray(downloaded(self._device, self.memory.address, self._shape), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self._shape.text(layouts=False)})"


class Borrowed(NamedTuple):
    """Somebody else's array on the device."""

    address: int
    stream: int | None
    """The stream that produces it, if its owner says so."""


def is_on_device(value: object) -> bool:
    # JAX's arrays have the attribute even in host memory, where reading it fails.
    return not isinstance(value, np.ndarray) and hasattr(value, "__cuda_array_interface__")


def stand_in(value: Any) -> Any:
    """The value with each device array replaced by one of its type and shape, for checking."""
    if isinstance(value, tuple | list) and any(map(_holds_device_array, value)):
        return tuple(map(stand_in, value))
    if not is_on_device(value):
        return value
    interface = value.__cuda_array_interface__
    own = getattr(value, "dtype", None)  # The interface has no spelling for bfloat16.
    dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
    return np.broadcast_to(np.zeros((), dtype), interface["shape"])


def borrow(device: Device, value: Any, shape: hlo.Shape, place: str) -> Borrowed:
    interface = value.__cuda_array_interface__
    address, wanted = interface["data"][0], _byte_strides(shape)
    given = interface.get("strides") or _byte_strides(shape.with_default_layout())
    if any(a != b and size > 1 for a, b, size in zip(given, wanted, shape.dims, strict=True)):
        raise hloom.HloomError(f"{place} must have the strides {wanted}, not {tuple(given)}")
    if interface.get("mask") is not None:
        raise hloom.HloomError(f"{place} is a masked array, which hloom cannot take")
    if shape.size and not device.holds(address):
        raise hloom.HloomError(f"{place} is not in the memory of {device.name}")
    return Borrowed(address, interface.get("stream"))


def downloaded(device: Device, address: int, shape: hlo.Shape) -> NDArray[Any]:
    try:
        array = np.empty(runtime.memory_dims(shape), shape.dtype.numpy)
    except MemoryError:
        raise hloom.HloomError(f"out of memory: a result takes {shape.byte_size} bytes") from None
    device.download(address, array)
    return runtime.from_memory_order(array, shape)


def _holds_device_array(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_device_array, value))
    return is_on_device(value)


def _byte_strides(shape: hlo.Shape) -> tuple[int, ...]:
    return tuple(stride * shape.dtype.itemsize for stride in shape.strides)
