import pytest

import hloom

FAST = {"fast_math": True}


def unary(dtype, *lines):
    return "\n".join([f"x = {dtype}[6] parameter(0)", *lines])


def with_constant(dtype, value, expression):
    return unary(
        dtype,
        f"s = {dtype}[] constant({value})",
        f"c = {dtype}[6] broadcast(s), dimensions={{}}",
        f"y = {dtype}[6] {expression}",
    )


def filled(dtype, value):
    return unary(
        dtype, f"s = {dtype}[] constant({value})", f"y = {dtype}[6] broadcast(s), dimensions={{}}"
    )


@pytest.mark.parametrize(
    ("dtype", "value", "expression"),
    [
        ("s32", 0, "add(c, x)"),
        ("u8", 0, "subtract(x, c)"),
        ("f32", "-0", "add(x, c)"),
        ("bf16", 0, "subtract(x, c)"),
        ("f32", 1, "multiply(c, x)"),
        ("f16", 1, "divide(x, c)"),
        ("f32", 1, "power(x, c)"),
        ("s32", 0, "or(x, c)"),
        ("s32", 0, "xor(c, x)"),
        ("u32", 0, "shift-left(x, c)"),
        ("s8", 0, "shift-right-arithmetic(x, c)"),
        ("s32", -1, "and(x, c)"),
        ("u8", 255, "and(c, x)"),
        ("pred", "true", "and(x, c)"),
        ("f32", "-inf", "maximum(c, x)"),
        ("bf16", "inf", "minimum(x, c)"),
        ("s8", -128, "maximum(x, c)"),
        ("u16", 65535, "minimum(x, c)"),
        ("pred", "false", "maximum(x, c)"),
    ],
)
def test_an_identity_element_vanishes(simplifies, dtype, value, expression):
    simplifies(with_constant(dtype, value, expression), unary(dtype))


@pytest.mark.parametrize(
    ("dtype", "value", "expression"),
    [
        ("f32", 0, "add(x, c)"),
        ("f32", "-0", "subtract(x, c)"),
        ("c64", "(0, 0)", "add(x, c)"),
        ("s32", 0, "subtract(c, x)"),
        ("s32", 0, "shift-left(c, x)"),
        ("f32", 1, "divide(c, x)"),
        ("c64", "(1, 0)", "multiply(x, c)"),
        ("f32", 0, "multiply(x, c)"),
        ("u8", 127, "and(x, c)"),
        ("f32", "inf", "maximum(x, c)"),
        ("f32", "-3.40282347e+38", "maximum(x, c)"),
        ("s8", -127, "maximum(x, c)"),
        ("f32", 3, "divide(x, c)"),
        ("f32", "inf", "divide(x, c)"),
        ("f32", "1.70141183e+38", "divide(x, c)"),
        ("f16", "5.9605e-08", "divide(x, c)"),
        ("s32", 4, "divide(x, c)"),
        ("f32", 0.5, "power(x, c)"),
        ("f32", 5, "power(x, c)"),
        ("bf16", 3, "power(x, c)"),
        ("s32", -1, "power(x, c)"),
        ("c64", "(2, 0)", "power(x, c)"),
    ],
)
def test_a_near_identity_stays(stays, dtype, value, expression):
    stays(with_constant(dtype, value, expression))


@pytest.mark.parametrize(
    ("dtype", "lines"),
    [
        ("f32", ["y = f32[6] maximum(x, x)"]),
        ("s32", ["y = s32[6] or(x, x)"]),
        ("f32", ["n = f32[6] negate(x)", "y = f32[6] negate(n)"]),
        ("pred", ["n = pred[6] not(x)", "y = pred[6] not(n)"]),
        ("f32", ["p = pred[6] compare(x, x), direction=EQ", "y = f32[6] select(p, x, x)"]),
        ("f32", ["e = f32[6] sine(x)", "z = c64[6] complex(x, e)", "y = f32[6] real(z)"]),
        ("f32", ["e = f32[6] sine(x)", "z = c64[6] complex(e, x)", "y = f32[6] imag(z)"]),
    ],
)
def test_ops_that_cancel(simplifies, dtype, lines):
    simplifies(unary(dtype, *lines), unary(dtype))


@pytest.mark.parametrize(
    "before",
    [
        with_constant("s32", 0, "multiply(x, c)"),
        with_constant("s32", 0, "and(c, x)"),
        unary("s32", "y = s32[6] subtract(x, x)"),
        unary("s32", "y = s32[6] xor(x, x)"),
    ],
)
def test_integers_that_come_to_zero(simplifies, before):
    simplifies(before, filled("s32", 0))


@pytest.mark.parametrize(("divisor", "factor"), [(8, 0.125), (-0.25, -4)])
def test_division_by_a_power_of_two_is_a_product(simplifies, divisor, factor):
    simplifies(
        with_constant("f32", divisor, "divide(x, c)"),
        with_constant("f32", factor, "multiply(x, c)"),
    )


SQUARE = "q = f32[6] multiply(x, x)"


@pytest.mark.parametrize(
    ("exponent", "after"),
    [
        (0, filled("f32", 1)),
        (2, unary("f32", SQUARE)),
        (3, unary("f32", SQUARE, "y = f32[6] multiply(q, x)")),
        (4, unary("f32", SQUARE, "y = f32[6] multiply(q, q)")),
        (-1, with_constant("f32", 1, "divide(c, x)")),
    ],
)
def test_small_powers(simplifies, exponent, after):
    simplifies(with_constant("f32", exponent, "power(x, c)"), after)


@pytest.mark.parametrize(("value", "chosen"), [("true", "sine"), ("false", "cosine")])
def test_select_on_a_constant(simplifies, value, chosen):
    simplifies(
        f"""x = f32[6] parameter(0)
        a = f32[6] sine(x)
        b = f32[6] cosine(x)
        s = pred[] constant({value})
        p = pred[6] broadcast(s), dimensions={{}}
        y = f32[6] select(p, a, b)""",
        unary("f32", f"y = f32[6] {chosen}(x)"),
    )


def test_select_on_a_negation_swaps_its_branches(simplifies):
    given = "p = pred[6] parameter(0)\n a = f32[6] parameter(1)\n b = f32[6] parameter(2)\n"
    simplifies(
        given + "n = pred[6] not(p)\n y = f32[6] select(n, a, b)",
        given + "y = f32[6] select(p, b, a)",
    )


def twice(opcode, first, second):
    return with_constant("f32", first, f"{opcode}(x, c)") + (
        f"\n t = f32[] constant({second})\n d = f32[6] broadcast(t), dimensions={{}}"
        f"\n z = f32[6] {opcode}(d, y)"
    )


POSITIVE = "a = f32[6] exponential(x)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (with_constant("f32", 0, "add(x, c)"), unary("f32")),
        (with_constant("f32", 0, "multiply(x, c)"), filled("f32", 0)),
        (unary("f32", "y = f32[6] subtract(x, x)"), filled("f32", 0)),
        (unary("f32", "e = f32[6] exponential(x)", "y = f32[6] log(e)"), unary("f32")),
        (with_constant("f32", 10, "divide(x, c)"), with_constant("f32", 0.1, "multiply(x, c)")),
        (
            unary("f32", POSITIVE, "r = f32[6] sqrt(a)", "y = f32[6] divide(x, r)"),
            unary("f32", POSITIVE, "r = f32[6] rsqrt(a)", "y = f32[6] multiply(x, r)"),
        ),
        (twice("add", 2, 3), with_constant("f32", 5, "add(x, c)")),
        (twice("multiply", 2, 3), with_constant("f32", 6, "multiply(x, c)")),
        (unary("f64", "n = f32[6] convert(x)", "y = f64[6] convert(n)"), unary("f64")),
    ],
)
def test_inexact_rules_wait_for_fast_math(stays, before, after):
    stays(before)
    fast = hloom.optimize(hloom.parse(f"ENTRY e {{ {before} }}"), passes=["algsimp"], flags=FAST)
    wanted = hloom.parse(f"ENTRY e {{ {after} }}")
    assert hloom.hlo.structure_key(fast.entry) == hloom.hlo.structure_key(wanted.entry)


@pytest.mark.parametrize(
    "before",
    [
        unary("f32", "n = s32[6] convert(x)", "y = f32[6] convert(n)"),
        unary("s32", "n = f16[6] convert(x)", "y = f32[6] convert(n)"),
        with_constant("f32", 0, "divide(x, c)"),
        with_constant("s32", 3, "divide(x, c)"),
    ],
)
def test_fast_math_has_limits(stays, before):
    stays(before, flags=FAST)


def test_a_rule_can_be_switched_off(stays):
    flags = {"algsimp_disable_rules": ["divide_by_power_of_two"]}
    stays(with_constant("f32", 8, "divide(x, c)"), flags=flags)


def test_a_misspelt_rule_is_an_error(stays):
    with pytest.raises(hloom.HloomError, match="divide_by_two"):
        stays(unary("f32"), flags={"algsimp_disable_rules": ["divide_by_two"]})
