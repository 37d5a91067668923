"""The `check_pass` fixture must fail whenever a pass does the wrong thing."""

import subprocess
import sys

import pytest

import hloom


class Plugin:
    @hloom.hookimpl
    def hloom_add_flags(self, flags):
        flags.add("swapping", default=True, help="Whether to swap.")

    @hloom.hookimpl
    def hloom_add_passes(self, passes):
        passes.add("swap", swap)


def swap(module, flags, *, opcode: str = "add"):
    """Swap the operands of binary ops."""
    for inst in module.post_order():
        if inst.opcode == opcode and flags.swapping:
            inst.replace_with(inst.clone(reversed(inst.operands)))


def program(*lines):
    parameters = "x = f32[2,3] parameter(0)", "y = f32[2,3] parameter(1)"
    return "ENTRY main {\n" + "\n".join([*parameters, *lines]) + "\n}"


SUM = program("ROOT z = f32[2,3] add(x, y)")


@pytest.fixture
def check(check_pass):
    return lambda *texts, **options: check_pass("swap", *texts, plugins=[Plugin()], **options)


def test_names_metadata_defaults_and_order_do_not_count(check):
    before = """
    f {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b), metadata={op_name="sum"}
    }
    ENTRY main {
      x = f32[3] parameter(0)
      d = f32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
      zero = f32[] constant(0)
      r = f32[] reduce(x, zero), dimensions={0}, to_apply=f
      ROOT t = (f32[], f32[]) tuple(d, r)
    }"""
    after = """
    plus {
      q = f32[] parameter(1)
      p = f32[] parameter(0)
      ROOT s = f32[] add(q, p)
    }
    ENTRY other {
      i = f32[] constant(0)
      v = f32[3] parameter(0)
      j = f32[] reduce(v, i), to_apply=plus, dimensions={0}
      k = f32[] dot(v, v), rhs_contracting_dims={0}, lhs_contracting_dims={0}, lhs_batch_dims={}
      ROOT l = (f32[], f32[]) tuple(k, j)
    }"""
    assert "add(b, a)" in str(check(before, after))


def test_another_graph_fails_with_a_diff(check):
    with pytest.raises(pytest.fail.Exception, match="swap gave another graph") as failure:
        check(SUM, SUM)
    lines = str(failure.value).splitlines()
    assert "-  ROOT z = f32[2,3]{1,0} add(x, y)" in lines
    assert "+  ROOT z = f32[2,3]{1,0} add(y, x)" in lines


@pytest.mark.parametrize(
    "after",
    [
        program("ROOT z = f32[2,3]{0,1} add(y, x)"),
        program("dead = f32[2,3] negate(x)", "ROOT z = f32[2,3] add(y, x)"),
        "spare { ROOT c = f32[] constant(1) }\n" + program("ROOT z = f32[2,3] add(y, x)"),
    ],
)
def test_layouts_and_dead_code_count(check, after):
    with pytest.raises(pytest.fail.Exception, match="gave another graph"):
        check(SUM, after)


def test_large_constants_count(check):
    before, after = (
        program(f"ROOT c = s32[99] constant({{{'0, ' * 98}{last}}})") for last in (1, 2)
    )
    with pytest.raises(pytest.fail.Exception, match="gave another graph"):
        check(before, after)


def test_without_after_nothing_may_change(check):
    check(SUM, flags={"swapping": False})
    with pytest.raises(pytest.fail.Exception, match="swap changed the module"):
        check(SUM)


def test_an_expected_graph_with_other_values_fails(check):
    before, after = (program(f"ROOT z = f32[2,3] subtract({xs})") for xs in ("x, y", "y, x"))
    with pytest.raises(pytest.fail.Exception, match=r"changed what the module computes.*6 of 6"):
        check(before, after, opcode="subtract")


def test_invalid_text_is_refused(check):
    with pytest.raises(hloom.HloomError, match=r"f32\[7\]"):
        check(SUM, program("ROOT z = f32[7] add(y, x)"))


def test_fuzzing_counts_the_modules_that_a_sound_pass_changed(fuzz_pass):
    assert 0 < fuzz_pass("swap", plugins=[Plugin()], count=30) < 30
    assert fuzz_pass("swap", around=SUM, plugins=[Plugin()], count=10) == 10


def test_fuzzing_catches_a_wrong_rewrite_and_shows_the_module(fuzz_pass):
    difference = program("ROOT z = f32[2,3] subtract(x, y)")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)elements differ.*HloModule random_"):
        fuzz_pass("swap", around=difference, plugins=[Plugin()], opcode="subtract")


def test_fuzzing_that_never_reaches_the_pass_fails(fuzz_pass):
    with pytest.raises(pytest.fail.Exception, match="changed none of 5"):
        fuzz_pass("swap", plugins=[Plugin()], count=5, opcode="atan2")


def test_fuzzing_around_an_example_finds_a_missing_guard(fuzz_pass, make_plugin):
    def negate_twice(module):
        for inst in module.post_order():
            if inst.opcode == "negate" and inst.operands[0].opcode == "negate":
                inner = inst.operands[0]  # Wrong only if something else reads it.
                inner.replace_with(inner.operands[0])
                inst.replace_with(inst.operands[0])

    example = program("n = f32[2,3] negate(x)", "ROOT z = f32[2,3] negate(n)")
    with pytest.raises(pytest.fail.Exception, match="changed what this computes"):
        fuzz_pass("twice", around=example, plugins=[make_plugin(passes={"twice": negate_twice})])


def test_the_plugin_loads_nothing_heavy():
    code = "import sys, hloom.testing; print({'numpy', 'hloom.hlo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_scalar_is_tried_with_both_signs(check_pass, make_plugin):
    def drop(module):
        module.entry.root.replace_with(module.entry.parameters[0])

    before, after = (f"main {{ x = f32[] parameter(0) {rest} }}" for rest in ("\ny = abs(x)", ""))
    with pytest.raises(pytest.fail.Exception, match="changed what the module computes"):
        check_pass("drop", before, after, plugins=[make_plugin(passes={"drop": drop})])
