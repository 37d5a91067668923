"""Loading NVIDIA's shared libraries and Python modules, with a remedy for each missing one."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

from hloom_plugins.backends.gpu.device import NoDeviceError
from hloom_plugins.backends.gpu.discovery import INSTALL


def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        if "libcuda.so" in str(error):
            raise NoDeviceError("there is no NVIDIA driver (libcuda.so.1); install one") from None
        raise NoDeviceError(f"cannot import {name} ({error}); {INSTALL}") from None


def shared_library(name: str) -> ctypes.CDLL:
    """Find a library in NVIDIA's wheels or in a toolkit, and load it with those that it needs."""
    pathfinder = module("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError):
        raise NoDeviceError(f"cannot load NVIDIA's library {name}; {INSTALL}") from None
