"""`layout-verifier` notices each kind of disagreement."""

import pytest

import hloom

MODULE = """HloModule m, entry_computation_layout={(f32[2,3]{1,0})->f32[2,3]{1,0}}
same { ROOT p = f32[2,3]{1,0} parameter(0) }
takes_other {
  p = f32[2,3]{0,1} parameter(0)
  ROOT c = f32[2,3]{1,0} copy(p)
}
gives_other {
  p = f32[2,3]{1,0} parameter(0)
  ROOT c = f32[2,3]{0,1} copy(p)
}
stop {
  p = f32[2,3]{1,0} parameter(0)
  ROOT no = pred[] constant(false)
}
stop_other {
  p = f32[2,3]{0,1} parameter(0)
  ROOT no = pred[] constant(false)
}
ENTRY main {
  x = f32[2,3]{1,0} parameter(0)
  other = f32[2,3]{0,1} copy(x)
  pair = (f32[2,3]{1,0}, f32[2,3]{0,1}) tuple(x, other)
  yes = pred[] constant(true)
  image = f32[2,3,4] broadcast(x), dimensions={0,1}
  bad = LINE
  ROOT y = f32[2,3]{1,0} negate(x)
}"""


def verify(text):
    hloom.optimize(hloom.parse(text), ["layout-verifier"], backend="gpu")


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("f32[2,3] add(x, other)", "operand 1"),
        ("f32[4,3] concatenate(other, x), dimensions={0}", "operand 0"),
        ("(f32[2,3], f32[2,3]) opt-barrier(pair)", r"element \[1\] of operand 0"),
        ("(f32[2,3]) tuple(other)", "operand 0"),
        ("f32[2,3] get-tuple-element(pair), index=1", "the result"),
        ("f32[2,3] while(other), condition=stop, body=same", "operand 0"),
        ("f32[2,3] while(x), condition=stop, body=gives_other", "the result of gives_other"),
        ("f32[2,3] while(x), condition=stop_other, body=same", "the parameter of stop_other"),
        (
            "f32[2,3] conditional(yes, x, x), true_computation=same, false_computation=gives_other",
            "the result of gives_other",
        ),
        ("f32[2,3] call(x), to_apply=takes_other", "operand 0"),
        ("f32[2,3] fusion(x), kind=kLoop, calls=gives_other", "the result of gives_other"),
        (
            'f32[2] custom-call(x), custom_call_target="f", operand_layout_constraints={f32[2,3]{0,1}}',
            "operand 0",
        ),
        (
            '(f32[2,2,1]{1,2,0}, u8[0]) custom-call(image, image), window={size=4}, dim_labels=bf0_oi0->bf0, custom_call_target="__cudnn$convForward"',
            "operand 0",
        ),
    ],
)
def test_a_disagreement_is_named(line, culprit):
    with pytest.raises(hloom.HloomError, match=f"bad in main: {culprit} is f32.*, but must be f32"):
        verify(MODULE.replace("LINE", line))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{(f32[2,3]{1,0})", "{(f32[2,3]{0,1})", "x in main: this entry parameter"),
        ("->f32[2,3]{1,0}", "->f32[2,3]{0,1}", "y in main: the entry's result"),
        (MODULE.partition("\n")[0], "HloModule m", "m has no entry_computation_layout"),
    ],
)
def test_the_entry_layout_is_checked(old, new, message):
    sound = MODULE.replace("LINE", "f32[3,2] transpose(other), dimensions={1,0}")
    verify(sound)
    with pytest.raises(hloom.HloomError, match=message):
        verify(sound.replace(old, new))
