"""Errors are in units in the last place (ULPs). `pytest -rP -k largest_error` prints them."""

import numpy as np
import pytest

from hloom.codegen import native
from hloom.codegen.index import lanes
from hloom.codegen.math import FUNCTIONS
from hloom_plugins.backends.cpu import float_mode

pytestmark = [
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wide long double"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def erf(x):
    """A series whose terms all have one sign, so that nothing cancels."""
    x = np.clip(x, -7, 7)
    total = np.ones_like(x)
    for n in range(301, 1, -2):
        total = 1 + total * (2 * x * x / n)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


REFERENCES = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "cosh": np.cosh,
    "cosine": np.cos,
    "erf": erf,
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "log": np.log,
    "log-plus-one": np.log1p,
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "power": np.power,
    "sine": np.sin,
    "sinh": np.sinh,
    "tan": np.tan,
    "tanh": np.tanh,
}
BINARY = {"atan2", "power"}
every_function = pytest.mark.parametrize("name", FUNCTIONS)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["f32", "f64"])


def allowed_error(name):
    return 2 if name in ("exponential", "exp2", "log") else 4


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2**24 - 1, info.max, np.inf]
    sizes = np.array([*sizes, np.nan], dtype)
    payload = np.array([-1], f"i{info.bits // 8}").view(dtype)
    return np.concatenate([sizes, -sizes, payload])


def samples(dtype, count, rng):
    """All of the range, and more of each region where a function is steep or changes method."""
    info = np.finfo(dtype)
    ends = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    landmarks = np.concatenate([ends, ends * np.log(2), [1, -1, info.tiny, -info.tiny]])
    signs = rng.choice([-1, 1], count)
    parts = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        *(rng.uniform(-reach, reach, count) for reach in (1, 4, 20, info.maxexp + 60)),
        signs * 2 ** rng.uniform(-40, 40, count),
        rng.choice(landmarks, count) * (1 + signs * 2 ** rng.uniform(-info.nmant, 0, count)),
        np.round(2 ** rng.uniform(0, 34, count)) * (np.pi / 2),
        rng.integers(-40, 40, count),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def arguments(name, dtype, count):
    rng, special = np.random.default_rng(0), special_values(dtype)
    x = samples(dtype, count, rng)
    if name not in BINARY:
        return [np.concatenate([special, x])]
    pairs = zip(np.meshgrid(special, special), (x, rng.permutation(x)), strict=True)
    return [np.concatenate([grid.ravel(), drawn]) for grid, drawn in pairs]


@pytest.fixture
def compute(run_kernel):
    def compute(name, *operands, width=16, flush=False, target=None):
        size, host = operands[0].size, native.host()
        padded = [np.pad(x, (0, -size % width)) for x in operands]
        result = np.empty_like(padded[0])

        def body(k, out, *inputs):
            mode = float_mode.read(k, host)
            float_mode.write(k, host, float_mode.flushing(host, mode, flush=flush))
            with k.loop(result.size // width) as step:
                at = step * width + lanes(width)
                out[at] = FUNCTIONS[name](*[x[at] for x in inputs])
            float_mode.write(k, host, mode)

        run_kernel(body, result, *padded, target=target)
        return result[:size]

    return compute


def reference(name, *operands):
    quiet = [np.where(np.isnan(x), np.nan, x) for x in operands]
    return REFERENCES[name](*[x.astype(np.longdouble) for x in quiet])


def errors(got, want):
    """The distance in ULPs. A wrong sign or a wrong NaN is infinitely far."""
    info = np.finfo(got.dtype)
    overflow = np.ldexp(np.longdouble(1), info.maxexp)
    a, b = (np.clip(x.astype(np.longdouble), -overflow, overflow) for x in (got, want))
    _, exponent = np.frexp(np.clip(abs(b), info.tiny, info.max))
    distance = np.ldexp(abs(a - b), info.nmant + 1 - exponent)
    wrong = np.isnan(got) | (np.signbit(got) != np.signbit(want))
    return np.where(np.isnan(want), ~np.isnan(got) * 1e99, np.where(wrong, np.inf, distance))


def check(got, want, operands, allowed):
    found = errors(got, want)
    i = found.argmax()
    print(f"{found[i]:.2f} ULPs")
    assert found[i] <= allowed, f"{[x[i] for x in operands]} gives {got[i]}, not {want[i]}"


@every_function
@both_types
def test_largest_error(compute, name, dtype):
    operands = arguments(name, dtype, 40_000)
    check(compute(name, *operands), reference(name, *operands), operands, allowed_error(name))


@every_function
@both_types
def test_flushing_harms_only_denormals(compute, name, dtype):
    operands, tiny = arguments(name, dtype, 2000), np.finfo(dtype).tiny
    want = reference(name, *operands)
    normal = np.all([~(abs(x) < tiny) | (x == 0) for x in (*operands, want)], axis=0)
    operands = [x[normal] for x in operands]
    check(compute(name, *operands, flush=True), want[normal], operands, allowed_error(name))


@every_function
@both_types
def test_zeros_ones_and_infinities_are_exact(compute, name, dtype):
    operands = arguments(name, dtype, 0)
    want = reference(name, *operands).astype(dtype)
    exact = np.isin(abs(want), [0, 1, np.inf])
    np.testing.assert_array_equal(compute(name, *operands)[exact], want[exact])


@every_function
@both_types
def test_a_lane_depends_on_neither_width_nor_neighbours(compute, name, dtype):
    operands = arguments(name, dtype, 200)
    order = np.random.default_rng(1).permutation(operands[0].size)
    alone = compute(name, *operands, width=1)
    for width in (3, 8):
        mixed = compute(name, *[x[order] for x in operands], width=width)
        assert errors(mixed, alone[order]).max() == 0


@every_function
@both_types
@pytest.mark.skipif(not native.host().is_x86, reason="compiles for the first x86-64 processors")
def test_machines_without_fma_lose_at_most_one_more_ulp(compute, name, dtype):
    operands = arguments(name, dtype, 2000)
    got = compute(
        name, *operands, width=4, target=native.Target(native.host().triple, "x86-64", "")
    )
    check(got, reference(name, *operands), operands, allowed_error(name) + 1)


@both_types
@pytest.mark.parametrize(
    ("name", "low", "flat"), [("tanh", -1, 20), ("erf", -1, 6), ("logistic", 0, 750)]
)
def test_sigmoids_reach_their_limits_and_never_pass_them(compute, name, low, flat, dtype):
    x = np.concatenate([np.linspace(0, 40, 500_000), np.geomspace(40, 1e38, 1000)]).astype(dtype)
    for side, limit in [(x, 1), (-x, low)]:
        y = compute(name, side)
        assert low <= y.min() <= y.max() <= 1
        assert (y[x >= flat] == limit).all()


@both_types
def test_powers_of_small_integers_are_exact(compute, dtype):
    n = np.arange(-126, 128).astype(dtype)
    np.testing.assert_array_equal(compute("exp2", n), 2**n)
    np.testing.assert_array_equal(compute("log2", 2**n), n)
    base, exponent = (x.ravel() for x in np.mgrid[-10:11, 0:8])
    got = compute("power", base.astype(dtype), exponent.astype(dtype))
    np.testing.assert_array_equal(got, base**exponent)


def test_a_loop_invariant_sine_is_computed_before_the_loop(run_kernel):
    x, out = np.array([1e30], np.float32), np.empty(3, np.float32)

    def body(k, x, out):
        angle = x[0]
        with k.loop(3) as i:
            out[i] = sine = FUNCTIONS["sine"](angle)
            assert sine.scope is k.outermost

    run_kernel(body, x, out)
    np.testing.assert_allclose(out, np.sin(float(x[0])), rtol=1e-6)
