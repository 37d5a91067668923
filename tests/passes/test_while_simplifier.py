import itertools
import operator

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom_plugins.passes.while_simplifier.trips import trip_count

PASS = "while-simplifier"


def loop(state, body, entry, *, test="compare(i, stop), direction=LT", stop=20, counter="s32"):
    """A module with a loop over `i` and `state`. The body defines `next`, the entry `start`."""
    shape = f"({', '.join([f'{counter}[]', *state.values()])})"
    text = f"""
    condition {{
      s = STATE parameter(0)
      i = {counter}[] get-tuple-element(s), index=0
      stop = {counter}[] constant({stop})
      ROOT go = pred[] {test}
    }}
    body {{
      s = STATE parameter(0)
      i = {counter}[] get-tuple-element(s), index=0
      {" ".join(f"{x} = {state[x]} get-tuple-element(s), index={i + 1}" for i, x in enumerate(state))}
      {body}
    }}
    ENTRY main {{
      {entry}
    }}"""
    text = text.replace("COUNT", "one = s32[] constant(1)\n j = s32[] add(i, one)")
    text = text.replace("LOOP", "w = STATE while(start), condition=condition, body=body")
    return text.replace("STATE", shape)


def counted(state, body, following, before, start, **settings):
    """The loop counts from 0, and the module returns the element that follows the counter."""
    return loop(
        state,
        f"COUNT\n {body}\n ROOT next = STATE tuple(j, {following})",
        f"""p = f32[4] parameter(0)
        q = f32[4] parameter(1)
        zero = s32[] constant(0)
        {before}
        start = STATE tuple(zero, {start})
        LOOP
        ROOT result = f32[4] get-tuple-element(w), index=1""",
        **settings,
    )


X, XY = {"x": "f32[4]"}, {"x": "f32[4]", "y": "f32[4]"}
EFFECT = 'e = f32[4] custom-call(y), custom_call_target="log", custom_call_has_side_effect=true'
NEGATING = counted(X, "n = f32[4] negate(x)", "n", "", "p")
PARAMETERS = "p = f32[4] parameter(0)\n q = f32[4] parameter(1)\n"


def with_invariant(body, **settings):
    return counted(XY, f"{body}\n n = f32[4] add(x, e)", "n, y", "", "p, q", **settings)


def test_state_that_feeds_only_itself_is_dropped(check):
    body = "n = f32[4] negate(x)\n m = f32[4] add(x, y)"
    check(PASS, counted(XY, body, "n, m", "", "p, q"), NEGATING)


@pytest.mark.parametrize("use", ["", f"{EFFECT}\n"])
def test_state_stays_if_a_result_or_an_effect_needs_it(check, use):
    body = f"{use} n = f32[4] negate({'x' if use else 'y'})\n m = f32[4] add(x, y)"
    check(PASS, counted(XY, body, "n, m", "", "p, q"))


@pytest.mark.parametrize(
    "value",
    [
        "e = f32[4] constant({1, 2, 3, 4})",
        "e = f32[4] iota(), iota_dimension=0",
        "c = f32[] constant(2)\n e = f32[4] broadcast(c), dimensions={}",
    ],
)
def test_constants_sink(check, value):
    check(
        PASS,
        counted(XY, "n = f32[4] add(x, y)", "n, y", value, "p, e"),
        counted(X, f"{value}\n n = f32[4] add(x, e)", "n", "", "p"),
    )


def test_a_broadcast_is_carried_as_its_scalar(check):
    scalar, spread = "r = f32[] parameter(2)", "e = f32[4] broadcast({}), dimensions={{}}"
    body = f"{spread.format('y')}\n n = f32[4] add(x, e)"
    check(
        PASS,
        counted(XY, "n = f32[4] add(x, y)", "n, y", f"{scalar}\n{spread.format('r')}", "p, e"),
        counted({**X, "y": "f32[]"}, body, "n, y", scalar, "p, r"),
    )


def test_a_constant_that_the_body_changes_stays_outside(check):
    check(
        PASS,
        counted(XY, "n = f32[4] add(x, y)", "n, x", "c = f32[4] iota(), iota_dimension=0", "p, c"),
    )


def test_invariant_work_is_hoisted(check):
    check(
        PASS,
        with_invariant("t = f32[4] tanh(y)\n e = f32[4] multiply(t, y)"),
        counted(
            XY,
            "n = f32[4] add(x, y)",
            "n, y",
            "t = f32[4] tanh(q)\n e = f32[4] multiply(t, q)",
            "p, e",
        ),
    )


@pytest.mark.parametrize(
    "body",
    [
        "e = f32[4] reverse(y), dimensions={0}",
        "b = f32[4] opt-barrier(y)\n e = f32[4] tanh(b)",
        "b = f32[4] bitcast(y)\n e = f32[4] tanh(b)",
        "e = f32[4] tanh(y), control-predecessors={j}",
        EFFECT,
        """b = f32[4,4] broadcast(y), dimensions={0}
        t = f32[4,4] tanh(b)
        e = f32[4] dot(t, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}""",
    ],
)
def test_what_is_free_pinned_or_inflating_is_not_hoisted(check, body):
    check(PASS, with_invariant(body))


def test_hoisting_can_be_turned_off(check):
    check(PASS, with_invariant("e = f32[4] tanh(y)"), flags={"hoist_invariants": False})


def test_a_call_out_is_not_hoisted_from_a_loop_that_may_not_run(check):
    text = with_invariant('e = f32[4] custom-call(y), custom_call_target="solve"')
    check(PASS, text.replace("zero = s32[] constant(0)", "zero = s32[] parameter(2)"))


def test_loops_that_share_a_body_keep_their_own_constants():
    text = counted(XY, "n = f32[4] add(x, y)", "n, y", "c = f32[4] constant({1, 2, 3, 4})", "p, c")
    text = text.replace(
        "ROOT result = f32[4] get-tuple-element(w), index=1",
        """first = f32[4] get-tuple-element(w), index=1
        again = (s32[], f32[4], f32[4]) tuple(zero, first, q)
        ROOT v = (s32[], f32[4], f32[4]) while(again), condition=condition, body=body""",
    )
    result = hloom.optimize(hloom.parse(text), passes=PASS)
    trips, x, y = hloom.evaluate(result, np.zeros(4, "f"), np.full(4, 10, "f"))
    assert (trips, list(x), list(y)) == (20, [220, 240, 260, 280], [10] * 4)


def test_a_short_loop_is_unrolled(check):
    check(
        PASS,
        NEGATING.replace("constant(20)", "constant(2)"),
        f"{PARAMETERS} a = f32[4] negate(p)\n b = f32[4] negate(a)",
    )


def test_a_loop_that_never_runs_goes_with_its_effects(check):
    after = "ROOT p = f32[4] parameter(0)\n q = f32[4] parameter(1)"
    check(PASS, with_invariant(EFFECT, stop=0), after)


@pytest.mark.parametrize("flags", [{"unroll_trip_limit": 1}, {"unroll_size_limit": 10}])
def test_limits_stop_unrolling(check, flags):
    check(PASS, NEGATING.replace("constant(20)", "constant(2)"), flags=flags)


@pytest.mark.parametrize(
    "body", [EFFECT, "e = f32[4] dot(x, y), lhs_batch_dims={0}, rhs_batch_dims={0}"]
)
def test_effects_and_products_are_not_unrolled(check, body):
    check(PASS, with_invariant(body, stop=2))


@pytest.mark.parametrize("direction", ["LT", "LE", "GT", "GE", "EQ", "NE"])
@pytest.mark.parametrize(("counter", "values"), [("s8", (-128, 0, 1, 126)), ("u8", (0, 1, 6, 255))])
def test_trips_are_counted_unless_the_counter_wraps(direction, counter, values):
    holds, limits = (
        getattr(operator, direction.lower()),
        np.iinfo(hlo.parse_shape(f"{counter}[]").dtype.numpy),
    )
    steps = [("add", 0), ("add", 1), ("add", 2), ("subtract", 3)]
    for start, stop, (op, step), order in itertools.product(values, values, steps, (1, -1)):
        text = loop(
            {},
            f"c = {counter}[] constant({step})\n j = {counter}[] {op}(i, c)\n next = STATE tuple(j)",
            f"c = {counter}[] constant({start})\n start = STATE tuple(c)\n LOOP",
            test=f"compare({', '.join(['i', 'stop'][::order])}), direction={direction}",
            stop=stop,
            counter=counter,
        )
        visited = (start + n * (step if op == "add" else -step) for n in range(257))
        in_range = itertools.takewhile(lambda i: limits.min <= i <= limits.max, visited)
        exits = (n for n, i in enumerate(in_range) if not holds(*(i, stop)[::order]))
        assert trip_count(hloom.parse(text).entry.root) == next(exits, None), text
