import collections
import io
import json
import sys
import types

import numpy as np
import pytest

import hloom
from hloom_plugins.convolution import Algorithm, ConvCall
from hloom_plugins.passes.algorithm_picker import trials

PASSES = ["algorithm-picker", "tuple-simplifier"]
CALL = """
x = f32[2,8,3]{1,2,0} parameter(0)
w = f32[3,3,4] parameter(1)
c = (f32[2,6,4]{0,1,2}, u8[0]) custom-call(x, w), window={size=3}, dim_labels=b0f_0io->b0f, custom_call_target="__cudnn$convForward"
y = f32[2,6,4]{0,1,2} get-tuple-element(c), index=0"""


def poke(array, offset):
    """Change the byte at this distance from the start of an array, within the block around it."""
    array.base[array.ctypes.data - array.base.ctypes.data + offset] ^= 1


@pytest.fixture
def bench(monkeypatch, make_plugin, calls_in):
    """Offers made-up algorithms, which take their time on a made-up clock."""
    bench = types.SimpleNamespace(now=0.0, prepared=collections.Counter(), offers=[])
    monkeypatch.setattr(trials, "time", types.SimpleNamespace(perf_counter=lambda: bench.now))

    def algorithm(call, name, seconds, cost, scratch, mischief):
        def prepare(buffers):
            bench.prepared[name] += 1
            assert buffers.scratch.size == scratch
            assert buffers.result.strides == tuple(4 * n for n in call.result.strides)

            def run():
                bench.now += seconds
                buffers.result[...] = call.evaluate(*buffers.operands)
                buffers.scratch[...] = 0
                mischief(buffers)

            return run

        return Algorithm(name, cost, scratch, prepare)

    def offer(name, seconds=1.0, cost=1, scratch=0, mischief=lambda buffers: None):
        bench.offers.append((name, seconds, cost, scratch, mischief))

    def pick(body=CALL, **flags):
        module = hloom.parse(f"ENTRY main {{ {body} }}")
        result = hloom.optimize(module, PASSES, backend="gpu", flags=flags, plugins=[bench.plugin])
        return " ".join(call.config.algorithm for call in calls_in(result))

    bench.plugin = make_plugin(
        hloom_conv_algorithms=lambda call: [algorithm(call, *o) for o in bench.offers]
    )
    bench.offer, bench.pick = offer, pick
    return bench


def test_without_a_device_the_default_is_recorded(bench):
    assert bench.pick() == "default"


def test_the_choice_and_its_scratch_are_recorded(bench, check):
    bench.offer("roomy", scratch=96)
    config = '{"conv_result_scale":1.0,"side_input_scale":0.0,"activation_mode":"kNone","addends":[],"algorithm":"roomy"}'
    after = CALL.replace("u8[0]", "u8[96]").replace(
        'Forward"', f'Forward", backend_config={config}'
    )
    check(PASSES, CALL, after, plugins=[bench.plugin])


def test_users_of_the_whole_tuple_see_the_shape_that_they_did(bench):
    bench.offer("roomy", scratch=96)
    module = hloom.parse(f"ENTRY main {{ {CALL.replace('c = ', 'ROOT c = ')} }}")
    result = hloom.optimize(module, PASSES, backend="gpu", plugins=[bench.plugin])
    assert result.entry.root.shape == module.entry.root.shape


def test_level_0_goes_by_cost_and_runs_nothing(bench):
    bench.offer("promising", seconds=9, cost=-2)
    bench.offer("quick", seconds=1, cost=-1)
    assert bench.pick(xla_gpu_autotune_level=0) == "promising"
    assert not bench.prepared
    assert bench.pick(xla_gpu_autotune_level=1) == "quick"


@pytest.mark.parametrize(("handicap", "winner"), [(3e-6, "lean"), (5e-6, "roomy")])
def test_a_tie_goes_to_less_scratch(bench, handicap, winner):
    bench.offer("roomy", seconds=1, scratch=64)
    bench.offer("lean", seconds=1 + handicap)
    assert bench.pick() == winner


def test_a_flag_limits_scratch(bench):
    bench.offer("roomy", seconds=1, scratch=64)
    bench.offer("lean", seconds=2, scratch=8)
    assert [bench.pick(conv_scratch_limit=n) for n in (64, 63, 7)] == ["roomy", "lean", "default"]


def test_a_flag_or_the_call_itself_names_the_algorithm(bench):
    bench.offer("quick", seconds=1)
    bench.offer("slow", seconds=2)
    assert bench.pick(conv_algorithm="slow") == "slow"
    assert (
        bench.pick(CALL.replace('Forward"', 'Forward", backend_config={"algorithm":"slow"}'))
        == "slow"
    )
    assert not bench.prepared
    with pytest.warns(
        RuntimeWarning,
        match="conv_algorithm 'slwo' is offered for no convolution; did you mean 'slow'",
    ):
        assert bench.pick(conv_algorithm="slwo") == "quick"


@pytest.mark.parametrize("cost", [0.5, 2], ids=["tried-first", "tried-last"])
@pytest.mark.parametrize(
    ("mischief", "cause"),
    [
        (lambda b: poke(b.result, b.result.nbytes), "wrote outside its result"),
        (lambda b: poke(b.result, -1), "wrote outside its result"),
        (lambda b: poke(b.scratch, 8), "wrote outside its scratch"),
        (lambda b: poke(b.operands[1], -4096), "wrote to operand 1"),
        (lambda b: b.operands[0].fill(0), "wrote to operand 0"),
        (lambda b: b.result[1, 5, 3:].fill(np.nan), "result is wrong"),
        (lambda b: np.multiply(b.result, 1.5, out=b.result), "result is wrong"),
        (lambda b: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_candidate_is_dropped(bench, mischief, cause, cost):
    bench.offer("faulty", seconds=1, cost=cost, scratch=8, mischief=mischief)
    bench.offer("sound", seconds=2)
    with pytest.warns(RuntimeWarning, match=f"dropped algorithm 'faulty' for c: .*{cause}"):
        assert bench.pick() == "sound"


def test_it_is_an_error_if_every_candidate_fails(bench):
    bench.offer("lazy", mischief=lambda buffers: buffers.result.fill(0))
    with pytest.raises(hloom.HloomError, match="every algorithm failed on c: 'lazy': its result"):
        bench.pick()


def test_a_name_may_be_offered_once(bench):
    bench.offer("default")
    with pytest.raises(hloom.PluginError, match="'default' is offered twice"):
        bench.pick()


@pytest.mark.parametrize(("layout", "tunings"), [("{0,1,2}", 1), ("{2,1,0}", 2)])
def test_calls_that_are_alike_are_tuned_once(bench, layout, tunings):
    bench.offer("only")
    twin = CALL.splitlines()[3].replace("c =", "d =").replace("{0,1,2}", layout)
    assert bench.pick(f"{CALL}\n{twin}") == "only only"
    assert bench.prepared["only"] == tunings


def test_results_are_saved_and_loaded_by_device(bench, tmp_path):
    path = tmp_path / "tuning.json"
    bench.offer("quick", seconds=1)
    bench.offer("slow", seconds=2)
    bench.pick(xla_gpu_dump_autotune_results_to=path)
    bench.pick(CALL.replace("{1,2,0}", ""), xla_gpu_dump_autotune_results_to=path)
    saved = json.loads(path.read_text())
    assert saved["version"] == 1
    assert [*saved["devices"]["compute capability 9.0"].values()] == [
        {"algorithm": "quick", "seconds": 1}
    ] * 2

    path.write_text(path.read_text().replace("quick", "slow"), encoding="utf-8-sig", newline="\r\n")
    loading = {"xla_gpu_load_autotune_results_from": path}
    bench.prepared.clear()
    assert bench.pick(**loading) == bench.pick(**loading, xla_gpu_autotune_level=0) == "slow"
    assert not bench.prepared
    with pytest.warns(RuntimeWarning, match="no tuning results for 'compute capability 8.6'"):
        assert bench.pick(**loading, xla_gpu_compute_capability=8.6) == "quick"
    bench.offers.pop()
    assert bench.pick(**loading) == "quick"


@pytest.mark.parametrize(
    "flag", ["xla_gpu_load_autotune_results_from", "xla_gpu_dump_autotune_results_to"]
)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes", "no file of hloom's tuning results"),
        ("[1]", "no file of hloom's tuning results"),
        (
            '{"version": 1, "devices": {"a": {"b": {"algorithm": 3}}}}',
            "no file of hloom's tuning results",
        ),
        ('{"version": 2}', "of version 2, but hloom reads version 1"),
    ],
)
def test_another_file_is_refused_and_kept(bench, tmp_path, flag, text, message):
    path = tmp_path / "tuning.json"
    path.write_text(text)
    bench.offer("only")
    with pytest.raises(hloom.HloomError, match=f"tuning.json: .*{message}"):
        bench.pick(**{flag: path})
    assert path.read_text() == text
    assert not bench.prepared


@pytest.mark.parametrize("is_terminal", [True, False])
def test_tuning_shows_progress_on_a_terminal(bench, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    bench.offer("only")
    bench.pick()
    assert "1/1" in stream.getvalue() if is_terminal else not stream.getvalue()


def test_the_signature_leaves_out_names_but_not_the_config():
    def signature(text):
        return ConvCall.of(hloom.parse(f"ENTRY main {{ {text} }}").entry.root.operands[0]).signature

    assert signature(CALL) == signature(CALL.replace("x =", "z =").replace("(x,", "(z,"))
    changes = ", operand_precision={highest,highest}", ', backend_config={"conv_result_scale":2}'
    assert len({signature(CALL.replace('Forward"', f'Forward"{x}')) for x in ("", *changes)}) == 3


def test_saving_results_without_tuning_warns(bench, tmp_path):
    bench.offer("only")
    with pytest.warns(RuntimeWarning, match="the autotune level is 0"):
        bench.pick(xla_gpu_autotune_level=0, xla_gpu_dump_autotune_results_to=tmp_path / "t.json")
