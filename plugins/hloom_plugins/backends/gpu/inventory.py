"""The `hloom devices` command."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable

import click

import hloom
from hloom.cli import session_command
from hloom_plugins.backends.gpu import discovery


@session_command
def devices(session: hloom.Session) -> None:
    """Say which devices and CUDA libraries were found, and what is missing."""
    from hloom_plugins.backends.gpu import toolchain
    from hloom_plugins.backends.gpu.cuda import cublas, cudnn

    probes: dict[str, Callable[[], object]] = {
        "cpu": lambda: f"{platform.machine()}, {os.cpu_count()} cores",
        "gpu": lambda: discovery.open_device(discovery.GPU).name,
        "ptxas": lambda: toolchain.find_ptxas(session.flags),
        "libdevice": lambda: toolchain.find_libdevice(session.flags),
        "cuDNN": cudnn.version,
        "cuBLASLt": cublas.version,
    }
    for name, probe in probes.items():
        try:
            found = str(probe())
        except hloom.HloomError as error:
            found = f"missing: {error}"
        click.echo(f"{name:11}{found}")
