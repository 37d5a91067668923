import pytest

import hloom
from hloom.hlo import match

x, y, order, value = match.variables("x y order value")

main = hloom.parse("""ENTRY main {
  a = f32[2,2] parameter(0)
  b = f32[2,2] parameter(1)
  tenth = f32[] constant(0.1)
  tenths = f32[2,2] broadcast(tenth), dimensions={}
  twos = f32[2,2] constant({{2, 2}, {2, 2}})
  mixed = f32[2,2] constant({{2, 2}, {2, 3}})
  elided = f32[2,2] constant({...})
  empty = f32[0] constant({})
  pair = (f32[], f32[]) constant((1, 1))
  turned = f32[2,2] transpose(a), dimensions={1,0}
  scaled = f32[2,2] multiply(tenths, turned)
  total = f32[2,2] add(a, b)
  difference = f32[2,2] subtract(twos, total)
  ROOT nested = f32[2,2] multiply(total, b)
}""").entry


def test_variables_capture_operands_attributes_and_splats():
    found = (match.transpose(x, dimensions=order) * match.splat(value)).match(main["scaled"])
    assert found == {"x": main["a"], "order": (1, 0), "value": pytest.approx(0.1)}


def test_the_matcher_backtracks_into_a_commutative_operand():
    assert ((x + y) * x).match(main["nested"]) == {"x": main["b"], "y": main["a"]}


def test_a_named_pattern_captures_its_instruction():
    assert (2 - match.op("add").named(y)).match(main["difference"]) == {"y": main["total"]}


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        (x + x, "total", False),
        (x - 2, "difference", False),
        (3 - x, "difference", False),
        (0.1 * x, "scaled", True),
        (match.op(["add", "negate"], x), "total", False),
        (match.op(("subtract", "add")), "total", True),
        (match.transpose(dimensions=[1, 0]), "turned", True),
        (match.transpose(dimensions=[0, 1]), "turned", False),
        (match.either(-x, x + y), "total", True),
        (match.either(-x, x - y), "total", False),
        (x.where(lambda inst: inst.shape.rank == 0), "total", False),
        (x.used_once(), "turned", True),
        (x.used_once(), "total", False),
        (match.splat(), "twos", True),
        (match.splat(), "mixed", False),
        (match.splat(), "elided", False),
        (match.splat(), "empty", False),
        (match.splat(), "pair", False),
    ],
)
def test_what_matches(pattern, name, matches):
    assert (pattern.match(main[name]) is not None) == matches


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: match.op("negat", x), "unknown opcode 'negat'; did you mean 'negate'"),
        (lambda: match.op(["add", "mul"]), "unknown opcode 'mul'"),
        (lambda: match.op("add", x), "gives add a wrong number of operands"),
        (lambda: match.transpose(x, dimension=order), "no attribute 'dimension'; did you mean"),
    ],
)
def test_a_pattern_that_could_never_match_is_refused(build, message):
    with pytest.raises(hloom.HloomError, match=message):
        build()
