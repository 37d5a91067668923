"""From LLVM IR to PTX, with libdevice, and from PTX to a cubin, with ptxas."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

import hloom
from hloom_plugins.backends.gpu.device import NoDeviceError
from hloom_plugins.backends.gpu.discovery import INSTALL

TRIPLE = "nvptx64-nvidia-cuda"

_LIBDEVICE, _PTXAS = "nvvm/libdevice/libdevice.10.bc", "bin/ptxas"
_KNOWN_TO_LLVM = 70, 75, 80, 86, 89, 90  # ptxas carries PTX forward to later GPUs.
_FIGURES = re.compile(
    r"Function properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int


class Cubin(NamedTuple):
    image: bytes
    usage: dict[str, Usage]
    """By kernel."""


def find_libdevice(flags: hloom.Flags) -> Path:
    if chosen := _data_dir(flags):
        if not (chosen / _LIBDEVICE).is_file():
            raise hloom.HloomError(f"xla_cuda_data_dir: there is no {chosen / _LIBDEVICE}")
        return chosen / _LIBDEVICE
    return _find(_LIBDEVICE, "xla_cuda_data_dir")


def find_ptxas(flags: hloom.Flags) -> Path:
    if flags.xla_ptxas_path:
        if not (found := shutil.which(Path(flags.xla_ptxas_path).expanduser())):
            raise hloom.HloomError(f"xla_ptxas_path: {flags.xla_ptxas_path} is no program")
        return Path(found)
    if (chosen := _data_dir(flags)) and (chosen / _PTXAS).is_file():
        return chosen / _PTXAS
    return _find(_PTXAS, "xla_ptxas_path")


def to_ptx(ir: str, capability: float, flags: hloom.Flags) -> str:
    known = [each for each in _KNOWN_TO_LLVM if each <= round(capability * 10)]
    if not known:
        raise hloom.UnsupportedError(f"hloom needs compute capability 7.0, not {capability}")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # PTX 8.1 lifts the limit of 512 arguments for a kernel.
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(f"sm_{known[-1]}", "+ptx81", 3)
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        module.verify()
        if "__nv_" in ir:
            _link(module, find_libdevice(flags), context)
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        pruning = llvm.create_new_module_pass_manager()
        pruning.add_global_dead_code_eliminate_pass()
        pruning.run(module, builder)
        builder.getModulePassManager().run(module, builder)
        return str(machine.emit_assembly(module))


def to_cubin(ptx: str, capability: float, flags: hloom.Flags) -> Cubin:
    ptxas = find_ptxas(flags)
    with tempfile.TemporaryDirectory(prefix="hloom") as folder:
        source, target = Path(folder, "module.ptx"), Path(folder, "module.cubin")
        source.write_text(ptx)
        command = [
            str(ptxas),
            "-v",
            f"-arch=sm_{round(capability * 10)}",
            str(source),
            "-o",
            str(target),
        ]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        except OSError as error:
            raise hloom.HloomError(f"cannot run {ptxas}: {error.strerror}") from None
        if done.returncode or not target.is_file():
            remarks = [line for line in done.stderr.splitlines() if " info " not in line]
            reason = next(iter(remarks), "it wrote no cubin").strip()
            raise hloom.HloomError(f"{ptxas} failed: {reason}")
        found = _FIGURES.findall(done.stderr)
        usage = {name: Usage(int(registers), int(spills)) for name, spills, registers in found}
        for name, figures in usage.items():
            hloom.vlog(1, "{} uses {} registers and spills {} bytes", name, *figures)
        return Cubin(target.read_bytes(), usage)


def _link(module: Any, libdevice: Path, context: Any) -> None:
    kernels = {function.name for function in module.functions if not function.is_declaration}
    try:
        library = llvm.parse_bitcode(libdevice.read_bytes(), context)
    except (OSError, RuntimeError):
        raise hloom.HloomError(f"{libdevice} is no LLVM bitcode that can be read") from None
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in kernels:
            function.linkage = "internal"


def _data_dir(flags: hloom.Flags) -> Path | None:
    chosen = flags.xla_cuda_data_dir or flags.xla_gpu_cuda_data_dir
    return Path(chosen).expanduser() if chosen else None


def _find(relative: str, flag: str) -> Path:
    for root in _toolkits():
        if (root / relative).is_file():
            return root / relative
    raise NoDeviceError(f"cannot find CUDA's {Path(relative).name}; {INSTALL}, or set --{flag}")


def _toolkits() -> Iterator[Path]:
    """NVIDIA's wheels come first, since the `cuda` extra chose their version."""
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from (Path(folder, name) for name in ("cu13", "cuda_nvcc"))
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    if ptxas := shutil.which("ptxas"):
        yield Path(ptxas).resolve().parent.parent
    yield Path("/usr/local/cuda")
