"""Find the device that a compilation is for."""

from __future__ import annotations

import importlib.util

import hloom
from hloom_plugins.backends.gpu.device import Device, NoDeviceError

GPU, EMULATOR = BACKENDS = "gpu", "gpu-emulator"
INSTALL = "install hloom with its `cuda` extra"


def open_device(backend: str) -> Device:
    """Return the back end's one device, or say what is missing."""
    if backend == EMULATOR:
        from hloom_plugins.backends.gpu.emulator.device import emulated_device

        return emulated_device()
    if not importlib.util.find_spec("pycuda"):
        raise NoDeviceError(f"the gpu back end needs PyCUDA; {INSTALL}")
    from hloom_plugins.backends.gpu.cuda.device import cuda_device

    return cuda_device()


def device_if_any(flags: hloom.Flags) -> Device | None:
    """The passes also work without a device, for `hloom opt`."""
    try:
        return open_device(flags.backend) if flags.backend in BACKENDS else None
    except NoDeviceError:
        return None


def capability(flags: hloom.Flags) -> float:
    """The compute capability to optimize for."""
    flag = flags["xla_gpu_compute_capability"]
    device = device_if_any(flags) if flag.source == "default" else None
    return float((device and device.capability) or flag.value)
