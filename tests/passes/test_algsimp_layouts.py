import itertools

import numpy as np
import pytest

import hloom
from hloom import hlo

X = "x = f32[2,3,4]{2,1,0} parameter(0)\n"


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        ("f32[4,2,3]{0,2,1}", "transpose(x), dimensions={2,0,1}"),
        ("f32[6,1,4]{2,0,1}", "reshape(x)"),
    ],
)
def test_moving_no_byte_is_a_bitcast(simplifies, shape, op):
    simplifies(X + f"y = {shape} {op}", X + f"y = {shape} bitcast(x)", layout_sensitive=True)


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[2,3,4]{2,1,0} copy(x)",
        "c = f32[2,3,4]{0,1,2} copy(x)\n y = f32[2,3,4]{2,1,0} copy(c)",
        "b = f32[24]{0} bitcast(x)\n y = f32[2,3,4]{2,1,0} bitcast(b)",
    ],
)
def test_a_copy_into_the_same_layout_vanishes(simplifies, lines):
    simplifies(X + lines, X, layout_sensitive=True)


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[2,3,4]{0,1,2} copy(x)",
        "y = f32[2,3,4]{2,1,0:T(2,2)} copy(x)",
        "y = f32[2,3,4]{0,1,2} transpose(x), dimensions={0,1,2}",
        "y = f32[4,2,3]{2,1,0} transpose(x), dimensions={2,0,1}",
        "y = f32[6,4]{0,1} reshape(x)",
        "n = f32[2,3,4]{2,1,0} negate(x)\n y = f32[2,3,4]{0,1,2} negate(n)",
        "a = f32[2,3,4]{0,1,2} copy(x)\n b = f32[2,3,4]{1,0,2} copy(a)\n y = (f32[2,3,4]{0,1,2}, f32[2,3,4]{1,0,2}) tuple(a, b)",
    ],
)
def test_what_changes_the_layout_stays(stays, lines):
    stays(X + lines, layout_sensitive=True)


def test_a_new_value_takes_the_old_ones_layout(simplifies):
    given = "x = s32[2,3]{0,1} parameter(0)\n"
    simplifies(
        given + "y = s32[2,3]{1,0} xor(x, x)",
        given + "z = s32[] constant(0)\n y = s32[2,3]{1,0} broadcast(z), dimensions={}",
        layout_sensitive=True,
    )


def shapes(dims):
    return [
        hlo.Shape.array(hlo.DType.S32, dims, p) for p in itertools.permutations(range(len(dims)))
    ]


def bytes_of(shape, values):
    return values.reshape(shape.dims).transpose(shape.layout[::-1]).tobytes()


@pytest.mark.parametrize("dims", [(2, 6, 1), (4, 3), (3, 2, 2), (2, 2, 3)])
def test_a_reshape_is_a_bitcast_exactly_when_no_byte_moves(dims):
    session, values = hloom.Session(passes=[{"algsimp": {"layout_sensitive": True}}]), np.arange(12)
    for before, after in itertools.product(shapes((2, 2, 3)), shapes(dims)):
        reshape = hlo.make("reshape", hlo.parameter(0, before), shape=after)
        root = session.optimize(hlo.Module("m", hlo.Computation("e", reshape))).entry.root
        assert (root.opcode != "reshape") == (bytes_of(before, values) == bytes_of(after, values))


def test_a_bitcast_keeps_the_copy_that_it_reads(stays):
    stays(X + "c = f32[2,3,4]{0,1,2} copy(x)\n y = f32[24] bitcast(c)")


def test_a_bitcast_sees_its_operands_layout_in_the_replacement(simplifies):
    simplifies(
        X + "a = f32[24] reshape(x)\n b = f32[4,6]{0,1} reshape(a)\n y = f32[24] bitcast(b)",
        X + "b = f32[4,6]{0,1} reshape(x)\n y = f32[24] bitcast(b)",
    )
