"""What cuDNN and cuBLASLt can check without a GPU. The `cuda-libraries` extra has them."""

import itertools
import json

import pytest

import hloom
from hloom import hlo
from hloom_plugins.backends.gpu.cuda import cublas, cudnn
from hloom_plugins.backends.gpu.device import NoDeviceError
from hloom_plugins.backends.gpu.matmuls import Matmul, Matrices
from hloom_plugins.convolution import Activation, Addend, ConvCall, ConvConfig, Format, Kind, Role

H100 = {
    "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "multiProcessorCount": 132,
    "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536,
    "totalGlobalMem": 85_000_000_000, "smClockRateKHz": 1_980_000, "memClockRateKHz": 2_619_000,
    "l2CacheSize": 52_428_800, "maxBlockSize": [1024, 1024, 64], "supportCoopLaunch": 1,
    "maxGridSize": [2**31 - 1, 65535, 65535], "pciDeviceId": 0, "isTccDriver": 0, "cudaDeviceId": 0,
}  # fmt: skip
BIAS = ConvConfig(activation_mode=Activation.RELU, addends=(Addend.BIAS,))
SIDE = ConvConfig(0.5, 2.0, Activation.RELU, (Addend.BIAS, Addend.SIDE_INPUT))


def skip_without(version):
    try:
        version()
    except NoDeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def planner():
    skip_without(cudnn.version)
    properties = cudnn.front_end().create_device_properties(json.dumps(H100))
    return cudnn.Cudnn(device_property=properties, sm_version=90)


def conv_call(
    kind, dtype="f32", format=Format.NHWC, rank=2, groups=1, config=None, precision=(), **window
):
    dim, spatial = hlo.WindowDim(3, low=1, high=1)._replace(**window), tuple(range(2, rank + 2))
    sizes = (
        (4, 32, *[14] * rank),
        (32, 32 // groups, *[3] * rank),
        (4, 32, *[dim.output_size(14)] * rank),
    )
    dtype, layout = hlo.DType[dtype.upper()], format.layout(0, 1, spatial)
    shapes = {
        role: hlo.Shape.array(dtype, dims, layout) for role, dims in zip(Role, sizes, strict=True)
    }
    *given, result = (shapes[role] for role in kind.roles)
    config = config or ConvConfig()
    given += [hlo.Shape.array(dtype, [32]), result][: len(config.addends)]
    operands = tuple(itertools.starmap(hlo.parameter, enumerate(given)))
    labels = hlo.ConvDims(0, 1, spatial, 1, 0, spatial, 0, 1, spatial)
    call = ConvCall(
        "cudnn", kind, operands, result, (dim,) * rank, labels, groups, precision, config
    )
    return ConvCall.of(call.build())


def names(planner, call, *, deterministic=False, count=1):
    routines = planner.routines(call, deterministic=deterministic)
    return [routine.name for routine in itertools.islice(routines, count)]


@pytest.mark.parametrize("format", [Format.NCHW, Format.NHWC])
@pytest.mark.parametrize("kind", [Kind.FORWARD, Kind.BACKWARD_INPUT, Kind.BACKWARD_FILTER])
@pytest.mark.parametrize(
    "form",
    [{}, {"dtype": "f16"}, {"dtype": "bf16"}, {"dtype": "f64"}, {"rank": 1}, {"rank": 3}, {"groups": 4}, {"groups": 32}, {"stride": 2}, {"precision": ("highest",) * 2}],
    ids=str,
)  # fmt: skip
def test_plans_build_for_each_plain_form(planner, kind, format, form):
    assert names(planner, conv_call(kind, format=format, **form))


@pytest.mark.parametrize("format", [Format.NCHW, Format.NHWC])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("config", [BIAS, SIDE, SIDE._replace(conv_result_scale=1.0, side_input_scale=1.0), BIAS._replace(activation_mode=Activation.NONE)])  # fmt: skip
def test_plans_build_for_each_fused_form(planner, format, dtype, config):
    assert names(planner, conv_call(Kind.FUSED_FORWARD, dtype, format, config=config))


def test_a_reversed_window_has_a_plan(planner):
    assert names(planner, conv_call(Kind.FORWARD, reversed=True))


def test_what_cudnn_cannot_do_has_no_plan(planner):
    assert not names(planner, conv_call(Kind.FORWARD, low=-1))
    assert not names(planner, conv_call(Kind.FORWARD, "s16"))


def test_precision_and_determinism_bar_plans(planner):
    call = conv_call(Kind.BACKWARD_FILTER, format=Format.NCHW)
    everything = set(names(planner, call, count=None))
    assert set(names(planner, call._replace(precision=("highest",) * 2), count=None)) < everything
    assert set(names(planner, call, deterministic=True, count=None)) < everything


@pytest.mark.parametrize("dtype", ["F16", "BF16", "F32", "F64"])
def test_cublas_accepts_the_descriptors(dtype):
    skip_without(cublas.version)
    dtype, square = hlo.DType[dtype], Matrices(9, 9, 9, 81, is_transposed=False)
    matmul = Matmul(
        square._replace(is_transposed=True),
        square,
        square,
        3,
        dtype,
        dtype,
        True,
        (0, 1, 2, 3),
        True,
    )
    assert cublas.Descriptors(matmul).beta.value == 1
    with pytest.raises(hloom.HloomError, match="cublasLtMatmulDescSetAttribute failed"):
        cublas._set("MatmulDesc", cublas.Descriptors(matmul).operation, 9999, cublas.c_int32(0))
