import pytest

AB = "a = f32[4,2,3] parameter(0)\n b = f32[5,4,2] parameter(1)\n"


def test_a_dot_absorbs_transposed_operands(simplifies):
    simplifies(
        AB
        + """l = f32[2,3,4] transpose(a), dimensions={1,2,0}
        r = f32[2,5,4] transpose(b), dimensions={2,0,1}
        y = f32[2,3,5] dot(l, r), lhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_batch_dims={0}, rhs_contracting_dims={2}""",
        AB
        + "y = f32[2,3,5] dot(a, b), lhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_batch_dims={2}, rhs_contracting_dims={1}",
    )


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[3,2,5,2] dot(t, b), lhs_contracting_dims={0}, rhs_contracting_dims={1}",
        "y = f32[5,2,3,2] dot(b, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    ],
)
def test_a_transpose_that_reorders_a_dots_result_stays(stays, line):
    stays(AB + "t = f32[4,3,2] transpose(a), dimensions={0,2,1}\n" + line)


DOT = (
    AB + "d = f32[2,3,5] dot(a, b), lhs_batch_dims={1}, lhs_contracting_dims={0}, "
    "rhs_batch_dims={2}, rhs_contracting_dims={1}, operand_precision={highest,default}\n"
)
SWAPPED = (
    AB + "d = f32[2,5,3] dot(b, a), lhs_batch_dims={2}, lhs_contracting_dims={1}, "
    "rhs_batch_dims={1}, rhs_contracting_dims={0}, operand_precision={default,highest}\n"
)


def test_a_transposed_dot_swaps_its_operands(simplifies):
    simplifies(DOT + "y = f32[2,5,3] transpose(d), dimensions={0,2,1}", SWAPPED)


def test_what_is_left_of_the_transpose_moves_whole_rows(simplifies):
    simplifies(
        DOT + "y = f32[5,2,3] transpose(d), dimensions={2,0,1}",
        SWAPPED + "y = f32[5,2,3] transpose(d), dimensions={1,0,2}",
    )


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[3,5,2] transpose(d), dimensions={1,2,0}",
        "t = f32[2,5,3] transpose(d), dimensions={0,2,1}\n y = (f32[2,5,3], f32[2,3,5]) tuple(t, d)",
    ],
)
def test_a_dot_is_not_swapped_in_vain_or_repeated(stays, lines):
    stays(DOT + lines)


IMAGE = "x = f32[2,3,6] parameter(0)\n w = f32[4,3,2] parameter(1)\n"


def test_a_convolution_absorbs_transposes(simplifies):
    simplifies(
        IMAGE
        + """i = f32[6,2,3] transpose(x), dimensions={2,0,1}
        k = f32[3,2,4] transpose(w), dimensions={1,2,0}
        c = f32[5,2,4] convolution(i, k), window={size=2}, dim_labels=0bf_i0o->0bf
        y = f32[2,4,5] transpose(c), dimensions={1,2,0}""",
        IMAGE + "y = f32[2,4,5] convolution(x, w), window={size=2}, dim_labels=bf0_oi0->bf0",
    )


def test_a_convolution_is_not_repeated(stays):
    stays(
        IMAGE
        + """c = f32[2,4,5] convolution(x, w), window={size=2}, dim_labels=bf0_oi0->bf0
        t = f32[2,5,4] transpose(c), dimensions={0,2,1}
        y = (f32[2,5,4], f32[2,4,5]) tuple(t, c)"""
    )


def convolution(operand, window, result):
    return f"y = f32[{result}] convolution({operand}, w), window={{size=2 {window}}}, dim_labels=bf0_oi0->bf0"


def padded(dims, padding, fill=0):
    return f"{IMAGE} z = f32[] constant({fill})\n p = f32[{dims}] pad(x, z), padding={padding}\n"


@pytest.mark.parametrize(
    ("padding", "size", "window", "merged", "result"),
    [
        ("1_2", 9, "pad=1_0 stride=2", "pad=2_2 stride=2", 5),
        ("2_0", 8, "pad=-1_0", "pad=1_0", 6),
        ("-1_1", 6, "pad=0_1", "pad=-1_2", 6),
        ("1_0_1", 12, "", "pad=1_0 lhs_dilate=2", 11),
    ],
)
def test_a_convolution_absorbs_zero_padding(simplifies, padding, size, window, merged, result):
    simplifies(
        padded(f"2,3,{size}", f"0_0x0_0x{padding}") + convolution("p", window, f"2,4,{result}"),
        IMAGE + convolution("x", merged, f"2,4,{result}"),
    )


@pytest.mark.parametrize(
    "text",
    [
        padded("2,3,7", "0_0x0_0x1_0", fill=1) + convolution("p", "", "2,4,6"),
        padded("3,3,6", "1_0x0_0x0_0") + convolution("p", "", "3,4,5"),
        padded("2,3,6", "0_0x1_-1x0_0") + convolution("p", "", "2,4,5"),
        padded("2,3,7", "0_0x0_0x1_0") + convolution("p", "lhs_dilate=2", "2,4,12"),
        padded("2,3,6", "0_0x0_0x-1_1") + convolution("p", "pad=1_0", "2,4,6"),
        padded("2,3,6", "0_0x0_0x1_-1") + convolution("p", "pad=0_1", "2,4,6"),
    ],
)
def test_other_padding_stays_outside_a_convolution(stays, text):
    stays(text)


def pooling(fill, padding, window=""):
    return f"""x = f32[6] parameter(0)
        c = f32[] parameter(1)
        low = f32[] constant(-inf)
        fill = f32[] {fill}
        p = f32[7] pad(x, fill), padding={padding}
        y = f32[3] reduce-window(p, low), window={{size=3 stride=2 {window}}}, to_apply=largest"""


def test_pooling_absorbs_padding_with_its_initial_value(simplifies):
    simplifies(
        pooling("constant(-inf)", "1_0"),
        """x = f32[6] parameter(0)
        c = f32[] parameter(1)
        low = f32[] constant(-inf)
        y = f32[3] reduce-window(x, low), window={size=3 stride=2 pad=1_0}, to_apply=largest""",
    )


@pytest.mark.parametrize(
    "text",
    [
        pooling("constant(0)", "1_0"),
        pooling("negate(c)", "1_0"),
        pooling("constant(-inf)", "-1_2", "pad=1_0"),
    ],
)
def test_other_padding_stays_outside_pooling(stays, text):
    stays(text)


def into_patches(window):
    return f"""x = f32[2,3,4,7] parameter(0)
        w = f32[6,3,5,4] parameter(1)
        y = convolution(x, w), window={{size=4x5 {window}}}, dim_labels=bf01_oi10->1bf0"""


def test_a_convolution_into_patches_is_a_dot(simplifies):
    simplifies(
        into_patches("pad=3_3x4_4 lhs_dilate=4x5 rhs_reversal=1x0"),
        """x = f32[2,3,4,7] parameter(0)
        w = f32[6,3,5,4] parameter(1)
        r = reverse(w), dimensions={2}
        d = dot(x, r), lhs_contracting_dims={1}, rhs_contracting_dims={1}
        t = transpose(d), dimensions={2,4,0,3,1,5}
        y = f32[35,2,6,16] reshape(t)""",
    )


@pytest.mark.parametrize("window", ["pad=3_2x4_4 lhs_dilate=4x5", "pad=3_3x4_4 lhs_dilate=4x4"])
def test_cropped_or_overlapping_patches_stay(stays, window):
    stays(into_patches(window))


CENTRED = """x = f32[9,4] parameter(0)
    zero = f32[] constant(0)
    t = f32[4,9] transpose(x), dimensions={1,0}
    s = f32[4] reduce(t, zero), dimensions={1}, to_apply=sum
    m = f32[4,9] broadcast(s), dimensions={0}
    c = f32[4,9] subtract(t, m)
    """


def test_a_covariance_needs_no_transpose(simplifies):
    simplifies(
        CENTRED + "y = dot(c, c), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        """x = f32[9,4] parameter(0)
        zero = f32[] constant(0)
        s = f32[4] reduce(x, zero), dimensions={0}, to_apply=sum
        m = f32[9,4] broadcast(s), dimensions={1}
        c = f32[9,4] subtract(x, m)
        y = dot(c, c), lhs_contracting_dims={0}, rhs_contracting_dims={0}""",
    )


def test_a_transpose_moves_only_where_it_is_absorbed(simplifies):
    reduced = CENTRED.replace("reduce(t, zero), dimensions={1}", "reduce(x, zero), dimensions={0}")
    simplifies(CENTRED + "y = negate(c)", reduced + "y = negate(c)")
