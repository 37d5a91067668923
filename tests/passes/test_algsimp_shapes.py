import pytest

X = "x = f32[2,1,3] parameter(0)\n"
ZERO = "z = f32[] constant(0)\n"


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[2,1,3] reshape(x)",
        "y = f32[2,1,3] broadcast(x), dimensions={0,1,2}",
        "y = f32[2,1,3] transpose(x), dimensions={0,1,2}",
        "y = f32[2,1,3] slice(x), slice={[0:2], [0:1], [0:3]}",
        "y = f32[2,1,3] convert(x)",
        "y = f32[2,1,3] bitcast-convert(x)",
        "y = f32[2,1,3] bitcast(x)",
        "y = f32[2,1,3]{0,1,2} copy(x)",
        "y = f32[2,1,3] concatenate(x), dimensions={0}",
        "y = f32[2,1,3] reverse(x), dimensions={1}",
        ZERO + "y = f32[2,1,3] pad(x, z), padding=0_0x0_0x0_0",
        "r = f32[6] reshape(x)\n y = f32[2,1,3] reshape(r)",
        "r = f32[2,1,3] reverse(x), dimensions={0,2}\n y = f32[2,1,3] reverse(r), dimensions={2,0}",
        "t = f32[1,3,2] transpose(x), dimensions={1,2,0}\n y = f32[2,1,3] transpose(t), dimensions={2,0,1}",
    ],
)
def test_moving_nothing_vanishes(simplifies, lines):
    simplifies(X + lines, X)


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[3,3] transpose(x), dimensions={1,0}",
        "y = f32[3,3] broadcast(x), dimensions={1,0}",
        "y = f32[3,3]{0,1} bitcast(x)",
        "y = s32[3,3] bitcast-convert(x)",
        "y = f32[3,3] reverse(x), dimensions={1}",
        ZERO + "y = f32[3,3] pad(x, z), padding=1_-1x0_0",
    ],
)
def test_keeping_the_shape_is_not_enough(stays, lines):
    stays("x = f32[3,3] parameter(0)\n" + lines)


def test_two_transposes_become_one(simplifies):
    simplifies(
        """x = f32[2,3,4] parameter(0)
        t = f32[3,2,4] transpose(x), dimensions={1,0,2}
        y = f32[3,4,2] transpose(t), dimensions={0,2,1}""",
        """x = f32[2,3,4] parameter(0)
        y = f32[3,4,2] transpose(x), dimensions={1,2,0}""",
    )


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[1,2,3] transpose(x), dimensions={1,0,2}",
        "y = f32[1,2,3] broadcast(x), dimensions={1,0,2}",
    ],
)
def test_moving_only_unit_dimensions_is_a_reshape(simplifies, line):
    simplifies(X + line, X + "y = f32[1,2,3] reshape(x)")


V = "v = f32[4] parameter(0)\n"


@pytest.mark.parametrize(
    ("lines", "after"),
    [
        (
            """a = f32[1,1,1,4] reshape(v)
            b = f32[1,1,1,4] broadcast(a), dimensions={0,1,2,3}
            c = f32[1,4] reshape(b)
            y = f32[1,5,5,4] broadcast(c), dimensions={0,3}""",
            "y = f32[1,5,5,4] broadcast(v), dimensions={3}",
        ),
        (
            "b = f32[4,2] broadcast(v), dimensions={0}\n y = f32[3,4,2] broadcast(b), dimensions={1,2}",
            "y = f32[3,4,2] broadcast(v), dimensions={1}",
        ),
        (
            "b = f32[6,4] broadcast(v), dimensions={1}\n y = f32[2,3,4,1] reshape(b)",
            "y = f32[2,3,4,1] broadcast(v), dimensions={2}",
        ),
        (
            "b = f32[2,3,4] broadcast(v), dimensions={2}\n y = f32[3,4,2] transpose(b), dimensions={1,2,0}",
            "y = f32[3,4,2] broadcast(v), dimensions={1}",
        ),
        (
            "b = f32[2,4] broadcast(v), dimensions={1}\n y = f32[2,4] reverse(b), dimensions={0}",
            "y = f32[2,4] broadcast(v), dimensions={1}",
        ),
    ],
)
def test_a_chain_becomes_one_broadcast(simplifies, lines, after):
    simplifies(V + lines, V + after)


def test_a_reshape_of_a_broadcast_drops_the_operands_unit_dimensions(simplifies):
    simplifies(
        X + "b = f32[2,1,3,4] broadcast(x), dimensions={0,1,2}\n y = f32[2,3,2,2] reshape(b)",
        X + "r = f32[2,3] reshape(x)\n y = f32[2,3,2,2] broadcast(r), dimensions={0,1}",
    )


@pytest.mark.parametrize(
    "text",
    [
        V + "b = f32[3,4] broadcast(v), dimensions={1}\n y = f32[12] reshape(b)",
        V + "b = f32[3,4] broadcast(v), dimensions={1}\n y = f32[4,3] reshape(b)",
        V + "b = f32[3,4] broadcast(v), dimensions={1}\n y = f32[3,4] reverse(b), dimensions={1}",
        V + "r = f32[2,2] reshape(v)\n y = f32[2,2,3] broadcast(r), dimensions={0,1}",
        X + "r = f32[2,3] reshape(x)\n y = f32[2,5,3] broadcast(r), dimensions={0,2}",
        X
        + "b = f32[2,1,3,5] broadcast(x), dimensions={0,1,2}\n y = f32[3,1,2,5] transpose(b), dimensions={2,1,0,3}",
        "i = s32[3,4] iota(), iota_dimension=1\n y = s32[12] reshape(i)",
    ],
)
def test_a_chain_that_no_broadcast_expresses_stays(stays, text):
    stays(text)


@pytest.mark.parametrize(
    "line",
    [
        "i = s32[4,2] iota(), iota_dimension=0\n y = s32[3,4,2] broadcast(i), dimensions={1,2}",
        "i = s32[2,3,4] iota(), iota_dimension=2\n y = s32[3,4,2] transpose(i), dimensions={1,2,0}",
        "i = s32[1,3,4,2] iota(), iota_dimension=2\n y = s32[3,4,2] reshape(i)",
        "i = s32[5,6,2] iota(), iota_dimension=1\n y = s32[3,4,2] slice(i), slice={[0:5:2], [0:4], [0:2]}",
    ],
)
def test_a_moved_iota_is_an_iota(simplifies, line):
    simplifies(line, "y = s32[3,4,2] iota(), iota_dimension=1")


@pytest.mark.parametrize(
    "before",
    [
        "y = f32[1,1] iota(), iota_dimension=0",
        "y = f32[1,1] constant({{0}})",
        ZERO + "y = f32[1,1] reshape(z)",
    ],
)
def test_one_repeated_value_is_a_broadcast_scalar(simplifies, before):
    simplifies(before, ZERO + "y = f32[1,1] broadcast(z), dimensions={}")


def test_a_splat_of_nan_is_a_broadcast_scalar(simplifies):
    simplifies(
        "y = f32[3] constant({nan, nan, nan})",
        "s = f32[] constant(nan)\n y = f32[3] broadcast(s), dimensions={}",
    )


@pytest.mark.parametrize("values", [["0", "-0"], ["1", "2", *["1"] * 98]])
def test_a_constant_with_one_other_element_stays(stays, values):
    stays(f"y = f32[{len(values)}] constant({{{', '.join(values)}}})")


def test_reducing_single_elements_is_elementwise(simplifies):
    given = X + "c = f32[] parameter(1)\n"
    simplifies(
        given + "y = f32[2,3] reduce(x, c), dimensions={1}, to_apply=sum",
        given
        + """b = f32[2,1,3] broadcast(c), dimensions={}
        s = f32[2,1,3] add(b, x)
        y = f32[2,3] reshape(s)""",
    )


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[2,1] reduce(x, z), dimensions={2}, to_apply=sum",
        "y = f32[2,3] reduce(x, z), dimensions={1}, to_apply=twice",
    ],
)
def test_other_reductions_stay(stays, line):
    stays(X + ZERO + line)


def test_batch_norm_arithmetic_ends_up_on_vectors(simplifies):
    given = """x = f32[2,5,4] parameter(0)
        variance = f32[4] parameter(1)
        gain = f32[4] parameter(2)
        epsilon = f32[] constant(9)
        """
    simplifies(
        given
        + """v = f32[1,1,4] reshape(variance)
        e = f32[1,1,4] broadcast(epsilon), dimensions={}
        a = f32[1,1,4] add(v, e)
        r = f32[1,1,4] rsqrt(a)
        g = f32[1,1,4] reshape(gain)
        m = f32[1,1,4] multiply(r, g)
        flat = f32[4] reshape(m)
        scale = f32[2,5,4] broadcast(flat), dimensions={2}
        y = f32[2,5,4] multiply(x, scale)""",
        given
        + """e = f32[4] broadcast(epsilon), dimensions={}
        a = f32[4] add(variance, e)
        r = f32[4] rsqrt(a)
        m = f32[4] multiply(r, gain)
        scale = f32[2,5,4] broadcast(m), dimensions={2}
        y = f32[2,5,4] multiply(x, scale)""",
    )


def test_unlike_unit_reshapes_meet_at_the_lowest_rank(simplifies):
    given = X + "w = f32[2,3] parameter(1)\n"
    simplifies(
        given
        + "a = f32[1,2,3] reshape(x)\n b = f32[1,2,3] reshape(w)\n y = pred[1,2,3] compare(a, b), direction=LT",
        given
        + "a = f32[2,3] reshape(x)\n c = pred[2,3] compare(a, w), direction=LT\n y = pred[1,2,3] reshape(c)",
    )


def test_like_broadcasts_come_after_the_op(simplifies):
    given = V + "m = f32[3,4] parameter(1)\n high = f32[] parameter(2)\n"
    simplifies(
        given
        + """a = f32[3,5,4] broadcast(v), dimensions={2}
        b = f32[3,5,4] broadcast(m), dimensions={0,2}
        h = f32[3,5,4] broadcast(high), dimensions={}
        y = f32[3,5,4] clamp(a, b, h)""",
        given
        + """a = f32[3,4] broadcast(v), dimensions={1}
        h = f32[3,4] broadcast(high), dimensions={}
        c = f32[3,4] clamp(a, m, h)
        y = f32[3,5,4] broadcast(c), dimensions={0,2}""",
    )


@pytest.mark.parametrize(
    "text",
    [
        V + "r = f32[2,2] reshape(v)\n y = f32[2,2] sine(r)",
        V + "w = f32[1,4] parameter(1)\n r = f32[1,4] reshape(v)\n y = f32[1,4] add(r, w)",
        V
        + "w = f32[3,4] parameter(1)\n b = f32[3,4] broadcast(v), dimensions={1}\n y = f32[3,4] add(b, w)",
        V
        + "a = f32[4,4] broadcast(v), dimensions={0}\n b = f32[4,4] broadcast(v), dimensions={1}\n y = f32[4,4] add(a, b)",
        V + "b = f32[3,4] broadcast(v), dimensions={1}\n y = u8[3,4,4] bitcast-convert(b)",
    ],
)
def test_other_elementwise_ops_stay_in_place(stays, text):
    stays(text)


EMPTY = "e = f32[0,3] parameter(0)\n x = f32[2,3] parameter(1)\n c = f32[] parameter(2)\n"


@pytest.mark.parametrize(
    ("lines", "after"),
    [
        ("y = f32[0,3] sine(e)", ZERO + "y = f32[0,3] broadcast(z), dimensions={}"),
        (
            "y = f32[3,3] dot(e, e), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
            ZERO + "y = f32[3,3] broadcast(z), dimensions={}",
        ),
        (
            "y = f32[3] reduce(e, c), dimensions={0}, to_apply=sum",
            "y = f32[3] broadcast(c), dimensions={}",
        ),
        ("y = f32[2,3] pad(e, c), padding=1_1x0_0", "y = f32[2,3] broadcast(c), dimensions={}"),
        (
            "y = f32[4,3] concatenate(x, e, x), dimensions={0}",
            "y = f32[4,3] concatenate(x, x), dimensions={0}",
        ),
        (
            "i = s32[] constant(1)\n u = f32[2,3] dynamic-update-slice(x, e, i, i)\n y = f32[2,3] sine(u)",
            "y = f32[2,3] sine(x)",
        ),
        (
            """i = s32[0,1] iota(), iota_dimension=0
            u = f32[2,3] scatter(x, i, e), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
            y = f32[2,3] sine(u)""",
            "y = f32[2,3] sine(x)",
        ),
    ],
)
def test_empty_arrays(simplifies, lines, after):
    simplifies(EMPTY + lines, EMPTY + after)
