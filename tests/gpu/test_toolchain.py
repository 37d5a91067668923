"""PTX, cubins, and the flags that concern them. None of it needs a GPU."""

import json
import re
from pathlib import Path

import pytest

import hloom
from hloom import fuzzing
from hloom_plugins.backends.gpu import toolchain
from hloom_plugins.backends.gpu.device import NoDeviceError

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.hlo"
EXP = "x = f32[512,512] parameter(0)\nROOT y = f32[512,512] exponential(x)"


def flags_of(**flags):
    return hloom.Session("gpu", flags=flags).flags


@pytest.fixture(autouse=True)
def _toolkit():
    try:
        toolchain.find_ptxas(flags_of()), toolchain.find_libdevice(flags_of())
    except NoDeviceError as error:
        pytest.skip(str(error))


def assembled(module, capability=9.0, **flags):
    settings = {"xla_gpu_embed_ir": True, "xla_gpu_compute_capability": capability}
    ir = hloom.compile(module, "gpu-emulator", flags=settings).ir
    ptx = toolchain.to_ptx(ir, capability, flags_of(**flags))
    return ptx, toolchain.to_cubin(ptx, capability, flags_of(**flags))


@pytest.mark.parametrize("capability", [8.0, 9.0])
def test_the_example_net_assembles_without_spills(capability):
    ptx, cubin = assembled(hloom.load(DIGITS), capability)
    assert f".target sm_{capability * 10:.0f}" in ptx
    assert cubin.image.startswith(b"\x7fELF")
    assert set(cubin.usage) == set(re.findall(r"\.entry (\w+)", ptx)) != set()
    assert all(usage.registers and not usage.spilled_bytes for usage in cubin.usage.values())


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_programs_assemble(seed):
    ptx, cubin = assembled(fuzzing.generate(seed).module, [7.5, 8.0, 9.0, 12.0][seed % 4])
    assert len(cubin.usage) == ptx.count(".entry")


def test_loads_are_wide_and_libdevice_is_inlined(parse):
    ptx, _ = assembled(parse(EXP))
    assert re.search(r"ld\.global(\.nc)?\.v4", ptx)
    assert "ex2.approx" in ptx
    assert "call" not in ptx


def test_registers_and_spills_are_logged(parse, log):
    with hloom.log_levels("toolchain=1"):
        assembled(parse(EXP))
    assert re.search(r"hloom_y_0 uses \d+ registers and spills 0 bytes", "".join(log))


@pytest.mark.parametrize("flag", ["xla_cuda_data_dir", "xla_gpu_cuda_data_dir"])
def test_a_toolkit_can_be_named(tmp_path, flag):
    flags, libdevice = flags_of(**{flag: tmp_path}), tmp_path / "nvvm/libdevice/libdevice.10.bc"
    with pytest.raises(hloom.HloomError, match="there is no .*libdevice.10.bc"):
        toolchain.find_libdevice(flags)
    for path in libdevice, tmp_path / "bin/ptxas":
        path.parent.mkdir(parents=True)
        path.touch()
    assert toolchain.find_libdevice(flags) == libdevice
    assert toolchain.find_ptxas(flags) == tmp_path / "bin/ptxas"
    with pytest.raises(hloom.HloomError, match="libdevice.10.bc is no LLVM bitcode"):
        toolchain.to_ptx("declare float @__nv_expf(float)", 9.0, flags)


def test_ptxas_can_be_named(parse, tmp_path):
    ptxas = tmp_path / "ptxas"
    with pytest.raises(hloom.HloomError, match="xla_ptxas_path: .* is no program"):
        assembled(parse(EXP), xla_ptxas_path=ptxas)
    ptxas.write_text("#!/bin/sh\necho 'too old' >&2\nexit 1\n")
    ptxas.chmod(0o755)
    with pytest.raises(hloom.HloomError, match="ptxas failed: too old"):
        assembled(parse(EXP), xla_ptxas_path=ptxas)


def test_dumps_hold_the_ptx_and_the_debug_json(gpu_backend, parse, tmp_path):
    flags = {"xla_dump_to": tmp_path, "xla_gpu_dump_debug_json_to": tmp_path / "json"}
    assert hloom.compile(parse(EXP), gpu_backend, flags=flags).ir is None
    (ptx,), (ir,), (debug,) = (tmp_path.glob(x) for x in ("*.ptx", "*.ll", "json/*.json"))
    assert ".entry hloom_y_0" in ptx.read_text()
    assert "ptx_kernel" in ir.read_text()
    assert json.loads(debug.read_text())["buffer_assignment"]["buffer_allocations"]
