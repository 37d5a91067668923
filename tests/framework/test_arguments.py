import re

import numpy as np
import pytest

import hloom


def identity(shape):
    text = f"HloModule m\nENTRY main {{ ROOT x = {shape} parameter(0) }}"
    return hloom.compile(hloom.parse(text), "interpreter")


@pytest.mark.parametrize(
    ("shape", "value", "expected"),
    [
        ("f32[]", 0.1, np.float32(0.1)),
        ("f32[]", 2, np.float32(2)),
        ("f32[]", float("inf"), np.float32("inf")),
        ("f32[]", np.float32(2), np.float32(2)),
        ("pred[]", True, np.True_),
        ("c64[]", 1j, np.complex64(1j)),
        ("s8[2]", [-128, 127], np.array([-128, 127], np.int8)),
        ("u64[2]", [1, 2**64 - 1], np.array([1, 2**64 - 1], np.uint64)),
        ("s32[0]", [], np.zeros(0, np.int32)),
        ("f32[2]", np.array([1, 2], ">f4"), np.array([1, 2], np.float32)),
    ],
)
def test_unambiguous_values_are_accepted(shape, value, expected):
    np.testing.assert_array_equal(identity(shape)(value), expected, strict=True)


def test_tuples_nest():
    a, (b,) = identity("(f32[2], (bf16[]))")([[1, 2], (0.5,)])
    assert (a.tolist(), b.item(), b.dtype.name) == ([1, 2], 0.5, "bfloat16")


@pytest.mark.parametrize(
    ("shape", "value", "message"),
    [
        ("f32[2]", np.zeros(3, np.float32), "argument 0 (x) of m must be f32[2], not f32[3]"),
        ("f32[2]", np.zeros(2), "not f64[2]; convert it with .astype('float32')"),
        ("f32[2]", 1.0, "must be f32[2], not f32[]"),
        ("s32[]", 1.5, "must be s32[], not 1.5"),
        ("pred[]", 1, "must be pred[], not 1"),
        ("f32[]", 1j, "must be f32[], not 1j"),
        ("f32[]", "1", "must be f32[], not '1'"),
        ("f32[]", None, "must be f32[], not None"),
        ("u8[]", 256, "out of its range"),
        ("u8[]", -1, "out of its range"),
        ("f16[]", 1e6, "out of its range"),
        ("f32[2,2]", [[1, 2], [3]], "not [[1, 2], [3]]"),
        ("(f32[], s32[])", (1.0,), "must be (f32[], s32[]), not (1.0,)"),
        ("(f32[], s32[])", (1.0, 1.0), "element 1 of argument 0 (x) of m must be s32[]"),
    ],
)
def test_misfits_name_the_parameter(shape, value, message):
    with pytest.raises(hloom.HloomError, match=re.escape(message)):
        identity(shape)(value)


def test_a_wrong_count_shows_the_parameters():
    with pytest.raises(
        hloom.HloomError, match=re.escape("m(x: f32[]) takes 1 argument, but got 2")
    ):
        identity("f32[]")(1, 2)
