"""Everyday slips in calling hloom end in a `HloomError` that says what to do."""

from pathlib import Path

import pytest

import hloom


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"config": 3}, "a name, a path or a dict, not int"),
        ({"flags": True}, "a dict of values by name, not bool"),
        ({"flags": {"conv_kinds": "forwrd"}}, "did you mean 'forward'"),
        ({"flags": {"cse_skip_ops": "mulitply"}}, "did you mean 'multiply'"),
        ({"flags": {"dce_keep_ops": "add,while_loop"}}, "unknown opcode 'while_loop'"),
        ({"flags": {"xla_gpu_compute_capability": 86}}, "must be at most"),
        ({"plugins": ["no:cse"]}, "use --xla_disable_hlo_passes=cse"),
    ],
)
def test_a_bad_setting_is_named(redundant, settings, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.optimize(redundant, **settings)


def test_plugins_may_be_none_as_config_and_flags_may(redundant):
    assert len(hloom.optimize(redundant, ["dce"], plugins=None).entry.instructions) == 5


def test_load_and_parse_point_to_each_other(redundant):
    with pytest.raises(hloom.HloomError, match=r"hloom\.parse reads HLO text"):
        hloom.load(str(redundant))
    with pytest.raises(hloom.HloomError, match=r"hloom\.load reads a file"):
        hloom.parse(Path("net.hlo"))


def test_stablehlo_given_to_parse_is_recognized():
    with pytest.raises(hloom.HloomError, match="this is StableHLO"):
        hloom.parse("module @jit_f {\n}")
