import pytest

import hloom


def calling(body, entry="y = f32[2,3] call(x), to_apply=f"):
    return f"""f {{
      p = f32[2,3] parameter(0)
      {body}
    }}
    ENTRY main {{
      x = f32[2,3]{{0,1}} parameter(0)
      {entry}
    }}"""


X = "x = f32[2,3]{0,1} parameter(0)\n"


def doubling(depth):
    levels = [
        f"""f{n} {{
          p = f32[] parameter(0)
          a = f32[] call(p), to_apply=f{n - 1}
          b = f32[] call(a), to_apply=f{n - 1}
        }}"""
        for n in range(1, depth + 1)
    ]
    return (
        "f0 { p = f32[] parameter(0)\n s = f32[] sine(p) }\n"
        + "\n".join(levels[:-1])
        + f"\nENTRY {levels[-1]}"
    )


def test_nested_calls_are_inlined_at_every_site(check):
    check(
        "call-inliner",
        doubling(2),
        "p = f32[] parameter(0)\n a = f32[] sine(p)\n b = f32[] sine(a)\n c = f32[] sine(b)\n d = f32[] sine(c)",
    )


def test_side_effects_come_along(check):
    check(
        "call-inliner",
        calling("m = f32[] mystery(p)\n ROOT s = f32[2,3] sine(p)"),
        X + "m = f32[] mystery(x)\n ROOT s = f32[2,3] sine(x)",
    )


def test_a_bitcast_inside_keeps_its_operands_layout(check):
    check(
        "call-inliner",
        calling("b = f32[6] bitcast(p)", "y = f32[6] call(x), to_apply=f"),
        X + "c = f32[2,3] copy(x)\n b = f32[6] bitcast(c)",
    )


def test_a_bitcast_of_the_result_keeps_its_operands_layout(check):
    check(
        "call-inliner",
        calling("", "y = f32[2,3] call(x), to_apply=f\n b = f32[6] bitcast(y)"),
        X + "c = f32[2,3] copy(x)\n b = f32[6] bitcast(c)",
    )


def test_a_fusion_is_no_call(check):
    check(
        "call-inliner",
        calling("s = f32[2,3] sine(p)", "y = f32[2,3] fusion(x), kind=kLoop, calls=f"),
    )


@pytest.mark.parametrize(("depth", "flags"), [(60, {}), (3, {"inline_limit": 10})])
def test_too_much_inlining_is_refused(depth, flags):
    with pytest.raises(hloom.HloomError, match="more than --inline_limit="):
        hloom.optimize(hloom.parse(doubling(depth)), passes=["call-inliner"], flags=flags)
