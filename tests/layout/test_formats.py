"""Formats, the rules that choose them, and the layouts that each kind of call then gets."""

import itertools

import pytest

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.backends.gpu.conv_support import CudnnSupport
from hloom_plugins.convolution import ConvCall, Format, Formats, Kind, Role
from hloom_plugins.convolution.formats import Layouts

COMBINATIONS = [Formats(*f) for f in itertools.product([Format.NCHW, Format.NHWC], repeat=3)]
HEURISTIC = "--xla_backend_extra_options=xla_gpu_experimental_conv_use_layout_heuristic"


def labels(spatial=2):
    return hlo.ConvDims(*(0, 1, tuple(range(2, 2 + spatial))) * 3)._replace(
        kernel_input=1, kernel_output=0
    )


def call_module(kind=Kind.FORWARD, dtype="f32", spatial=2, stride=1, library="cudnn"):
    """One call, with arguments and result in row-major NCHW."""
    dtype = hlo.DType[dtype.upper()]
    sizes = (2, 3, *[5] * spatial), (4, 3, *[3] * spatial), (2, 4, *[2 // stride + 1] * spatial)
    *shapes, result = (hlo.Shape.array(dtype, sizes[role]) for role in kind.roles)
    if kind is Kind.FUSED_FORWARD:
        shapes += hlo.Shape.array(dtype, [4]), result
    operands = tuple(itertools.starmap(hlo.parameter, enumerate(shapes)))
    window = (hlo.WindowDim(3, stride),) * spatial
    call = ConvCall(library, kind, operands, result, window, labels(spatial))
    entry = hlo.Computation("main", hlo.get_tuple_element(call.build(), 0))
    return hlo.Module("conv", entry, entry_layout=entry.signature)


def the_call(module):
    (call,) = filter(None, map(ConvCall.of, module.post_order()))
    return call


def formats_of(call):
    return Formats.of(Layouts(*(call.shape(role).layout for role in Role)), call.labels)


def test_layouts_follow_the_dimension_numbers():
    mixed = Formats(Format.NHWC, Format.NCHW, Format.NHWC)
    assert mixed.layouts(labels()) == ((1, 3, 2, 0), (3, 2, 1, 0), (1, 3, 2, 0))
    tensorflow = hlo.ConvDims(0, 3, (1, 2), 2, 3, (0, 1), 0, 3, (1, 2))
    assert mixed.layouts(tensorflow) == ((3, 2, 1, 0), (1, 0, 2, 3), (3, 2, 1, 0))
    assert mixed._replace(filter=Format.HWCN).layouts(tensorflow).filter == (3, 2, 1, 0)


@pytest.mark.parametrize("formats", COMBINATIONS)
def test_formats_convert_to_layouts_and_back(formats):
    for spatial in (1, 2, 3):
        for a, b, *rest in itertools.permutations(range(spatial + 2)):
            rest = tuple(rest)
            dims = hlo.ConvDims(a, b, rest, a, b, rest[::-1], b, a, rest)
            assert Formats.of(formats.layouts(dims), dims) == formats


def test_a_layout_of_no_format_is_refused():
    layouts = Layouts((3, 2, 1, 0), (3, 2, 1, 0), (2, 3, 1, 0))
    with pytest.raises(hloom.HloomError, match=r"output has the layout \[2, 3, 1, 0\], but NCHW"):
        Formats.of(layouts, labels())


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("formats", COMBINATIONS)
def test_each_kind_of_call_gets_each_combination(kind, formats, monkeypatch):
    monkeypatch.setattr(CudnnSupport, "formats", lambda self, call: formats)
    module = call_module(kind)
    result = hloom.optimize(module, ["layout-assignment", "layout-verifier"], backend="gpu")
    call = the_call(result)
    assert formats_of(call) == formats
    assert all(side.shape.layout == call.result.layout for side in call.operands[3:])
    arguments = random_arguments(module, 0)
    got, want = (hloom.compile(m, "interpreter")(*arguments) for m in (result, module))
    assert mismatch(got, want) is None


@pytest.mark.parametrize(
    ("capability", "flags", "call", "expected"),
    [
        ("9.0", [], {}, "NHWC"),
        ("10.0", [], {"spatial": 1}, "NHWC"),
        ("9.0", [], {"dtype": "f64"}, "NCHW"),
        ("9.0", [], {"dtype": "f16", "spatial": 3}, "NCHW"),
        ("8.6", [], {}, "NCHW"),
        ("8.6", [], {"dtype": "bf16"}, "NHWC"),
        ("7.0", [], {"dtype": "f16"}, "NHWC"),
        ("7.0", [], {"dtype": "f16", "spatial": 1}, "NCHW"),
        ("6.1", [], {"dtype": "f16"}, "NCHW"),
        ("9.0", ["--xla_gpu_force_conv_nchw"], {}, "NCHW"),
        ("6.1", ["--xla_gpu_force_conv_nhwc"], {}, "NHWC"),
        ("9.0", ["--xla_gpu_force_conv_nhwc", "--xla_gpu_force_conv_nchw"], {}, "NCHW"),
        ("6.1", ["--xla_gpu_force_conv_nchw"], {"dtype": "s8"}, "NHWC"),
        ("6.1", ["--xla_gpu_force_conv_nchw"], {"dtype": "f8e4m3fn"}, "NHWC"),
        ("9.0", ["--conv_layout=nchw"], {}, "NCHW"),
        ("9.0", [HEURISTIC], {}, "NCHW"),
        ("9.0", [f"{HEURISTIC}=false"], {}, "NCHW"),
        ("9.0", [HEURISTIC], {"dtype": "bf16"}, "NCHW"),
        ("6.1", [HEURISTIC], {"dtype": "f16"}, "NCHW"),
        ("7.0", [HEURISTIC], {"dtype": "f16", "stride": 2}, "NHWC"),
        ("7.0", [HEURISTIC], {"dtype": "f16", "kind": Kind.BACKWARD_INPUT}, "NHWC"),
        ("7.0", [HEURISTIC], {"dtype": "f16", "kind": Kind.BACKWARD_INPUT, "stride": 2}, "NHWC NCHW NCHW"),
        ("7.0", [HEURISTIC, "--xla_gpu_force_conv_nhwc"], {}, "NHWC"),
    ],
)  # fmt: skip
def test_the_rules_of_the_gpu(capability, flags, call, expected):
    flags = [f"--xla_gpu_compute_capability={capability}", *flags]
    result = hloom.optimize(call_module(**call), ["layout-assignment"], backend="gpu", flags=flags)
    assert formats_of(the_call(result)) == tuple(map(Format, (expected.split() * 3)[:3]))


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("auto", "NHWC NCHW NHWC"), ("nchw", "NCHW NCHW NCHW"), ("nhwc", "NHWC NHWC NHWC")],
)
def test_the_cpu_takes_its_filter_as_it_is_unless_forced(choice, expected):
    module, flags = call_module(library="cpu"), {"conv_layout": choice}
    result = hloom.optimize(module, ["layout-assignment"], backend="cpu", flags=flags)
    assert formats_of(the_call(result)) == tuple(map(Format, expected.split()))
