"""Constants keep their bits, in memory and through text."""

import numpy as np
import pytest

import hloom
from hloom import hlo

FLOATS = [t for t in hlo.DType if t.is_float or t.is_complex]
INTEGERS = [t for t in hlo.DType if t.is_integer]


def module_of(value):
    return hlo.Module("m", hlo.Computation("main", hlo.constant(value)))


def through_text(value):
    return hlo.parse(str(module_of(value))).entry.root.attr("literal")


def bit_patterns(dtype):
    """Every value of a narrow type; of a wide one, the corner cases and many random ones."""
    bits = dtype.real.bits
    unsigned = np.dtype(f"u{dtype.real.itemsize}")
    if bits <= 16:
        return np.arange(2**bits).astype(unsigned).view(dtype.numpy)
    corners = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype.real.numpy).view(
        unsigned
    )
    noise = np.random.default_rng(0).integers(2**bits, size=5000, dtype=unsigned)
    return np.concatenate([corners, corners + 1, corners - 1, noise]).view(dtype.numpy)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_keep_their_bits(dtype):
    values = bit_patterns(dtype)
    assert through_text(values).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", ["f32", "f64", "bf16", "f16", "f8e5m2", "f8e4m3fn", "c64"])
def test_xla_reads_the_same_bits(dtype):
    xla = pytest.importorskip("jaxlib.xla_client").hlo
    if dtype == "c64" and pytest.importorskip("jaxlib.version").__version__.startswith("0.10."):
        pytest.skip("this XLA misprints complex NaNs")
    values = bit_patterns(hlo.DType[dtype.upper()])
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    text = xla.hlo_module_from_text(str(module_of(values))).to_string(options)
    assert hlo.parse(text).entry.root.attr("literal").tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_extreme_integers(dtype):
    lowest = -(2 ** (dtype.bits - 1)) if dtype.is_signed else 0
    extremes = [lowest, lowest + 2**dtype.bits - 1]
    back = through_text(np.array(extremes, dtype.numpy))
    assert (back.dtype, back.tolist()) == (dtype.numpy, extremes)


@pytest.mark.parametrize("dims", [(), (1,), (2, 1, 3), (0,), (2, 0, 3), (0, 2), (300, 1000)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.complex64])
def test_any_rank_and_size(dims, dtype):
    values = np.arange(np.prod(dims)).reshape(dims).astype(dtype)
    np.testing.assert_array_equal(through_text(values), values, strict=True)


def test_tuples():
    first, (second, empty) = through_text((np.float32(1.5), (np.array([True, False]), ())))
    assert (first, second.tolist(), empty) == (1.5, [True, False], ())


def test_usual_values_print_short():
    constant = hlo.constant([0.1, 1, -0.0, 1e10, np.nan], hlo.DType.F32)
    assert str(constant) == "constant = f32[5]{0} constant({0.1, 1, -0.0, 1e+10, nan})"


def test_large_constants_can_be_elided_and_then_have_no_values():
    text = hlo.module_text(module_of(np.arange(100)), elide_constants=True)
    module = hlo.parse(text)
    assert "constant({...})" in text
    assert str(module) == text
    with pytest.raises(hloom.HloomError, match="xla_dump_large_constants"):
        hlo.literal_of(module.entry.root)


def test_a_constant_does_not_follow_its_array():
    array = np.array([1, 2], ">i4")
    literal = hlo.literal_of(hlo.constant(array))
    array[0] = 7
    assert (literal.tolist(), literal.dtype, literal.flags.writeable) == ([1, 2], np.int32, False)


def test_a_read_only_array_is_shared():
    array = np.ones(4)
    array.flags.writeable = False
    assert hlo.literal_of(hlo.constant(array)) is array
