"""What `layout-assignment` does around each kind of instruction."""

import pytest

import hloom
from hloom import hlo

PASS = "layout-assignment"
CONV = 'window={size=1x1}, dim_labels=bf01_oi01->bf01, custom_call_target="__cudnn$convForward"'
NHWC = (1, 3, 2, 0)


def assigned(text, choose=False, backend="gpu"):
    module, flags = hloom.parse(text), {"choose_entry_layout": choose}
    return hloom.optimize(module, [PASS, "layout-verifier"], backend=backend, flags=flags)


def copied(module):
    return sorted(x.operands[0].name for x in module.post_order() if x.opcode == "copy")


def test_incoming_layouts_are_forgotten(check_pass):
    text = """
        ENTRY main {
          x = f32[2,3]{1,0} parameter(0)
          t = f32[3,2]{%s} transpose(x), dimensions={1,0}
          ROOT y = f32[3,2]{1,0} negate(t)
        }"""
    result = check_pass(PASS, before=text % "0,1", after=text % "1,0")
    assert result.entry_layout == result.entry.signature


def test_a_custom_call_does_not_draw_a_program_away_from_row_major(check_pass):
    check_pass(
        PASS,
        before="""
        ENTRY main {
          x = f32[2,3] parameter(0)
          t = f32[3,2] transpose(x), dimensions={1,0}
          n = f32[3,2] negate(t)
          y = f32[3,2] custom-call(n), custom_call_target="f"
          ROOT d = f32[2,2] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        }""",
    )


def test_the_entry_layout_is_kept_with_the_copy_on_the_smaller_value(check_pass):
    header = "HloModule m, entry_computation_layout={(f32[8,6]{0,1})->f32[2,6]{1,0}}"
    check_pass(
        PASS,
        before=f"""{header}
        ENTRY main {{
          x = f32[8,6] parameter(0)
          n = f32[8,6] negate(x)
          ROOT s = f32[2,6] slice(n), slice={{[0:2], [0:6]}}
        }}""",
        after=f"""{header}
        ENTRY main {{
          x = f32[8,6]{{0,1}} parameter(0)
          n = f32[8,6]{{0,1}} negate(x)
          s = f32[2,6]{{0,1}} slice(n), slice={{[0:2], [0:6]}}
          ROOT c = f32[2,6]{{1,0}} copy(s)
        }}""",
    )


def test_a_dot_takes_its_operands_as_they_are():
    module = assigned("""
        ENTRY main {
          x = f32[4,6]{0,1} parameter(0)
          y = f32[6,5]{1,0} parameter(1)
          ROOT d = f32[4,5]{0,1} dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        }""")
    assert copied(module) == []


def test_an_open_entry_layout_is_kept_as_written_or_on_request_chosen():
    text = f"""
        ENTRY main {{
          x = f32[2,3,4,5] parameter(0)
          w = f32[6,3,1,1] parameter(1)
          call = (f32[2,6,4,5], u8[0]) custom-call(x, w), {CONV}
          ROOT y = f32[2,6,4,5] get-tuple-element(call), index=0
        }}"""
    module = assigned(text, choose=True)
    layout = module.entry_layout
    assert [shape.layout for shape in (*layout.parameters, layout.result)] == [NHWC] * 3
    assert assigned(text).entry_layout == hloom.parse(text).entry.signature
    assert copied(module) == []


def test_constants_and_broadcasts_are_made_in_each_layout_rather_than_copied():
    module = assigned("""
        ENTRY main {
          x = f32[2,3]{0,1} parameter(0)
          y = f32[2,3]{1,0} parameter(1)
          c = f32[2,3] constant({{1,2,3},{4,5,6}})
          one = f32[] constant(1)
          ones = f32[2,3] broadcast(one), dimensions={}
          a = f32[2,3]{0,1} clamp(ones, x, c)
          b = f32[2,3]{1,0} clamp(ones, y, c)
          ROOT t = (f32[2,3]{0,1}, f32[2,3]{1,0}, f32[2,3]{0,1}) tuple(a, b, c)
        }""")
    assert copied(module) == []
    assert [x.opcode for x in module.post_order()].count("broadcast") == 2


def test_one_copy_is_preferred_to_many():
    module = assigned(f"""
        ENTRY main {{
          x = f32[2,3,4,5]{{1,3,2,0}} parameter(0)
          w = f32[6,3,1,1]{{1,3,2,0}} parameter(1)
          a = f32[2,6,4,5] parameter(2)
          b = f32[2,6,4,5] parameter(3)
          call = (f32[2,6,4,5], u8[0]) custom-call(x, w), {CONV}
          y = f32[2,6,4,5] get-tuple-element(call), index=0
          sum = f32[2,6,4,5] add(y, a)
          ROOT product = f32[2,6,4,5] multiply(sum, b)
        }}""")
    assert copied(module) == ["y"]


def test_a_loop_carries_its_state_in_the_layout_of_its_convolution():
    state = "(s32[], f32[2,3,4,5], f32[3,3,1,1])"
    module = assigned(f"""
        more {{
          state = {state} parameter(0)
          i = s32[] get-tuple-element(state), index=0
          n = s32[] constant(3)
          ROOT less = pred[] compare(i, n), direction=LT
        }}
        step {{
          state = {state} parameter(0)
          i = s32[] get-tuple-element(state), index=0
          h = f32[2,3,4,5] get-tuple-element(state), index=1
          k = f32[3,3,1,1] get-tuple-element(state), index=2
          call = (f32[2,3,4,5], u8[0]) custom-call(h, k), {CONV}
          next = f32[2,3,4,5] get-tuple-element(call), index=0
          twice = s32[] add(i, i)
          ROOT t = {state} tuple(twice, next, k)
        }}
        ENTRY main {{
          x = f32[2,3,4,5] parameter(0)
          w = f32[3,3,1,1] parameter(1)
          one = s32[] constant(1)
          start = {state} tuple(one, x, w)
          loop = {state} while(start), condition=more, body=step
          ROOT y = f32[2,3,4,5] get-tuple-element(loop), index=1
        }}""")
    assert copied(module) == ["w", "x", "y"]
    assert module.entry["loop"].shape.elements[1].layout == NHWC


def test_branches_return_one_layout():
    module = assigned("""
        first { ROOT a = f32[2,3] parameter(0) }
        second { ROOT b = f32[2,3] parameter(0) }
        ENTRY main {
          p = pred[] parameter(0)
          x = f32[2,3]{0,1} parameter(1)
          y = f32[2,3]{1,0} parameter(2)
          ROOT c = f32[2,3]{0,1} conditional(p, x, y), true_computation=first, false_computation=second
        }""")
    assert [c.root.shape.layout for c in module.entry.root.called_computations] == [(0, 1)] * 2
    assert len(copied(module)) == 1


def test_batch_norm_operands_share_the_layout_of_the_result():
    result = "(f32[2,3,4,5]{1,3,2,0}, f32[3], f32[3])"
    module = assigned(f"""
        ENTRY main {{
          x = f32[2,3,4,5]{{1,3,2,0}} parameter(0)
          dy = f32[2,3,4,5] parameter(1)
          v = f32[3] parameter(2)
          ROOT g = {result} batch-norm-grad(x, v, v, v, dy), epsilon=0.001, feature_index=1
        }}""")
    assert copied(module) == ["dy"]
    assert [x.shape.layout for x in module.entry.root.operands] == [NHWC, (0,), (0,), (0,), NHWC]


def test_the_inputs_of_a_variadic_reduce_follow_each_other():
    module = assigned("""
        both {
          a = f32[] parameter(0)
          i = s32[] parameter(1)
          b = f32[] parameter(2)
          j = s32[] parameter(3)
          ROOT t = (f32[], s32[]) tuple(a, j)
        }
        ENTRY main {
          x = f32[2,3,4]{0,2,1} parameter(0)
          places = s32[2,3,4] iota(), iota_dimension=1
          low = f32[] constant(0)
          none = s32[] constant(0)
          ROOT r = (f32[2,4], s32[2,4]) reduce(x, places, low, none), dimensions={1}, to_apply=both
        }""")
    assert module.entry["places"].shape.layout == (0, 2, 1)


@pytest.mark.parametrize(
    "reader",
    [
        "bitcast(n)",
        "fusion(n), kind=kLoop, calls=fused",
        "frobnicate(n)",
        'custom-call(n), custom_call_target="f", operand_layout_constraints={f32[2,3]{0,1}}',
    ],
)
def test_layouts_that_carry_meaning_are_kept(reader):
    module = assigned(f"""
        fused {{
          p = f32[2,3]{{0,1}} parameter(0)
          ROOT t = f32[3,2]{{0,1}} transpose(p), dimensions={{1,0}}
        }}
        ENTRY main {{
          x = f32[2,3] parameter(0)
          n = f32[2,3]{{0,1}} negate(x)
          reader = f32[3,2]{{0,1}} {reader}
          ROOT y = f32[3,2] abs(reader)
        }}""")
    reader = module.entry["reader"]
    assert (reader.operands[0].shape.layout, reader.shape.layout) == ((0, 1), (0, 1))


def test_a_tiled_layout_is_kept():
    module = assigned("""
        ENTRY main {
          x = f32[8,128] parameter(0)
          n = f32[8,128]{0,1:T(8,128)} negate(x)
          ROOT y = f32[8,128] abs(n)
        }""")
    assert module.entry["n"].shape == hlo.parse_shape("f32[8,128]{0,1:T(8,128)}")


@pytest.mark.parametrize("constraints", ["{}", "{f32[3,2]{0,1}}", "{nonsense}"])
def test_bad_layout_constraints_are_refused(constraints):
    with pytest.raises(hloom.HloomError, match=r"y in main: operand_layout_constraints must list"):
        assigned(f"""
            ENTRY main {{
              x = f32[2,3] parameter(0)
              ROOT y = f32[2] custom-call(x), custom_call_target="f", operand_layout_constraints={constraints}
            }}""")


def test_a_layout_spreads_through_a_graph_deeper_than_the_stack():
    value = hlo.parameter(0, hlo.parse_shape("f32[2,3]{0,1}"))
    for _ in range(3000):
        value = hlo.transpose(hlo.negate(value), [1, 0])
    value.shape = value.shape.with_layout([0, 1])
    entry = hlo.Computation("main", value)
    module = hloom.optimize(hlo.Module("deep", entry, entry_layout=entry.signature), [PASS])
    assert copied(module) == []
