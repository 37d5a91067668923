from pathlib import Path

import pytest

import hloom
from hloom_plugins.tools.reduce import search

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.hlo"


def opcodes(file):
    return sorted(x.opcode for x in hloom.load(file).post_order() if x.opcode != "parameter")


def test_wrong_values_in_a_conv_net_shrink_to_one_small_op(faulty, replay):
    words = "--passes=call-inliner,commute", "--backend=interpreter", "--seed=3"
    output = faulty("reduce", DIGITS, *words)
    assert opcodes("digits.reduced.hlo") == ["subtract"]
    assert hloom.load("digits.reduced.hlo").entry.root.shape.size == 4
    assert output.splitlines()[-3].strip() in replay(output)


def test_a_failure_is_lifted_out_of_a_loop(faulty, replay):
    output = faulty("reduce", "loop.hlo", "--passes=fold", "--backend=interpreter", "-o", "a b.hlo")
    assert opcodes("a b.hlo") == ["cosine", "sine"]
    assert "results differ" in replay(output)


def test_a_loop_that_is_needed_loses_its_other_state(faulty, replay):
    output = faulty("reduce", "loop.hlo", "--passes=shorten", "--backend=interpreter")
    (loop,) = (x for x in hloom.load("loop.reduced.hlo").post_order() if x.opcode == "while")
    assert len(loop.shape.elements) == 1
    assert "sine" not in opcodes("loop.reduced.hlo")
    replay(output)


def test_a_back_ends_wrong_values_shrink(faulty, replay):
    output = faulty("reduce", "mixed.hlo", "--backend=sloppy")
    assert opcodes("mixed.reduced.hlo") == ["tanh"]
    replay(output)


def test_one_error_does_not_slip_into_another(faulty, replay):
    output = faulty("reduce", "mixed.hlo", "--passes=choke")
    assert opcodes("mixed.reduced.hlo") == ["tanh"]
    assert "cannot take d of f32[2,2]" in replay(output)
    assert not Path("mixed.reduced.inputs.npz").exists()


def test_wrong_values_stay_those_of_the_same_pass(faulty):
    faulty("reduce", "mixed.hlo", "--passes=commute", "--backend=sloppy")
    assert opcodes("mixed.reduced.hlo") == ["subtract"]


@pytest.mark.parametrize(("name", "left"), [("crash", "tanh"), ("widen", "subtract")])
def test_crashes_and_invalid_modules_shrink(faulty, name, left):
    faulty("reduce", "mixed.hlo", "--passes", name, "--backend=interpreter")
    assert opcodes("mixed.reduced.hlo") == [left]


def test_a_module_that_the_interpreter_cannot_run_shrinks(faulty, replay):
    Path("odd.hlo").write_text(Path("mixed.hlo").read_text().replace("tanh(", "frobnicate("))
    output = faulty("reduce", "odd.hlo")
    assert opcodes("odd.reduced.hlo") == ["frobnicate"]
    assert "frobnicate" in replay(output)


def test_an_interruption_keeps_the_smallest_so_far(faulty, replay, monkeypatch):
    def one_step(*arguments, shrink=search.shrink):
        yield next(shrink(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "shrink", one_step)
    output = faulty("reduce", "mixed.hlo", "--passes=commute", "--backend=interpreter")
    assert 1 < len(opcodes("mixed.reduced.hlo")) < 6
    replay(output)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to reduce"),
        (["-o", "./mixed.hlo"], "is an input"),
        (["-o", "a.hlo", "--inputs", "a.inputs.npz"], "is an input"),
        (["-o", "no/such.hlo"], "there is no folder no"),
    ],
)
def test_refusals_write_nothing(faulty, words, message):
    before = set(Path().iterdir())
    assert message in faulty("reduce", "mixed.hlo", *words, exit_code=1)
    assert set(Path().iterdir()) == before
