"""What the evaluator and the interpreter back end take, return and refuse."""

import tracemalloc

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.errors import UnsupportedError
from hloom.evaluator import CustomCalls, can_evaluate

TWICE = """
ENTRY main {
  x = f32[2] parameter(0)
  ROOT doubled = f32[2] custom-call(x), custom_call_target="twice"
}"""

X = np.float32([1, 2])


def entry(*lines):
    return hloom.parse("ENTRY main {\n" + "\n".join(lines) + "\n}")


def test_an_instruction_takes_constants_or_arguments():
    total = hlo.add(hlo.constant(X), hlo.constant(X))
    assert hloom.evaluate(total).tolist() == [2, 4]
    assert hloom.evaluate(total, X, -X).tolist() == [0, 0]


def test_results_share_no_memory():
    module = entry("x = f32[2] parameter(0)", "ROOT t = (f32[2], f32[2]) tuple(x, x)")
    first, second = hloom.evaluate(module, X)
    first[0] = 9
    assert second.tolist() == X.tolist() == [1, 2]


def test_tokens_pass_through():
    module = entry(
        "x = f32[2] parameter(0)",
        "t = token[] after-all()",
        "y = f32[2] add-dependency(x, t)",
        "ROOT r = (token[], f32[2]) tuple(t, y)",
    )
    assert [part.tolist() for part in hloom.evaluate(module, X)] == [[], [1, 2]]


@pytest.mark.parametrize(("index", "want"), [(0, 10), (1, 20), (2, 20), (-2, 20)])
def test_a_branch_out_of_range_is_the_last(apply, index, want):
    branches = "".join(
        f"b{n} {{ p = f32[2] parameter(0)\n ROOT c = s32[] constant({n}) }}\n" for n in (10, 20)
    )
    conditional = "s32[] conditional, branch_computations={b10, b20}"
    assert apply(conditional, np.int32(index), X, X, computations=branches) == want


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "main takes 1 argument, but got 0"),
        ((np.zeros(2),), r"argument 0 \(x\) of main must be f32\[2\], not f64\[2\]"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.evaluate(entry("ROOT x = f32[2] parameter(0)"), *arguments)


def test_reducers_nest_as_deep_as_the_verifier_allows():
    scalar = hlo.Shape.array(hlo.DType.F32)
    computation = hlo.scalar_computation("subtract", hlo.DType.F32)
    for _ in range(100):
        a, b = hlo.parameter(0, scalar), hlo.parameter(1, scalar)
        root = hlo.make("reduce", b, a, dimensions=(), to_apply=computation)
        computation = hlo.Computation("f", root)
    assert hloom.evaluate(computation, 5.0, 3.0) == 2


def test_values_are_freed_after_their_last_use():
    x = np.ones(50_000, np.float32)
    root = hlo.parameter(0, hlo.Shape.array(hlo.DType.F32, x.shape))
    for _ in range(2001):
        root = hlo.make("negate", root)
    computation, evaluate = hlo.Computation("chain", root), hloom.evaluate
    evaluate(computation, x)
    tracemalloc.start()
    result = evaluate(computation, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == -1).all()
    assert peak < 10 * x.nbytes


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("f32[] collective-broadcast(x)", "the op collective-broadcast is not supported"),
        ('f32[] custom-call(x), custom_call_target="lapack"', "no plugin defines .* 'lapack'"),
    ],
)
def test_the_interpreter_refuses_when_compiling(instruction, reason):
    module = entry("x = f32[] parameter(0)", f"ROOT culprit = {instruction}")
    assert not can_evaluate(module.entry.root)
    with pytest.raises(UnsupportedError, match=f"culprit: {reason}"):
        hloom.compile(module, backend="interpreter")


def test_support_is_checked_inside_called_computations():
    module = hloom.parse(
        "f { ROOT id = u32[] replica-id() }\n ENTRY main { ROOT c = u32[] call(), to_apply=f }"
    )
    assert not can_evaluate(module.entry.root)


def test_an_elided_constant_says_how_to_get_its_values():
    with pytest.raises(hloom.HloomError, match="large_constants"):
        hloom.compile(entry("ROOT c = f32[99] constant({...})"), backend="interpreter")


def test_custom_calls_count_only_while_active():
    module, calls = hloom.parse(TWICE), CustomCalls()
    calls.add("twice", lambda inst, x: 2 * x)
    with calls.active():
        assert hloom.evaluate(module, X).tolist() == [2, 4]
    assert not can_evaluate(module)
    with pytest.raises(hloom.HloomError, match="'twice' is defined twice"):
        calls.add("twice", lambda inst, x: x + x)


def test_a_custom_call_must_return_its_shape():
    calls = CustomCalls()
    calls.add("twice", lambda inst, x: np.tile(x, 2))
    with (
        calls.active(),
        pytest.raises(hloom.HloomError, match=r"doubled must be f32\[2\], not f32"),
    ):
        hloom.evaluate(hloom.parse(TWICE), X)


def test_the_interpreter_keeps_its_plugins_custom_calls():
    class Plugin:
        @hloom.hookimpl
        def hloom_add_custom_calls(self, calls):
            calls.add("twice", lambda inst, x: 2 * x)

    program = hloom.compile(hloom.parse(TWICE), backend="interpreter", plugins=[Plugin()])
    assert program(X).tolist() == [2, 4]
