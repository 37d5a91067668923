import hashlib

import numpy as np
import pytest

import hloom
from hloom import hlo

GIVEN = "x = f32[2,2] parameter(0)\n w = f32[2,2] parameter(1)\n z = f32[] parameter(2)\n"


def both(first, second):
    shapes = ", ".join(line.split()[0] for line in (first, second))
    return f"{GIVEN} a = {first}\n b = {second}\n t = ({shapes}) tuple(a, b)"


def merged(first, second):
    return both(first, second).replace(f"b = {second}\n", "").replace("tuple(a, b)", "tuple(a, a)")


def long_constant(second):
    return f"s32[200] constant({{0, {second}{', 0' * 198}}})"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f32[2,2] add(x, w)", "f32[2,2] add(w, x)"),
        ("f32[2,2] sine(x)", 'f32[2,2]{0,1} sine(x), metadata={op_name="other"}'),
        ("f32[2] constant({nan, 1})", "f32[2] constant({nan, 1})"),
        (long_constant(1), long_constant(1)),
        ("s32[4] iota(), iota_dimension=0", "s32[4] iota(), iota_dimension=0"),
        (
            "f32[2] reduce(x, z), dimensions={0}, to_apply=sum",
            "f32[2] reduce(x, z), dimensions={0}, to_apply=plus",
        ),
    ],
)
def test_duplicates_merge(check, first, second):
    check("cse", both(first, second), merged(first, second))


EFFECT = 'f32[] custom-call(x), custom_call_target="f", custom_call_has_side_effect=true'


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f32[2,2] subtract(x, w)", "f32[2,2] subtract(w, x)"),
        ("f32[2,2] add(x, x)", "f32[2,2] add(x, w)"),
        ("f16[2,2] convert(x)", "bf16[2,2] convert(x)"),
        ("f32[2,2] reverse(x), dimensions={0}", "f32[2,2] reverse(x), dimensions={1}"),
        ("f32[2,2] sine(x), unknown=1", "f32[2,2] sine(x), unknown=2"),
        ("f32[] constant(0)", "f32[] constant(-0)"),
        (long_constant(1), long_constant(2)),
        ("f32[99] constant({...})", "f32[99] constant({...})"),
        (
            "f32[2] reduce(x, z), dimensions={0}, to_apply=sum",
            "f32[2] reduce(x, z), dimensions={0}, to_apply=largest",
        ),
        ("f32[2,2]{1,0} bitcast(x)", "f32[2,2]{0,1} bitcast(x)"),
        ("f32[2] rng(z, z), distribution=rng_uniform",) * 2,
        ("f32[] mystery(x)",) * 2,
        (EFFECT, EFFECT),
        ("f32[2,2] sine(x)", "f32[2,2] sine(x), control-predecessors={w}"),
    ],
)
def test_lookalikes_stay_apart(check, first, second):
    check("cse", both(first, second))


def test_users_of_duplicates_merge_in_the_same_run(check):
    given = GIVEN + "a = f32[2,2] sine(x)\n c = f32[2,2] negate(a)\n"
    check(
        "cse",
        given + "b = f32[2,2] sine(x)\n d = f32[2,2] negate(b)\n y = f32[2,2] add(c, d)",
        given + "y = f32[2,2] add(c, c)",
    )


def test_layouts_count_when_asked(check):
    check("cse", both("f32[2,2]{1,0} copy(x)", "f32[2,2]{0,1} copy(x)"), layout_sensitive=True)
    same = ("f32[2,2]{0,1} copy(x)",) * 2
    check("cse", both(*same), merged(*same), layout_sensitive=True)


def test_a_bitcast_keeps_its_operands_layout(check):
    check(
        "cse",
        GIVEN
        + """a = f32[2,2]{1,0} sine(x)
        b = f32[2,2]{0,1} sine(x)
        c = f32[4] bitcast(b)
        t = (f32[2,2], f32[4]) tuple(a, c)""",
    )


def test_skipped_ops_stay(check):
    check("cse", both(*["f32[2,2] sine(x)"] * 2), flags={"cse_skip_ops": "sine"})


def test_large_constants_are_hashed_once_and_only_if_they_look_alike(monkeypatch):
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data: hashed.append(len(data)) or sha256(data))
    arrays = [np.zeros(1000, np.uint8), np.eye(1, 1000, 1, np.uint8)[0], np.ones(1000, np.uint8)]
    module = hlo.Module("m", hlo.Computation("main", hlo.tuple(*map(hlo.constant, arrays))))
    assert len(hloom.optimize(module, passes=["cse", "cse"]).entry) == 4
    assert hashed == [1000, 1000]
