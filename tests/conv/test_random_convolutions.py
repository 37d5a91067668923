"""Seeded random convolutions with both their gradients, as JAX spells them."""

import functools
import itertools
import random

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.backends.cpu.conv_support import CpuConvSupport
from hloom_plugins.convolution import ConvCall, Format, Formats, Kind, Role

jax = pytest.importorskip("jax")

DRAWS = 16
DTYPES = ["float32"] * 7 + ["float64", "float16", "bfloat16", "int32"]
COMBINATIONS = [Formats(*f) for f in itertools.product([Format.NCHW, Format.NHWC], repeat=3)]


@pytest.fixture(params=range(DRAWS))
def seed(request, layout_rule):
    """The second run of the suite draws other convolutions."""
    return request.param + DRAWS * (layout_rule == "layout-heuristic")


def placed(sizes, dimensions):
    return [n for _, n in sorted(zip(dimensions, sizes, strict=True))]


def draw(seed):
    """Every third is a layer such as nets have, so that the special algorithms get their turn."""
    rng = random.Random(seed)
    is_layer = seed % 3 == 0
    rank = 2 if is_layer else rng.choice([1, 2, 2, 3])
    groups = rng.choice([1, 1, 1, 19] if is_layer else [1, 1, 2, 3])
    features = [3, 16, 21, 32] if is_layer and groups == 1 else [1] if is_layer else [1, 1, 2, 5, 9]
    inputs, outputs = rng.choice(features), rng.choice(features)
    size = rng.choice([1, 3, 3, 3])
    layer = hlo.WindowDim(size, rng.choice([1, 1, 2]), size // 2, size // 2)
    window, sizes = [], []
    while len(window) < rank:
        spacing = (rng.choice([1, 1, 1, 2, 3]) for _ in range(2))
        edges = (rng.choice([-1, 0, 0, 1, 1, 2, 4]) for _ in range(2))
        dim = (
            layer
            if is_layer
            else hlo.WindowDim(rng.randint(1, 4), rng.randint(1, 3), *edges, *spacing)
        )
        if dim.output_size(n := rng.randint(3, 20 // rank + 3)):
            window.append(dim)
            sizes.append(n)

    orders = [rng.sample(range(rank + 2), rank + 2) for _ in Role]
    if rng.random() < 0.5:
        orders = [[0, rank + 1, *range(1, rank + 1)], [rank + 1, rank, *range(rank)]]
        orders.append(orders[0])
    dims = (
        (rng.randint(1, 3), inputs * groups, *sizes),
        (outputs * groups, inputs, *(dim.size for dim in window)),
    )
    shapes = list(map(placed, dims, orders))
    convolve = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=[dim.stride for dim in window],
        padding=[(dim.low, dim.high) for dim in window],
        lhs_dilation=[dim.base_dilation for dim in window],
        rhs_dilation=[dim.dilation for dim in window],
        dimension_numbers=jax.lax.ConvDimensionNumbers(*map(tuple, orders)),
        feature_group_count=groups,
    )
    return convolve, shapes, DTYPES[seed % len(DTYPES)]


@functools.cache
def case(seed):
    """The output and both gradients: JAX's program, its module, arguments, and the value."""
    convolve, shapes, dtype = draw(seed)
    is_integer = dtype == "int32"  # JAX has no integer gradients, so it works in whole floats.
    x, w = (jax.ShapeDtypeStruct(shape, "float32" if is_integer else dtype) for shape in shapes)

    def all_three(x, w, dy):
        (dx,) = jax.linear_transpose(lambda x: convolve(x, w), x)(dy)
        (dw,) = jax.linear_transpose(lambda w: convolve(x, w), w)(dy)
        return convolve(x, w), dx, dw

    with jax.enable_x64():
        lowered = jax.jit(all_three).lower(x, w, jax.eval_shape(convolve, x, w))
    text = lowered.as_text(dialect="hlo")
    module = hloom.parse(text.replace("f32", "s32") if is_integer else text)
    arguments = [x % 19 - 9 if is_integer else x for x in random_arguments(module, seed)]
    return lowered, module, arguments, hloom.evaluate(module, *arguments)


@functools.cache
def from_xla(seed):
    lowered, _, arguments, _ = case(seed)
    with jax.enable_x64():
        traced = lowered.in_avals[0][0].dtype
        results = lowered.compile()(*(x.astype(traced) for x in arguments))
    return tuple(np.asarray(x).astype(arguments[0].dtype) for x in results)


def test_the_evaluator_agrees_with_xla(seed):
    assert mismatch(case(seed)[-1], from_xla(seed)) is None


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_every_stage_prints_parses_and_keeps_the_values(seed, backend, make_plugin):
    _, module, arguments, want = case(seed)
    checked = []

    def observe(compilation):
        class Checker(hloom.Observer):
            def after_pass(self, run):
                if run.changed:
                    got = hloom.evaluate(hloom.parse(str(compilation.module)), *arguments)
                    assert mismatch(got, want) is None, run.name
                    checked.append(run.name)

        return Checker()

    flags = {"xla_gpu_compute_capability": [9.0, 8.0, 6.1][seed % 3]}
    hloom.optimize(
        module, backend=backend, flags=flags, plugins=[make_plugin(hloom_observe=observe)]
    )
    assert "conv-rewriter" in checked or (backend == "gpu" and arguments[0].dtype == np.int32)


@pytest.mark.filterwarnings("error")  # A dropped algorithm would be a faulty plan.
def test_the_gpu_agrees_with_the_evaluator(seed, gpu_backend):
    _, module, arguments, want = case(seed)
    may_use_tf32 = gpu_backend == "gpu" and arguments[0].dtype == np.float32
    got = hloom.compile(module, gpu_backend)(*arguments)
    assert mismatch(got, want, tolerance=1e-2 if may_use_tf32 else None) is None


def test_cudnn_is_given_only_what_it_takes(seed, calls_in):
    for call in calls_in(hloom.optimize(case(seed)[1], backend="gpu")):
        assert all(w.low == w.high >= 0 and w.base_dilation == w.dilation == 1 for w in call.window)
        Formats.of([call.shape(role).layout for role in Role], call.labels)


def test_both_gradient_calls_are_adjoint_to_the_forward_call(seed):
    """<conv(x, w), dy> = <x, dx> = <w, dw>, exactly in integers, and with reversed windows too."""
    rng = np.random.default_rng(seed)
    conv = case(seed)[1].entry.root.operands[0]
    shapes = [x.shape.with_dtype(hlo.DType.S64) for x in (*conv.operands, conv)]
    window = tuple(w._replace(reversed=bool(rng.integers(2))) for w in conv.attr("window"))
    values = [rng.integers(-9, 10, shape.dims) for shape in shapes]
    products = set()
    for kind in Kind.FORWARD, Kind.BACKWARD_INPUT, Kind.BACKWARD_FILTER:
        a, b, result = kind.roles
        operands = hlo.parameter(0, shapes[a]), hlo.parameter(1, shapes[b])
        attrs = conv.attr("dim_labels"), conv.attr("feature_group_count")
        call = ConvCall("cpu", kind, operands, shapes[result], window, *attrs)
        products.add(np.vdot(call.evaluate(values[a], values[b]), values[result]))
    assert len(products) == 1


def any_convolution(rng):
    """One that need not be any program's layer or gradient, to try the matchers' edges."""
    rank, groups = rng.randint(1, 3), rng.choice([1, 1, 2, 3])
    by_batch = rng.random() < 0.5
    window, sizes = [], []
    while len(window) < rank:
        stride, base_dilation, dilation = (rng.choice([1, 1, 1, 2]) for _ in range(3))
        edges = rng.randint(-2, 3), rng.randint(-2, 3)
        dim = hlo.WindowDim(
            rng.randint(1, 5), stride, *edges, base_dilation, dilation, rng.random() < 0.1
        )
        if dim.output_size(n := rng.randint(1, 6)):
            window.append(dim)
            sizes.append(n)
    batch, inputs, outputs = (rng.randint(1, 3) for _ in range(3))
    dims = (
        (batch * groups, inputs, *sizes) if by_batch else (batch, inputs * groups, *sizes),
        (inputs, outputs * groups, *(dim.size for dim in window)),
    )
    orders = [rng.sample(range(rank + 2), rank + 2) for _ in Role]
    x, w = (
        hlo.parameter(i, hlo.Shape.array(hlo.DType.F32, placed(dims[i], orders[i])))
        for i in range(2)
    )
    labels = hlo.ConvDims(*(part for o in orders for part in (o[0], o[1], tuple(o[2:]))))
    kernel = hlo.reverse(w, labels.kernel_spatial) if rng.random() < 0.5 else w
    count = {"batch_group_count" if by_batch else "feature_group_count": groups}
    return hlo.Module(
        "any", hlo.Computation("main", hlo.convolution(x, kernel, window, labels, **count))
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_any_convolution_keeps_its_value(seed, backend):
    rng = random.Random(seed)
    session = hloom.Session(backend, passes=["conv-rewriter", "pad-insertion"])
    for module in (any_convolution(rng) for _ in range(8)):
        arguments = random_arguments(module, seed)
        with session.active():
            got = hloom.evaluate(session.optimize(module), *arguments)
        assert mismatch(got, hloom.evaluate(module, *arguments)) is None, module


def check_every_algorithm(seed, plugins):
    _, module, arguments, want = case(seed)
    session = hloom.Session("cpu", plugins=plugins)
    program = session.compile(module)
    assert mismatch(program(*arguments), want) is None
    hooks, others = session.plugins.hooks, set()
    for call in filter(None, map(ConvCall.of, program.module.post_order())):
        answers = hooks.hloom_conv_algorithms(call=call, flags=session.flags, hooks=hooks)
        others |= {each.name for answer in answers for each in answer} - {call.config.algorithm}
    for name in sorted(others):
        program = hloom.compile(module, flags={"conv_algorithm": name}, plugins=plugins)
        assert f'"algorithm":"{name}"' in str(program.module)
        assert mismatch(program(*arguments), want) is None, name


@pytest.mark.parametrize("seed", range(8), indirect=True)
def test_every_cpu_algorithm_agrees_with_the_evaluator(seed):
    check_every_algorithm(seed, [])


@pytest.mark.parametrize("seed", range(8, 16), indirect=True)
def test_every_cpu_algorithm_in_every_layout_combination(seed, make_plugin):
    class Support(CpuConvSupport):
        takes_any_filter_layout = False

        def formats(self, call):
            return COMBINATIONS[seed % len(COMBINATIONS)]

    check_every_algorithm(seed, [make_plugin(hloom_conv_support=lambda flags: Support(flags))])
