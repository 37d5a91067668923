"""What a user is told when something cannot run."""

import types

import pytest

import hloom
from hloom_plugins.backends.gpu.cuda import device as cuda


@pytest.fixture
def without(monkeypatch):
    """Pretend that PyCUDA is absent, or that importing its driver fails with a message."""

    def without(message):
        def fail(name):
            raise ImportError(message)

        monkeypatch.setattr("importlib.util.find_spec", lambda name: message and name == "pycuda")
        monkeypatch.setattr(cuda.libraries, "importlib", types.SimpleNamespace(import_module=fail))
        monkeypatch.setattr(cuda, "_open", cuda._open.__wrapped__)

    return without


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (None, "needs PyCUDA; install hloom with its `cuda` extra"),
        ("libcuda.so.1: cannot open shared object file", "no NVIDIA driver"),
    ],
)
def test_without_a_gpu_nothing_runs_and_the_remedy_is_named(cli, without, failure, message):
    without(failure)
    assert message in cli("run", "redundant.hlo", "--backend", "gpu", exit_code=1).output
    lines = dict(line.split(maxsplit=1) for line in cli("devices").output.splitlines())
    assert list(lines) == ["cpu", "gpu", "ptxas", "libdevice", "cuDNN", "cuBLASLt"]
    assert lines["gpu"].startswith("missing: ")
    assert message in lines["gpu"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ROOT sparse = f32[4,4]{1,0:D(D,C)} parameter(0)", r"sparse, of shape .*: sparse layouts"),
        (
            "x = f32[4,4] parameter(0)\nROOT factor = f32[4,4] cholesky(x)",
            "factor, .* cpu back end",
        ),
        ('ROOT mine = f32[] custom-call(), custom_call_target="f"', "mine, .* custom call 'f'"),
    ],
)
def test_the_support_checker_names_the_instruction(parse, text, message):
    with pytest.raises(hloom.UnsupportedError, match=f"cannot run {message}"):
        hloom.optimize(parse(text), backend="gpu")


def test_the_back_end_refuses_by_itself_too(parse):
    module = parse("x = f32[4,4] parameter(0)\nROOT factor = f32[4,4] cholesky(x)")
    with pytest.raises(hloom.UnsupportedError, match="cannot run factor: there is no kernel"):
        hloom.compile(module, "gpu-emulator", flags={"xla_disable_all_hlo_passes": True})
