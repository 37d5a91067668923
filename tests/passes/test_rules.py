import pytest

import hloom
from hloom import hlo
from hloom.hlo import match

x, y = match.variables("x y")


def parse(body):
    return hloom.parse(f"ENTRY main {{ p = f32[4] parameter(0)\n {body} }}")


def opcodes(module):
    return [inst.opcode for inst in module.post_order()]


def one_rule(pattern, rewrite):
    rules = hloom.Rules()
    rules.add(pattern)(rewrite)
    return rules


def test_a_declined_match_is_offered_with_operands_swapped():
    module = parse("s = f32[4] sine(p)\n a = f32[4] add(p, s)")
    one_rule(x + y, lambda x: x if x.opcode == "sine" else None).apply(module)
    assert opcodes(module) == ["parameter", "sine"]


def test_a_rule_gets_the_root_and_the_flags():
    module, seen = parse("n = f32[4] negate(p)"), []
    one_rule(-x, lambda flags, root: seen.append((root.name, flags))).apply(module, "flags")
    assert seen == [("n", "flags")]


def test_new_instructions_are_rewritten_in_turn():
    expand = one_rule(match.op("sine", x), lambda x: hlo.tanh(hlo.negate(hlo.negate(x))))
    module = parse("s = f32[4] sine(p)")
    hloom.Rules(one_rule(match.op("negate", -x), lambda x: x), expand).apply(module)
    assert opcodes(module) == ["parameter", "tanh"]


def test_an_instruction_is_revisited_when_its_operand_loses_another_user():
    module = parse("n = f32[4] negate(p)\n a = f32[4] abs(n)\n b = f32[4] subtract(a, n)")
    absorb = one_rule(match.op("abs", (-x).used_once()), hlo.abs)
    hloom.Rules(absorb, one_rule(x - y, lambda x: x)).apply(module)
    assert opcodes(module) == ["parameter", "abs"]


@pytest.mark.parametrize(
    "body",
    [
        "a = f32[4] mystery(p)",
        'a = f32[4] custom-call(p), custom_call_target="f", custom_call_has_side_effect=true',
        "a = f32[4] negate(p), control-predecessors={p}",
        "q = f32[<=4] parameter(1)\n a = f32[<=4] negate(q)",
        "a = f32[4] negate(p)\n ROOT t = () tuple()",
    ],
)
def test_rules_leave_some_instructions_alone(body):
    module = parse(body)
    before = str(module)
    one_rule(match.where(lambda inst: inst.name == "a"), lambda root: root.operands[0]).apply(
        module
    )
    assert str(module) == before


def test_an_ordered_operand_is_not_bypassed(stays):
    stays("""x = f32[4] parameter(0)
        first = f32[4] sine(x)
        a = f32[4] negate(x), control-predecessors={first}
        b = f32[4] negate(a)""")


def test_a_misspelt_argument_is_an_error():
    with pytest.raises(hloom.HloomError, match="takes 'flag'.*did you mean 'flags'"):
        one_rule(-x, lambda flag: None)


def test_an_argument_must_be_captured_by_every_alternative():
    with pytest.raises(hloom.HloomError, match="takes 'y'"):
        one_rule(match.either(-x, x + y), lambda y: None)


@pytest.mark.parametrize("layout_sensitive", [False, True])
def test_a_replacement_of_another_shape_is_an_error(layout_sensitive):
    rules = one_rule(-x, lambda x: hlo.reshape(x, [2, 2]))
    with pytest.raises(hloom.HloomError, match=r"f32\[4\].*f32\[2,2\]"):
        rules.apply(parse("n = f32[4] negate(p)"), layout_sensitive=layout_sensitive)


def test_rules_that_never_settle_are_named():
    def commute(x, y):
        return hlo.add(y, x)

    with pytest.raises(hloom.HloomError, match="do not settle in main: commute"):
        one_rule(x + y, commute).apply(parse("a = f32[4] add(p, p)"))


def test_a_chain_deeper_than_the_python_stack():
    value = hlo.parameter(0, hlo.parse_shape("f32[4]"))
    for _ in range(5000):
        value = hlo.negate(value)
    computation = hlo.Computation("main", value)
    one_rule(match.op("negate", -x), lambda x: x).apply(computation)
    assert len(computation) == 1


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda x: 0, "result of rule <lambda> must be an instruction, not int; for a number"),
        (lambda x: hlo.Term(x) * -1, r"not Term; take its \.inst"),
        (lambda x: hlo.multiply(x, -1), "an operand of multiply must be an instruction, not int"),
        (lambda x, flags: None, "rule <lambda> takes flags, so pass them to apply"),
    ],
)
def test_a_slip_in_a_rule_is_explained(rewrite, message):
    with pytest.raises(hloom.HloomError, match=message):
        one_rule(-x, rewrite).apply(parse("ROOT y = negate(p)"))
