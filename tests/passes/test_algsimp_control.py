import pytest


def conditional(selector, first="ROOT r = f32[2,2] sine(p)"):
    return f"""
    first {{
      p = f32[2,2] parameter(0)
      {first}
    }}
    second {{
      p = f32[2,2] parameter(0)
      ROOT r = f32[2,2] cosine(p)
    }}
    ENTRY main {{
      x = f32[2,2] parameter(0)
      w = f32[2,2]{{0,1}} parameter(1)
      s = {selector}
      y = f32[2,2] conditional(s, w, x), branch_computations={{first, second}}
    }}"""


GIVEN = "x = f32[2,2] parameter(0)\n w = f32[2,2]{0,1} parameter(1)\n"


@pytest.mark.parametrize(
    ("selector", "taken"),
    [
        ("pred[] constant(true)", "sine(w)"),
        ("pred[] constant(false)", "cosine(x)"),
        ("s32[] constant(0)", "sine(w)"),
        ("s32[] constant(-2)", "cosine(x)"),
        ("s32[] constant(2)", "cosine(x)"),
    ],
)
def test_a_constant_picks_its_branch(simplifies, selector, taken):
    simplifies(conditional(selector), GIVEN + f"y = f32[2,2] {taken}")


def test_a_bitcast_in_the_branch_keeps_its_operands_layout(simplifies):
    simplifies(
        conditional("s32[] constant(0)", "ROOT r = f32[2,2]{0,1} bitcast(p)"),
        GIVEN + "c = f32[2,2] copy(w)\n y = f32[2,2]{0,1} bitcast(c)",
    )


@pytest.mark.parametrize(
    "text",
    [
        conditional("s32[] parameter(2)"),
        conditional("s32[] constant(0)", "m = f32[] mystery(p)\n ROOT r = f32[2,2] sine(p)"),
        conditional(
            "s32[] constant(0)",
            "t = f32[2,2] tanh(p)\n ROOT r = f32[2,2] sine(p), control-predecessors={t}",
        ),
    ],
)
def test_other_conditionals_stay(stays, text):
    stays(text)
