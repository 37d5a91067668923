import pytest

X = "x = f32[2] parameter(0)\n unused = f32[2] parameter(1)\n"
ROOT = "ROOT y = f32[2] negate(x)\n"
DEAD = "a = f32[2] sine(x)\n b = f32[2] add(a, a)\n"


def test_a_dead_chain_goes_and_parameters_stay(check):
    check("dce", X + DEAD + ROOT, X + ROOT)


def test_a_kept_op_outlives_its_users(check):
    check("dce", X + DEAD + ROOT, X + "a = f32[2] sine(x)\n" + ROOT, flags={"dce_keep_ops": "sine"})


@pytest.mark.parametrize(
    "line",
    [
        "m = f32[2] mystery(b)",
        'c = f32[2] custom-call(b), custom_call_target="f", custom_call_has_side_effect=true',
        "c = f32[2] cosine(x), control-predecessors={b}",
    ],
)
def test_effects_and_control_dependencies_stay(check, line):
    check("dce", X + DEAD + line + "\n" + ROOT)


def looping(extra=""):
    return f"""body {{ p = f32[2] parameter(0)\n {extra}\n ROOT n = f32[2] negate(p) }}
    never {{ p = f32[2] parameter(0)\n ROOT f = pred[] constant(false) }}
    ENTRY main {{ {X} w = f32[2] while(x), condition=never, body=body\n {ROOT} }}"""


def test_a_dead_loop_goes_unless_it_has_effects(check):
    check("dce", looping(), X + ROOT)
    check("dce", looping("m = f32[] mystery(p)"))


SPARE = "spare.1 { ROOT p = f32[] parameter(0) }\n"


def test_a_computation_goes_unless_something_may_call_it(check):
    check("dce", f"{SPARE} ENTRY main {{ {X} }}", X)
    check("dce", f"{SPARE} ENTRY main {{ {X} m = f32[] mystery(), helper=%spare.1 }}")


def fused(extra="", result="e = f32[2] get-tuple-element(f), index=1"):
    return f"""both {{
      a = f32[2] parameter(0)
      b = f32[2] parameter(1)
      s = f32[2] sine(a)
      c = f32[2] cosine(b)
      t = (f32[2], f32[2]) tuple(s, c)
    }}
    ENTRY main {{
      {X} n = f32[2] negate(unused)
      f = (f32[2], f32[2]) fusion(n, x), kind=kLoop, calls=both{extra}
      {result}
    }}"""


def test_a_fusion_loses_unused_outputs_and_operands(check):
    check(
        "dce",
        fused(),
        f"""one {{
          b = f32[2] parameter(0)
          c = f32[2] cosine(b)
          t = (f32[2]) tuple(c)
        }}
        ENTRY main {{
          {X} f = (f32[2]) fusion(x), kind=kLoop, calls=one
          e = f32[2] get-tuple-element(f), index=0
        }}""",
    )


@pytest.mark.parametrize(
    "text",
    [
        fused(result=""),
        fused(result="c = (f32[2], f32[2]) copy(f)"),
        fused(", output_to_operand_aliasing={{1}: (1, {})}"),
        fused().replace("kLoop", "kCustom"),
    ],
)
def test_a_fusion_whose_positions_matter_stays(check, text):
    check("dce", text)
