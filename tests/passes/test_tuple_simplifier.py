import pytest

T = "t = (f32[2], f32[2]) parameter(0)\n u = (f32[2], f32[2], f32[2]) parameter(1)\n"


def rebuilt(first, second):
    return f"""{T} a = f32[2] get-tuple-element({first[0]}), index={first[1]}
        b = f32[2] get-tuple-element({second[0]}), index={second[1]}
        r = (f32[2], f32[2]) tuple(a, b)"""


def test_an_element_is_found_through_nested_tuples(check):
    given = "x = f32[2] parameter(0)\n w = s32[] parameter(1)\n"
    check(
        "tuple-simplifier",
        given
        + """inner = (f32[2], s32[]) tuple(x, w)
        outer = (f32[2], (f32[2], s32[])) tuple(x, inner)
        a = (f32[2], s32[]) get-tuple-element(outer), index=1
        b = s32[] get-tuple-element(a), index=1""",
        given,
    )


def test_a_tuple_put_back_together_is_the_original(check):
    check("tuple-simplifier", rebuilt("t0", "t1"), f"ROOT {T}")


@pytest.mark.parametrize(
    "text", [rebuilt("t1", "t0"), rebuilt("t0", "u1"), rebuilt("u0", "u1"), "t = () tuple()"]
)
def test_another_tuple_stays(check, text):
    check("tuple-simplifier", text)


RELAID = """x = f32[2,3]{1,0} parameter(0)
    t = (f32[2,3]{0,1}) tuple(x)
    e = f32[2,3]{0,1} get-tuple-element(t), index=0
    """


def test_layouts_that_matter_are_kept(check):
    check("tuple-simplifier", RELAID + "y = f32[6] bitcast(e)")
    check("tuple-simplifier", RELAID, layout_sensitive=True)
