import pytest

X = "x = f32[10] parameter(0)\n c = f32[] parameter(1)\n"
JOINED = X + "w = f32[10] sine(x)\n j = f32[20] concatenate(w, x), dimensions={0}\n"


@pytest.mark.parametrize(
    ("before", "span"),
    [
        (
            X + "s = f32[5] slice(x), slice={[1:10:2]}\n y = f32[2] slice(s), slice={[1:5:2]}",
            "3:8:4",
        ),
        (JOINED + "y = f32[2] slice(j), slice={[10:16:3]}", "0:4:3"),
        (X + "p = f32[14] pad(x, c), padding=3_1\n y = f32[2] slice(p), slice={[11:13]}", "8:10"),
        (X + "y = f32[2] pad(x, c), padding=-3_-5", "3:5"),
        (
            X + "i = s32[] constant(4)\n y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}",
            "4:6",
        ),
        (
            X + "i = s32[] constant(-4)\n y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}",
            "0:2",
        ),
        (
            X + "i = u8[] constant(255)\n y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}",
            "8:10",
        ),
        (
            X
            + """i = s32[] constant(8)
            j = s32[] constant(0)
            s = f32[4] dynamic-slice(x, i), dynamic_slice_sizes={4}
            y = f32[2] dynamic-slice(s, j), dynamic_slice_sizes={2}""",
            "6:8",
        ),
    ],
)
def test_it_comes_to_one_slice(simplifies, before, span):
    simplifies(before, X + f"y = f32[2] slice(x), slice={{[{span}]}}")


@pytest.mark.parametrize(
    "text",
    [
        JOINED + "y = f32[2] slice(j), slice={[9:11]}",
        X + "p = f32[14] pad(x, c), padding=3_1\n y = f32[2] slice(p), slice={[2:4]}",
        X + "p = f32[14] pad(x, c), padding=3_1\n y = f32[2] slice(p), slice={[12:14]}",
        X + "p = f32[19] pad(x, c), padding=0_0_1\n y = f32[2] slice(p), slice={[0:2]}",
        X + "y = f32[17] pad(x, c), padding=-1_-1_1",
        X + "i = s32[] parameter(2)\n y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}",
        X
        + "i = s32[] constant(1)\n u = f32[9] parameter(2)\n y = f32[10] dynamic-update-slice(x, u, i)",
        "i = s32[9] iota(), iota_dimension=0\n y = s32[2] slice(i), slice={[1:3]}",
        "i = s32[9] iota(), iota_dimension=0\n y = s32[2] slice(i), slice={[0:3:2]}",
    ],
)
def test_it_is_no_plain_slice(stays, text):
    stays(text)


def test_a_slice_comes_before_a_broadcast(simplifies):
    simplifies(
        X
        + "b = f32[5,10] broadcast(x), dimensions={1}\n y = f32[2,3] slice(b), slice={[1:3], [4:7]}",
        X + "s = f32[3] slice(x), slice={[4:7]}\n y = f32[2,3] broadcast(s), dimensions={1}",
    )


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[10] dynamic-slice(w, i), dynamic_slice_sizes={10}",
        "y = f32[10] dynamic-update-slice(x, w, i)",
    ],
)
def test_a_window_of_full_size_ignores_its_start(simplifies, line):
    given = X + "i = s32[] parameter(2)\n w = f32[10] sine(x)\n"
    simplifies(given + line, given)


GRID = "x = f32[4,5] parameter(0)\n u = f32[3] parameter(1)\n"


def scatter(indices, combiner="overwrite"):
    return f"""{GRID} i = s32[2] {indices}
        y = f32[4,5] scatter(x, i, u), update_window_dims={{0}}, inserted_window_dims={{0}},
          scatter_dims_to_operand_dims={{1,0}}, index_vector_dim=0, to_apply={combiner}"""


@pytest.mark.parametrize(("column", "row"), [(2, 3), (1, 1)])
def test_scattering_one_window_is_an_update(simplifies, column, row):
    simplifies(
        scatter(f"constant({{{column}, {row}}})"),
        f"""{GRID} r = f32[1,3] reshape(u)
        row = s32[] constant({row})
        column = s32[] constant({column})
        y = f32[4,5] dynamic-update-slice(x, r, row, column)""",
    )


@pytest.mark.parametrize(
    "text",
    [
        scatter("constant({3, 0})"),
        scatter("constant({0, 4})"),
        scatter("constant({-1, 0})"),
        scatter("parameter(2)"),
        scatter("constant({1, 0})", combiner="sum"),
        """x = f32[4] parameter(0)
        u = f32[2] parameter(1)
        i = s32[2,1] constant({{0}, {2}})
        y = f32[4] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0},
          scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=overwrite""",
    ],
)
def test_other_scatters_stay(stays, text):
    stays(text)


def scatter_by_rows(operand="broadcast(zero), dimensions={}", count=1, combiner="sum"):
    rows = ", ".join("{" + ", ".join([f"{{{n}}}"] * count) + "}" for n in (4, 5, -1))
    return f"""zero = f32[] constant(0)
        u = f32[3,{count}] parameter(0)
        i = s32[3,{count},1] constant({{{rows}}})
        x = f32[3,5] {operand}
        y = f32[3,5] scatter(x, i, u), update_window_dims={{}}, inserted_window_dims={{1}},
          scatter_dims_to_operand_dims={{1}}, input_batching_dims={{0}},
          scatter_indices_batching_dims={{0}}, index_vector_dim=2, to_apply={combiner}"""


def test_adding_one_value_to_each_filled_row_is_a_select(simplifies):
    simplifies(
        scatter_by_rows(),
        """zero = f32[] constant(0)
        u = f32[3,1] parameter(0)
        i = s32[3,1,1] constant({{{4}}, {{5}}, {{-1}}})
        x = f32[3,5] broadcast(zero), dimensions={}
        columns = s32[3,5] iota(), iota_dimension=1
        flat = s32[3] reshape(i)
        wanted = s32[3,5] broadcast(flat), dimensions={0}
        is_hit = pred[3,5] compare(columns, wanted), direction=EQ
        zeros = f32[3,1] broadcast(zero), dimensions={}
        sums = f32[3,1] add(zeros, u)
        values = f32[3] reshape(sums)
        spread = f32[3,5] broadcast(values), dimensions={0}
        y = f32[3,5] select(is_hit, spread, x)""",
    )


@pytest.mark.parametrize(
    "change", [{"operand": "parameter(1)"}, {"count": 2}, {"combiner": "overwrite"}]
)
def test_other_scatters_by_rows_stay(stays, change):
    stays(scatter_by_rows(**change))
