"""Editing graphs."""

import random

import numpy as np
import pytest

import hloom
from hloom import hlo

VECTOR = hlo.parse_shape("f32[4]")
CHAIN = """
    x = f32[4] parameter(0)
    a = negate(x)
    b = sine(a), metadata={op_name="user"}, sharding={replicated}
    c = add(b, b)
"""


def parse(body, callees=""):
    return hlo.parse(f"{callees} ENTRY main {{ {body} }}").entry


def names(instructions):
    return [inst.name for inst in instructions]


def assert_consistent(computation):
    hlo.verify_computation(computation)
    for inst in computation.instructions:
        assert computation[inst.name] is inst
        assert set(inst.users) == {x for x in computation.instructions if inst in x.operands}
        assert all(x.computation is computation for x in inst.predecessors)
        waiting = {x for x in computation.instructions if inst in x.control_predecessors}
        assert set(inst.control_successors) == waiting


def assert_same(got, want):
    assert_consistent(got)
    assert hlo.structure_key(got) == hlo.structure_key(want), str(got)
    assert len(got) == len(want), str(got)


def test_building_and_dropping_leaves_no_trace():
    main = parse(CHAIN)
    revision = main.revision
    hlo.add(main["x"], main["a"])
    assert (main.revision, names(main["x"].users)) == (revision, ["a"])


def test_replacing_moves_uses_and_removes_what_is_freed():
    main = parse(CHAIN)
    new = main["b"].replace_with(hlo.tanh(hlo.sqrt(main["x"])))
    assert_same(
        main,
        parse(
            "x = f32[4] parameter(0)  s = sqrt(x)  t = tanh(s), sharding={replicated}  c = add(t, t)"
        ),
    )
    assert new.metadata.op_name == new.operands[0].metadata.op_name == "user"


def test_the_replacement_may_be_built_on_the_original():
    main = parse(CHAIN)
    main["a"].replace_with(hlo.copy(hlo.abs(main["a"])))
    assert names(main.post_order()) == ["x", "a", "abs", "copy", "b", "c"]
    assert_consistent(main)


def test_the_same_op_takes_over_the_name_and_the_root():
    main = parse(CHAIN)
    new = main.root.replace_with(hlo.add(main["x"], main["x"]))
    assert (names(main.post_order()), main.root) == (["x", "c"], new)


def test_a_parameter_stays_unless_its_number_is_taken_over():
    main = parse(CHAIN)
    main["x"].replace_with(hlo.parameter(0, VECTOR))
    main["x"].replace_with(hlo.full(VECTOR, 1))
    assert names(main.parameters) == ["x"]
    assert_consistent(main)


def test_bad_edits_are_refused():
    main, other = parse(CHAIN), parse(CHAIN)
    with pytest.raises(hloom.HloomError, match=r"b, of shape f32\[4\]\{0\}, with .* s64\[\]"):
        main["b"].replace_with(hlo.constant(1))
    with pytest.raises(hloom.HloomError, match="x belongs to main"):
        main["b"].replace_with(hlo.negate(other["x"]))
    with pytest.raises(hloom.HloomError, match="still in use"):
        main.remove(main["a"])
    assert_same(main, other)


def test_bad_builds_are_refused():
    x = hlo.parameter(0, VECTOR)
    with pytest.raises(hloom.HloomError, match=r"cannot build reshape\(f32\[4\]\)"):
        hlo.reshape(x, [5])
    with pytest.raises(hloom.HloomError, match="dimensions must be a list of integers"):
        hlo.reverse(x, 0)
    with pytest.raises(hloom.HloomError, match="did you mean 'dimensions'"):
        hlo.make("reverse", x, dimension=[0])


def test_the_verifier_names_the_instruction():
    main = parse(CHAIN)
    main["c"].set_operand(-1, hlo.constant(1))
    with pytest.raises(hloom.HloomError, match=r"c in main: operands f32\[4\] and s64\[\] differ"):
        hlo.verify_computation(main)
    main["a"].set_operand(0, main["b"])
    with pytest.raises(hloom.HloomError, match="depends on itself"):
        hlo.verify_computation(main)


def test_side_effects_outlive_their_users():
    callee = 'noisy { t = f32[] custom-call(), custom_call_target="t", custom_call_has_side_effect=true }'
    main = parse("a = call(), to_apply=noisy  b = f32[] mystery()  c = add(a, b)", callee)
    main.root.replace_with(hlo.constant(0, hlo.DType.F32))
    assert names(main.post_order()) == ["a", "b", "constant"]


def test_control_dependencies_pass_to_the_replacement_or_around_it():
    text = "x = f32[] parameter(0)  a = sine(x)  b = copy(x), control-predecessors={a}  c = tan(x), control-predecessors={b}  t = tuple(a, b, c)"
    main = parse(text)
    new = main["b"].replace_with(hlo.negate(main["x"]))
    assert (new.control_predecessors, new.control_successors) == ((main["a"],), (main["c"],))
    new.replace_with(main["x"])
    assert main["c"].control_predecessors == (main["a"],)
    assert_consistent(main)


def test_only_real_changes_advance_the_revision():
    main = parse("x = f32[4] parameter(0)  r = reverse(x), dimensions={0}")
    revision = main.revision
    main.root.set_attrs(dimensions=[np.int64(0)])
    main.root.set_operands([main["x"]])
    main.root.shape = VECTOR
    assert main.revision == revision
    main.root.set_attrs(dimensions=[])
    assert main.revision != revision


@pytest.mark.parametrize("seed", range(20))
def test_random_edits_keep_the_graph_consistent(seed):
    rng = random.Random(seed)
    values = [hlo.parameter(0, VECTOR)]
    for _ in range(30):
        values.append(hlo.add(rng.choice(values), rng.choice(values)))
    main = hlo.Computation("main", values[-1], values)
    for _ in range(25):
        order = list(main.post_order())
        if len(order) < 3:
            break
        at = rng.randrange(1, len(order))
        inst, earlier = order[at], rng.choice(order[:at])
        match rng.randrange(6):
            case 0:
                inst.replace_with(hlo.add(earlier, inst))
            case 1:
                inst.replace_with(earlier)
            case 2:
                inst.set_operand(0, hlo.negate(earlier))
            case 3:
                inst.run_after(earlier)
            case 4:
                inst.name = earlier.name
            case 5:
                if (fusion := hlo.fuse(order[at : at + 4])).shape.is_tuple:
                    result = hlo.inline(fusion)
                    for user in list(result.users):
                        user.replace_with(result.operands[user.attr("index")])
        assert_consistent(main)


def test_a_clone_shares_nothing_that_can_change():
    module = hlo.parse(
        "f { p = f32[] parameter(0)  n = negate(p) } main { x = f32[] parameter(0)  c = call(x), to_apply=f }"
    )
    text, clone = str(module), module.clone()
    assert str(clone) == text
    (callee,) = clone.entry.callees
    callee.root.replace_with(callee["p"])
    assert str(module) == text


def test_depth_needs_no_recursion():
    x = hlo.parameter(0, VECTOR)
    y = x
    for _ in range(5000):
        y = hlo.negate(y)
    main = hlo.parse(str(hlo.Module("m", hlo.Computation("main", y)).clone())).entry
    hlo.inline(hlo.fuse(i for i in main.instructions if i.operands))
    assert hlo.structure_key(main) == hlo.structure_key(y.computation)
    main.root.replace_with(main.parameters[0])
    assert len(main) == 1


def test_fusing_and_inlining_again():
    main = parse(CHAIN)
    fusion = hlo.fuse([main["b"], main["a"]], "kLoop")
    assert (names(main.post_order()), fusion.metadata.op_name) == (["x", "fusion", "c"], "user")
    hlo.inline(fusion)
    assert_same(main, parse(CHAIN))


def test_a_fusion_returns_all_that_is_used_outside():
    main = parse("x = f32[] parameter(0)  a = negate(x)  b = add(a, x)  c = subtract(b, a)")
    hlo.fuse([main["a"], main["b"]], "kInput")
    want = parse(
        """x = f32[] parameter(0)  f = fusion(x), kind=kInput, calls=body
        a = get-tuple-element(f), index=0  b = get-tuple-element(f), index=1  c = subtract(b, a)""",
        "body { x = f32[] parameter(0)  a = negate(x)  b = add(a, x)  t = tuple(a, b) }",
    )
    assert_same(main, want)


def test_fusing_keeps_control_dependencies():
    main = parse(
        "x = f32[] parameter(0)  a = sine(x)  b = tan(x), control-predecessors={a}  c = abs(b)  d = copy(x), control-predecessors={b}  t = tuple(a, c, d)"
    )
    fusion = hlo.fuse([main["b"], main["c"]])
    assert (fusion.control_predecessors, fusion.control_successors) == ((main["a"],), (main["d"],))
    hlo.inline(fusion)
    assert (names(main["a"].control_successors), names(main["d"].control_predecessors)) == (
        ["b"],
        ["c"],
    )


def test_inlining_keeps_side_effects_and_drops_the_dead():
    callee = "f { p = f32[] parameter(0)  dead = negate(p)  effect = f32[] mystery(p)  ROOT r = sine(p) }"
    main = parse("x = f32[] parameter(0)  c = call(x), to_apply=f", callee)
    hlo.inline(main.root)
    assert sorted(names(main.instructions)) == ["effect", "r", "x"]


def test_deep_copy():
    value = "x = (f32[2], (s32[], token[], f32[])) parameter(0)"
    main, copies = parse(value), {}
    main.root = hlo.deep_copy(main.root, (False, (True, True, False)), copies)
    want = f"""{value}  a = get-tuple-element(x), index=0  b = get-tuple-element(x), index=1
        c = get-tuple-element(b), index=0  d = get-tuple-element(b), index=1  e = get-tuple-element(b), index=2
        copy = copy(c)  inner = tuple(copy, d, e)  outer = tuple(a, inner)"""
    assert_same(main, parse(want))
    assert copies == {(1, 0): main["copy"]}
    with pytest.raises(hloom.HloomError, match="does not fit"):
        hlo.deep_copy(main["x"], (True,))


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ("a = f32[] constant(nan)", 'b = f32[] constant(nan), metadata={op_name="b"}', True),
        ("a = f32[] constant(0)", "a = f32[] constant(-0)", False),
        ("a = f32[9] constant({...})", "a = f32[9] constant({...})", False),
        (
            "a = sine(x)  b = tan(x)  c = add(a, b)",
            "b = tan(x)  dead = abs(x)  a = sine(x)  c = add(a, b)",
            True,
        ),
        ("a = sine(x)  c = subtract(a, x)", "a = sine(x)  c = subtract(x, a)", False),
        ("a = cholesky(x)", "a = cholesky(x), lower=false", True),
        ("a = cholesky(x)", "a = cholesky(x), lower=true", False),
        ("a = copy(x)", "a = f32[2,2]{0,1} copy(x)", False),
        ("a = copy(x)", "e = f32[] mystery()  a = copy(x)", False),
        ("a = call(), to_apply=one", "a = call(), to_apply=uno", True),
        ("a = call(), to_apply=one", "a = call(), to_apply=two", False),
    ],
)
def test_structure_key(a, b, equal):
    callees = (
        "one { c = s32[] constant(1) } uno { d = s32[] constant(1) } two { c = s32[] constant(2) }"
    )
    first, second = (parse(f"x = f32[2,2] parameter(0)  {body}", callees) for body in (a, b))
    assert (hlo.structure_key(first) == hlo.structure_key(second)) == equal


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = clamp(x, x, x)", True),
        ("s = f32[] constant(0)  y = clamp(s, x, x)", False),
        ("y = u8[4,4] bitcast-convert(x)", False),
        ("t = tuple(x)  y = copy(t)", False),
    ],
)
def test_is_elementwise(line, expected):
    assert parse(f"x = f32[4] parameter(0)  {line}").root.is_elementwise == expected


def test_a_bitcast_reads_the_same_bytes_after_a_replacement_in_another_layout():
    module = hlo.parse("""ENTRY main {
      x = f32[2,3] parameter(0)
      old = f32[2,3]{0,1} negate(x)
      bytes = f32[6] bitcast(old)
      ROOT both = tuple(bytes, old)
    }""")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    new = module.entry["old"].replace_with(hlo.negate(module.entry["x"]))
    assert module.entry.root.operands[1] is new
    assert hloom.evaluate(module, x)[0].tolist() == [0, -3, -1, -4, -2, -5]


def test_a_number_is_no_replacement(redundant):
    with pytest.raises(hloom.HloomError, match="replacement for product must be an instruction"):
        redundant.entry.root.replace_with(0)
