"""Choosing among cuDNN's plans. On the emulator, the plans are made up."""

import json

import pytest

import hloom
from hloom_plugins.backends.gpu import discovery
from hloom_plugins.backends.gpu.device import Routine
from hloom_plugins.convolution import ConvCall, Kind

LAYER = """
    x = f32[2,8,8,16] parameter(0)
    w = f32[3,3,16,16] parameter(1)
    b = f32[16] parameter(2)
    conv = f32[2,8,8,16] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, operand_precision={highest,highest}
    bs = f32[2,8,8,16] broadcast(b), dimensions={3}
    ROOT y = f32[2,8,8,16] add(conv, bs)"""


def calls_in(program):
    return list(filter(None, map(ConvCall.of, program.module.post_order())))


@pytest.fixture
def offer(gpu_backend, monkeypatch):
    """Replace the device's plans by `plans(call, its own first)`."""
    device = discovery.open_device(gpu_backend)

    def offer(plans, real=device.convolutions):
        def convolutions(call, *, deterministic, named=None):
            own = next(real(call, deterministic=deterministic))
            return (each for each in plans(call, own) if named in (None, each.name))

        monkeypatch.setattr(device, "convolutions", convolutions)
        return device

    return offer


def slow(own):
    return Routine(
        "slow", lambda addresses: [own.run(addresses) for _ in range(30)], own.scratch_bytes
    )


def test_the_fastest_plan_is_picked_saved_and_loaded(checked, offer, tmp_path):
    device = offer(
        lambda call, own: [
            slow(own),
            own._replace(name="quick", scratch_bytes=own.scratch_bytes + 512),
        ]
    )
    path = tmp_path / "tuning.json"
    (call,) = calls_in(checked(LAYER, xla_gpu_dump_autotune_results_to=path))
    assert (call.config.algorithm, call.scratch_bytes >= 512) == ("quick", True)
    assert list(json.loads(path.read_text())["devices"]) == [device.name]
    untimed = {"xla_gpu_autotune_level": 0}
    for flags, picked in (
        (untimed, "slow"),
        ({"xla_gpu_deterministic_ops": True}, "slow"),
        (untimed | {"xla_gpu_load_autotune_results_from": path}, "quick"),
    ):
        assert calls_in(checked(LAYER, **flags))[0].config.algorithm == picked


def test_a_plan_that_strays_on_the_device_is_dropped(checked, offer):
    def plans(call, own):
        def stray(addresses):
            own.run(addresses)
            device.copier(4)([addresses[0], addresses[-2] + call.result.byte_size])

        return [own._replace(name="stray", run=stray), slow(own)]

    device = offer(plans)
    with pytest.warns(RuntimeWarning, match="'stray'.* wrote outside its result"):
        assert calls_in(checked(LAYER))[0].config.algorithm == "slow"


def test_a_fused_call_with_no_plan_is_taken_apart(checked, offer):
    offer(lambda call, own: [own] * (call.kind is Kind.FORWARD))
    assert [call.kind for call in calls_in(checked(LAYER))] == [Kind.FORWARD]


def test_a_call_with_no_plan_at_all_is_generated(checked, offer, launches):
    offer(lambda call, own: [])
    assert None not in launches(checked(LAYER))
    with pytest.raises(hloom.UnsupportedError, match="cuDNN has no plan"):
        checked(LAYER, xla_disable_hlo_passes="gpu-conv-expander,algorithm-picker")
