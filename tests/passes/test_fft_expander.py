import pytest

import hloom
from hloom.evaluator import mismatch, random_arguments

TRANSFORMS = [
    "c64[3,1] c64[3,1] FFT 1",
    "c64[3,12] c64[3,12] FFT 12",
    "c128[2,3,5,4] c128[2,3,5,4] IFFT 3,5,4",
    "f32[200] c64[101] RFFT 200",
    "f64[2,6,7] c128[2,6,4] RFFT 6,7",
    "c64[5,2,5] f32[5,2,8] IRFFT 5,2,8",
    "c128[3,5] f64[3,9] IRFFT 9",
]


def transform(description):
    operand, result, kind, lengths = description.split()
    return hloom.parse(f"""ENTRY main {{
      x = {operand} parameter(0)
      ROOT y = {result} fft(x), fft_type={kind}, fft_length={{{lengths}}}
    }}""")


def check(module, backend):
    program, arguments = hloom.compile(module, backend), random_arguments(module, 0)
    assert "fft_type" not in str(program.module)
    assert mismatch(program(*arguments), hloom.evaluate(module, *arguments)) is None


@pytest.mark.parametrize("description", TRANSFORMS)
def test_short_transforms_become_dots(description):
    check(transform(description), "cpu")


@pytest.mark.parametrize("description", TRANSFORMS[1::2])
def test_they_run_on_a_gpu(description, gpu_backend):
    check(transform(description), gpu_backend)


@pytest.mark.parametrize("dims", ["1,4096", "500,128"])
def test_long_or_many_transforms_are_left_to_the_library(dims):
    module = transform(f"c64[{dims}] c64[{dims}] FFT {dims.split(',')[1]}")
    assert "__library$fft" in str(hloom.optimize(module, backend="cpu"))
