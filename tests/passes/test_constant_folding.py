import pytest

C = "c = f32[2,2] constant({{1, 2}, {3, 4}})\n"
ONE = "one = f32[] constant(1)\n"
SMALL = {"fold_limit": 0}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            C + "t = f32[2,2] transpose(c), dimensions={1,0}\n y = f32[4] reshape(t)",
            "f32[4] constant({1, 3, 2, 4})",
        ),
        (
            C + ONE + "b = f32[2,2] broadcast(one), dimensions={}\n y = f32[2,2] add(c, b)",
            "f32[2,2] constant({{2, 3}, {4, 5}})",
        ),
        (
            C + "i = f32[2,2] iota(), iota_dimension=1\n y = f32[2,2] multiply(c, i)",
            "f32[2,2] constant({{0, 2}, {0, 4}})",
        ),
        (
            C + ONE + "y = f32[2] reduce(c, one), dimensions={0}, to_apply=largest",
            "f32[2] constant({3, 4})",
        ),
        (
            C + "y = f32[] dot(c, c), lhs_contracting_dims={0,1}, rhs_contracting_dims={0,1}",
            "f32[] constant(30)",
        ),
        (
            ONE
            + "b = f32[1] broadcast(one), dimensions={}\n y = f32[2] concatenate(b, b), dimensions={0}",
            "f32[2] constant({1, 1})",
        ),
        (
            "t = (f32[], s32[]) constant((1, 2))\n y = s32[] get-tuple-element(t), index=1",
            "s32[] constant(2)",
        ),
    ],
)
def test_what_does_not_grow_folds_at_any_size(check, before, after):
    check("constant-folding", before, f"y = {after}", flags=SMALL)


def test_what_grows_folds_up_to_the_limit(check):
    before = C + "y = f64[2,2] convert(c)"
    check(
        "constant-folding",
        before,
        "y = f64[2,2] constant({{1, 2}, {3, 4}})",
        flags={"fold_limit": 4},
    )
    check("constant-folding", before, flags={"fold_limit": 3})


@pytest.mark.parametrize(
    "text",
    [
        C + "x = f32[2,2] parameter(0)\n y = f32[2,2] add(c, x)",
        C + "y = f32[2,2,2] broadcast(c), dimensions={0,1}",
        ONE + "b = f32[8] broadcast(one), dimensions={}\n y = f32[9] pad(b, one), padding=1_0",
        "i = s32[8] iota(), iota_dimension=0\n y = s32[8] negate(i)",
        "c = f32[99] constant({...})\n y = f32[99] negate(c)",
        C + "y = (f32[2,2]) tuple(c)",
        C + "y = f32[2,2] opt-barrier(c)",
        C + "y = f32[2,2] mystery(c)",
        ONE + "y = f32[] rng(one, one), distribution=rng_uniform",
        C + "y = f32[2,2] negate(c), control-predecessors={c}",
        """body { p = s32[] parameter(0) }
        always { p = s32[] parameter(0)\n ROOT t = pred[] constant(true) }
        ENTRY main { z = s32[] constant(0)\n w = s32[] while(z), condition=always, body=body }""",
        """body { p = s32[] parameter(0) }
        always { p = s32[] parameter(0)\n ROOT t = pred[] constant(true) }
        endless { a = s32[] parameter(0)\n b = s32[] parameter(1)\n w = s32[] while(a), condition=always, body=body }
        ENTRY main {
          z = s32[] constant(0)
          c = s32[2] constant({1, 2})
          r = s32[] reduce(c, z), dimensions={0}, to_apply=endless
        }""",
        ONE
        + "c = f32[1] constant({1})\n y = f32[1] reduce-window(c, one), window={size=2000000001 pad=2000000000_0}, to_apply=sum",
    ],
)
def test_what_is_never_folded(check, text):
    check("constant-folding", text)


@pytest.mark.parametrize(
    "line",
    [
        "y = f32[2,2] dot(c, c), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "y = f32[2,2] convolution(c, c), dim_labels=bf_io->bf",
    ],
)
def test_products_count_against_the_work_limit(check, line):
    check("constant-folding", C + line, "y = f32[2,2] constant({{7, 10}, {15, 22}})")
    check("constant-folding", C + line, flags={"fold_work_limit": 19})


def test_layouts_that_matter_are_kept(check):
    before = C + "n = f32[2,2]{0,1} negate(c)\n"
    check(
        "constant-folding",
        before + "y = f32[4] bitcast(n)",
        "y = f32[4] constant({-1, -3, -2, -4})",
    )
    after = "n = f32[2,2]{0,1} constant({{-1, -2}, {-3, -4}})"
    check("constant-folding", before, after, layout_sensitive=True)
