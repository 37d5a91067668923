"""The buffer plan reuses memory, and copies only where values would otherwise be lost."""

import re

import numpy as np
import pytest

import hloom
from hloom import runtime

UNFUSED = {"xla_disable_hlo_passes": ["fusion"]}
BYTES = 4000


def copies(steps):
    return [s for s in runtime.walk(steps) if isinstance(s, runtime.Copy) and s.target.size > 4]


def loop_of(program):
    (loop,) = (step for step in program.plan.steps if isinstance(step, runtime.Loop))
    return loop


def looping(body, results):
    """Three or more rounds over the state (i, a, b): how many is unknown when compiling."""
    return f"""
    more {{
      state = (s32[], f32[1000], f32[1000]) parameter(0)
      i = get-tuple-element(state), index=0
      rounds = s32[] constant(11)
      ROOT less = compare(i, rounds), direction=LT
    }}
    body {{
      state = (s32[], f32[1000], f32[1000]) parameter(0)
      i = get-tuple-element(state), index=0
      a = get-tuple-element(state), index=1
      b = get-tuple-element(state), index=2
      one = s32[] constant(1)
      next = add(i, one)
      {body}
      ROOT following = tuple(next, {results})
    }}
    ENTRY main {{
      x = f32[1000] parameter(0)
      y = f32[1000] parameter(1)
      zero = s32[] constant(0)
      n = s32[] parameter(2)
      first = minimum(n, zero)
      start = tuple(first, x, y)
      ROOT end = while(start), condition=more, body=body
    }}"""


@pytest.mark.parametrize(
    ("op", "buffers"), [("sine(v{})", 0), ("reverse(v{}), dimensions={{0}}", 2)]
)
def test_a_chain_reuses_its_memory(checked, op, buffers):
    lines = "\n".join(f"v{i + 1} = f32[1000] {op.format(i)}" for i in range(12))
    text = f"ENTRY main {{\n v0 = f32[1000] parameter(0)\n{lines}\n}}"
    plan = checked(text, xla_disable_all_hlo_passes=True).plan
    assert plan.arena_size <= max(buffers, 1) * runtime.aligned(BYTES)
    assert not copies(plan.steps)


def test_loop_state_is_updated_where_it_lies(checked):
    program = checked(looping("c = add(a, b)", "c, b"))
    assert not copies(loop_of(program).body)


def test_what_a_loop_only_reads_is_not_copied(checked):
    body = loop_of(checked(looping("c = add(a, b)", "c, b"))).body
    read = {buffer.kind for step in body for buffer in step.operands if buffer.size == BYTES}
    assert read == {"parameter", "result"}


def test_a_slice_of_loop_state_is_updated_in_place(checked):
    update = "part = dynamic-slice(b, i), dynamic_slice_sizes={10}\n c = dynamic-update-slice(a, part, next)"
    assert not copies(loop_of(checked(looping(update, "c, b"))).body)


@pytest.mark.parametrize("flags", [{}, UNFUSED])
@pytest.mark.parametrize(
    ("body", "results"),
    [
        ("", "b, a"),
        ("c = add(a, b)", "b, c"),
        ("c = add(a, b)", "c, a"),
        ("c = add(a, b)", "c, c"),
        ("c = reverse(a), dimensions={0}\n d = add(a, c)", "d, b"),
        ("part = slice(a), slice={[0:500]}\n c = dynamic-update-slice(a, part, next)", "c, a"),
    ],
)
def test_state_that_is_still_needed_is_not_overwritten(checked, body, results, flags):
    checked(looping(body, results), **flags)


@pytest.mark.parametrize(("target", "count"), [("x", 1), ("own", 0)])
def test_an_update_copies_an_argument_but_not_a_temporary(checked, target, count):
    program = checked(f"""ENTRY main {{
      x = f32[1000] parameter(0)
      part = f32[10] parameter(1)
      i = s32[] parameter(2)
      own = sine(x)
      ROOT y = dynamic-update-slice({target}, part, i)
    }}""")
    assert len(copies(program.plan.steps)) == count


def test_each_result_is_an_array_of_its_own(checked):
    program = checked("""ENTRY main {
      x = f32[1000] parameter(0)
      y = sine(x)
      ROOT all = tuple(x, y, y)
    }""")
    assert len(copies(program.plan.steps)) == 2
    assert [b.kind for b in program.plan.buffers if b.size] == ["parameter", *["result"] * 3]


def test_control_dependencies_order_the_kernels(checked, kernels):
    for first, second in [("sine", "cosine"), ("cosine", "sine")]:
        program = checked(f"""ENTRY main {{
          x = f32[8] parameter(0)
          {first} = {first}(x)
          {second} = {second}(x), control-predecessors={{{first}}}
          ROOT y = add(sine, cosine)
        }}""")
        assert [inst.opcode for inst in kernels(program)] == [first, second, "add"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("a = f32[] note(x)\n unused = negate(a)\n ROOT y = negate(x)", ["a"]),
        (
            "a = f32[] note(x)\n b = f32[] note(), control-predecessors={a}\n ROOT y = add(x, b)",
            ["a", "b"],
        ),
    ],
    ids=["read only by dead code", "ordered only by a control dependency"],
)
def test_side_effects_happen_in_order(make_plugin, lines, expected):
    def note(inst, *_):
        seen.append(inst.name)
        return np.float32(0)

    seen = []
    plugin = make_plugin(hloom_add_custom_calls=lambda calls: calls.add("note", note))
    call = r'custom-call\1, custom_call_target="note", custom_call_has_side_effect=true'
    lines = re.sub(r"note(\(x?\))", call, lines)
    module = hloom.parse(f"ENTRY main {{\n x = f32[] parameter(0)\n{lines}\n}}")
    hloom.compile(module, flags={"xla_disable_all_hlo_passes": True}, plugins=[plugin])(1.0)
    assert seen == expected


def test_select_and_scatter_breaks_ties_alike_in_any_layout(checked):
    checked(
        """at_least {
          a = f32[] parameter(0)
          b = f32[] parameter(1)
          ROOT c = compare(a, b), direction=GE
        }
        ENTRY main {
          x = f32[2,2] constant({{0, 1}, {1, 0}})
          source = f32[1,1] parameter(0)
          zero = f32[] constant(0)
          ROOT y = f32[2,2]{0,1} select-and-scatter(x, source, zero), window={size=2x2}, select=at_least, scatter=add
        }""",
        xla_disable_all_hlo_passes=True,
    )


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_a_stencil_trades_buffers_rather_than_copying_back(trips):
    module = hloom.parse("""
    body {
      state = (s32[], f32[40,50]) parameter(0)
      left = s32[] get-tuple-element(state), index=0
      u = f32[40,50] get-tuple-element(state), index=1
      one = s32[] constant(1)
      above = f32[38,48] slice(u), slice={[0:38], [1:49]}
      beside = f32[38,48] slice(u), slice={[1:39], [2:50]}
      inside = subtract(above, beside)
      v = dynamic-update-slice(u, inside, one, one)
      fewer = subtract(left, one)
      ROOT following = tuple(fewer, v)
    }
    condition {
      state = (s32[], f32[40,50]) parameter(0)
      left = s32[] get-tuple-element(state), index=0
      zero = s32[] constant(0)
      ROOT more = compare(left, zero), direction=GT
    }
    ENTRY main {
      trips = s32[] parameter(0)
      u = f32[40,50] parameter(1)
      initial = tuple(trips, u)
      ROOT loop = while(initial), condition=condition, body=body
    }""")
    program = hloom.compile(module, flags={"cache": False})
    (loop,) = (step for step in program.plan.steps if isinstance(step, runtime.Loop))
    assert [step for step in loop.body if isinstance(step, runtime.Copy)] == loop.swaps != []
    u = np.random.default_rng(0).integers(-9, 9, (40, 50)).astype(np.float32)
    for _ in range(2):
        got = program(trips, u)[1]
        for _ in range(trips):
            u[1:-1, 1:-1] = u[:-2, 1:-1] - u[1:-1, 2:]
        np.testing.assert_array_equal(got, u)
