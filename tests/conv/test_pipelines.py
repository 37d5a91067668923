"""The passes together, as the configs assemble them."""

import json

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.convolution import Kind

F32 = hlo.DType.F32


def block(*, frozen):
    """A residual block in NCHW, with batch norm as a scale and a shift, and uneven padding."""
    rng = np.random.default_rng(0)
    parameters = [hlo.parameter(0, hlo.Shape.array(F32, (2, 3, 9, 9)))]

    def weight(*dims):
        if frozen:
            return hlo.constant(rng.normal(size=dims), F32)
        parameters.append(hlo.parameter(len(parameters), hlo.Shape.array(F32, dims)))
        return parameters[-1]

    def layer(x, size):
        window = [hlo.WindowDim(size, low=(size - 1) // 2, high=size // 2)] * 2
        y = hlo.convolution(x, weight(16, x.shape.dims[1], size, size), window, "bf01_oi01->bf01")
        scale, shift = (hlo.broadcast(weight(16), y.shape.dims, [1]) for _ in range(2))
        return hlo.add(hlo.multiply(y, scale), shift)

    def relu(x):
        return hlo.maximum(x, hlo.zeros_like(x))

    stem = relu(layer(parameters[0], 4))
    root = relu(hlo.add(layer(relu(layer(stem, 1)), 3), stem))
    return hlo.Module("block", hlo.Computation("main", root, parameters))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_frozen_block_is_three_calls_and_no_arithmetic(backend, calls_in):
    module = block(frozen=True)
    result = hloom.optimize(module, backend=backend)
    calls = calls_in(result)
    assert [call.kind for call in calls] == [Kind.FUSED_FORWARD] * 3
    assert all(call.config.algorithm and call.config.activation_mode == "kRelu" for call in calls)
    assert {x.opcode for x in result.post_order() if x.is_elementwise} <= {"copy"}
    arguments = random_arguments(module, 0)
    assert mismatch(hloom.evaluate(result, *arguments), hloom.evaluate(module, *arguments)) is None


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize(
    "left_out",
    ["", "conv-rewriter", "pad-insertion", "fused-relu-rewriter", "algorithm-picker", "fusion"],
)
def test_leaving_out_a_pass_costs_the_cpu_only_speed(left_out, frozen):
    module = block(frozen=frozen)
    program = hloom.compile(module, flags={"xla_disable_hlo_passes": left_out})
    arguments = random_arguments(module, 0)
    assert mismatch(program(*arguments), hloom.evaluate(module, *arguments)) is None


@pytest.mark.filterwarnings("error")  # A dropped algorithm would be a faulty kernel.
@pytest.mark.parametrize("frozen", [True, False])
def test_the_cpu_times_its_algorithms_and_reuses_the_results(frozen, tmp_path, calls_in):
    module, path = block(frozen=frozen), tmp_path / "tuning.json"
    flags = {"xla_cpu_autotune_level": 4, "xla_cpu_dump_autotune_results_to": path}
    tuned = hloom.optimize(module, flags=flags)
    (entries,) = json.loads(path.read_text())["devices"].values()
    assert len(entries) == 3
    assert sorted(call.config.algorithm for call in calls_in(tuned)) == sorted(
        e["algorithm"] for e in entries.values()
    )
    assert str(hloom.optimize(module, flags={"xla_cpu_load_autotune_results_from": path})) == str(
        tuned
    )


def test_a_missing_file_of_results_is_an_error(tmp_path):
    with pytest.raises(hloom.HloomError, match="cannot read .*absent.json"):
        hloom.optimize(
            block(frozen=False),
            flags={"xla_cpu_load_autotune_results_from": tmp_path / "absent.json"},
        )


def test_the_cpu_runs_what_was_optimized_for_the_gpu():
    module = block(frozen=True)
    program = hloom.compile(hloom.optimize(module, backend="gpu"))
    arguments = random_arguments(module, 0)
    assert mismatch(program(*arguments), hloom.evaluate(module, *arguments)) is None


def test_the_gpu_optimizes_without_a_device(cli, tmp_path, layout_rule):
    (tmp_path / "block.hlo").write_text(str(block(frozen=False)))
    output = cli("opt", "block.hlo", "--backend", "gpu").output
    assert output.count('custom_call_target="__cudnn$convForward"') == 3
    assert ("{1,3,2,0}" in output) == (layout_rule == "default-rule")
    assert (
        "{1,3,2,0}"
        not in cli("opt", "block.hlo", "--backend=gpu", "--xla_gpu_compute_capability=8.6").output
    )


@pytest.mark.parametrize("frozen", [True, False])
def test_a_block_runs_on_the_gpu(gpu_backend, frozen):
    module = block(frozen=frozen)
    arguments = random_arguments(module, 0)
    got, want = hloom.compile(module, gpu_backend)(*arguments), hloom.evaluate(module, *arguments)
    assert mismatch(got, want, tolerance=1e-2 if gpu_backend == "gpu" else None) is None  # TF32.
