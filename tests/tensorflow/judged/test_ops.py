"""Each case builds many uses of a few ops, on the arrays that are its parameters' defaults."""

# ruff: noqa: B008

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.stats

import hloom

tf = pytest.importorskip("tensorflow")
raw, v1 = tf.raw_ops, tf.compat.v1

RANDOM = np.random.default_rng(0)
CASES = {}


def normal(*dims, dtype=np.float32):
    return np.asarray(RANDOM.standard_normal(dims)).astype(dtype)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def case(function):
    CASES[function.__name__] = function
    return function


def each(names, *inputs, **attributes):
    """Apply raw ops, which take only keywords, to inputs in order."""
    ops = [getattr(raw, name) for name in names.split()]
    keywords = [inspect.signature(op).parameters for op in ops]
    return [op(**dict(zip(k, inputs)), **attributes) for op, k in zip(ops, keywords)]  # noqa: B905


def with_gradients(y, *xs):
    """Weighted unevenly, so that a misplaced element shows."""
    weights = np.cos(np.arange(y.shape.num_elements(), dtype=np.float32)).reshape(y.shape)
    return [y, *tf.gradients(y, xs, weights)]


F, I = np.float32, np.int32  # noqa: E741
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 7, -30, 30, np.inf, -np.inf], F)
WITH_NAN = np.append(EDGES, F("nan"))
VECTOR, MATRIX, CUBE, IMAGE = normal(5), normal(4, 5), normal(3, 4, 5), normal(2, 7, 8, 4)
VOLUME, SQUARES = normal(2, 4, 5, 6, 2), normal(2, 4, 4)
COMPLEX = normal(2, 4, 8) + 1j * normal(2, 4, 8)
WHOLE = RANDOM.integers(-9, 10, (4, 5), I)
COLUMN, DIVISORS = ints(-7, -6, -1, 0, 6, 7)[:, None], ints(-3, -1, 2, 3, 40)
PADDINGS = "SAME", "VALID"


@case
def unary(x=WITH_NAN):
    return each(
        """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite
        IsInf IsNan Log Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan
        Tanh OnesLike ZerosLike""",
        x,
    )


@case
def binary(x=EDGES[:-2, None], y=EDGES[:-2]):
    names = """Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less
        LessEqual Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv SquaredDifference Sub
        TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"""
    close = each("ApproximateEqual", y, y * 1.000002) + each("ApproximateEqual", y, -y, tolerance=3)
    return (
        each(names, x, y),
        close,
        tf.add_n([y, y, -y]),
        each("AccumulateNV2", [y, y], y.shape),
        each("ClipByValue", y, -1.0, 2.0),
    )


@case
def integers(x=COLUMN, y=DIVISORS):
    names = """AddV2 BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod LeftShift Maximum Mod
        RightShift TruncateDiv TruncateMod"""
    small = [tf.cast(each, tf.uint8) for each in (x, y)]
    unsigned = each("FloorDiv FloorMod RightShift Sub", *small)
    return each(names, x, y), unsigned, each("Abs Invert PopulationCount Round Sign", x), x**3


@case
def logic(x=WHOLE > 0, y=VECTOR > 0, a=MATRIX):
    choices = tf.where(y, a, a[:, :1]), v1.where(x[:, 0], a, -a), v1.where(x, a, -a)
    truths = [raw.ToBool(input=each) for each in (a[0, 0], a[:0], a * 0)]
    return each("LogicalAnd LogicalOr Equal", x, y), ~x, choices, truths, each("All Any", x, 0)


@case
def casts(x=MATRIX * 9, n=WHOLE):
    types = tf.bool, tf.int8, tf.int64, tf.half, tf.bfloat16, tf.double, tf.complex64
    cut = tf.bitcast(raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True), tf.int16)
    wide = tf.bitcast(n[:, :2], tf.int64)
    return [tf.cast(a, t) for a in (x, n) for t in types], cut, tf.bitcast(x, tf.uint8), wide


@case
def constants(x=VECTOR):
    types = """bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32
        float64 complex64 complex128"""
    values = [np.array(v).astype(t) for t in types.split() for v in (3, [1, 0, 7], [])]
    splats = [v1.constant(v, shape=[2, 3]) for v in (2.5, [1, 2], True, 1 + 2j)]
    return x, [*map(tf.constant, values)], splats


@case
def complex_numbers(z=COMPLEX):
    parts = each("Angle ComplexAbs Conj Imag Real Exp", z), tf.complex(tf.math.imag(z), abs(z))
    products = tf.matmul(z, z, adjoint_b=True), tf.math.squared_difference(z, z * z)
    return parts, products, tf.transpose(z, conjugate=True), tf.cast(z, tf.float32)


@case
def fourier(z=COMPLEX, x=COMPLEX.real):
    sizes = {"": [6], "2D": [4, 8], "3D": [2, 4, 6]}
    real = [each(f"RFFT{n}", x, size) for n, size in sizes.items()]
    back = [each(f"IRFFT{n}", y[0], size) for y, (n, size) in zip(real, sizes.items(), strict=True)]
    return each("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", z), real, back


@case
def copies(x=VECTOR):
    names = "Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy DebugGradientIdentity"
    checked = each("CheckNumerics CheckNumericsV2", x, "text"), tf.ensure_shape(x, [None])
    text = tf.strings.join([tf.strings.format("{}", x), tf.strings.as_string(x[0])])
    checks = tf.Assert(x[0] < 99, [text]), tf.print(text), raw.ControlTrigger(), tf.no_op()
    with tf.control_dependencies(checks):
        default = v1.placeholder_with_default(v1.Print(x, ["text"]), [None])
    return (
        each(names, x),
        each("DeviceIndex", ["GPU", "CPU"]),
        checked,
        tf.identity_n([x, -x]),
        default,
    )


@case
def activations(x=EDGES[:-2]):
    ys = each("Elu LeakyRelu Relu Relu6 Selu Softplus Softsign Sigmoid Tanh", x)
    ys += tf.nn.leaky_relu(x, 3.0), tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)
    ys += each("Inv Reciprocal Rsqrt Sqrt", abs(x) + 1)
    return [with_gradients(y, x) for y in ys], each("EluGrad SeluGrad InvGrad", x + 2, x / 31)


@case
def losses(x=MATRIX * 30, labels=ints(0, 4, 2, 2), cube=CUBE):
    dense = each("SoftmaxCrossEntropyWithLogits", x, tf.nn.softmax(cube[0]))
    sparse = each("SparseSoftmaxCrossEntropyWithLogits", x, labels)
    return each("Softmax LogSoftmax L2Loss", x), tf.nn.softmax(cube, 1), dense, sparse


@case
def fake_quantization(x=MATRIX * 3):
    lows, highs = -np.arange(5, dtype=F), np.full(5, 2.5, F)
    return (
        each("FakeQuantWithMinMaxArgs", x),
        each("FakeQuantWithMinMaxArgs", x, -0.3, 2.0, num_bits=4, narrow_range=True),
        each("FakeQuantWithMinMaxVars", x, 0.5, 3.0) + each("FakeQuantWithMinMaxVars", x, 0.0, 0.0),
        each("FakeQuantWithMinMaxVarsPerChannel", x, lows, highs),
    )


@case
def shapes(x=CUBE):
    sizes = each("Shape Size Rank", x), each("Shape", x, tf.int64), raw.ShapeN(input=[x, x[0]])
    thin = tf.expand_dims(tf.expand_dims(x, -1), 1)
    return (
        sizes,
        [tf.reshape(x, dims) for dims in ([-1], [2, -1, 5], tf.reverse(tf.shape(x), [0]))],
        tf.reshape(x[:0], [-1, 20]),
        (thin, tf.squeeze(thin), tf.squeeze(thin, [-1]), tf.transpose(x, [2, 0, 1])),
        (raw.Fill(dims=[2, 3], value=x[0, 0, 0]), tf.broadcast_to(x[:, :1], [2, 3, 6, 5])),
        each("Empty", [2], tf.int32, init=True),
        each("BroadcastArgs BroadcastGradientArgs", [3, 1, 5], [4, 1]),
        each("ListDiff", [4, 1, 3, 2], [3, 4]),
        raw.Where(condition=[[True, False], [False, True]]),
    )


@case
def ranges(x=F(0.5), i=I(3)):
    bounds = (0, 5, 1), (7, -3, -4), (2, 2, 1), (0.0, 1.0, 0.3), (i, i + 4, 2)
    return [each("Range", *b) for b in bounds], [each("LinSpace", x, 3.0, n) for n in (1, 6)]


@case
def blocks(x=normal(2, 4, 6, 8)):
    padding = [[1, 1], [0, 2]]
    batched = each("SpaceToBatch", x, padding, 2) + each("SpaceToBatchND", x, [3, 4], padding)
    back = (
        each("BatchToSpace", batched[0], padding, 2),
        each("BatchToSpaceND", batched[1], [3, 4], padding),
    )
    line = each("SpaceToBatchND", x, [2], [[0, 0]]), each("BatchToSpaceND", x, [2], [[1, 0]])
    return batched, back, line, each("SpaceToDepth DepthToSpace", x, 2)


@case
def strided_slices(x=CUBE):
    s = np.s_
    indices = [
        *(
            s[1],
            s[-1, 2],
            s[1, 2, 3],
            s[:, ::-1],
            s[..., 1],
            s[None, ..., None],
            s[1:, None, -3:-1],
        ),
        *(s[::2, 3:0:-2, 4::-3], s[5:], s[2:1], s[-9:9], s[:, 9:-9:-1], s[0, ..., None, 1:4:2]),
    ]
    return [with_gradients(x[index], x) for index in indices]


@case
def strided_slices_with_every_mask(x=CUBE):
    random, found = np.random.default_rng(1), []
    for _ in range(150):
        count = random.integers(1, 5)
        bounds = *random.integers(-4, 5, (2, count)), random.choice([1, 1, 2, -1, -2], count)
        masks = random.integers(0, 16, 5) & random.integers(0, 16, 5)
        try:
            found += each("StridedSlice", x, *bounds, *map(int, masks))
        except ValueError:
            continue
    assert len(found) > 40
    return found


@case
def slices_at_computed_places(x=CUBE, i=I(1), last=I(-1)):
    strided = (
        x[i],
        x[last, 1:3],
        x[:, i : i + 2, last],
        x[..., 2 * i : 2 * (i + 1)],
        x[0, i + 2 : i - 1 : -2],
    )
    plain = tf.slice(x, [i, 1, i], [2, -1, 3]), tf.slice(x, [1, 0, 2], [-1, 2, 1])
    updated = each("TensorStridedSliceUpdate", x, [2, 0], [0, 4], [-1, 2], x[:2, :2] * 2)
    return strided, plain, updated, tf.gradients(strided[2], x), tf.zeros(tf.stack([i, 2])[1])


@case
def joins(x=CUBE, shift=I(-7), lengths=ints(4, 0, 2)):
    padding = [[0, 0], [3, 1], [0, 2]]
    return (
        (with_gradients(tf.concat([x, x[:, :1] * 2], -2), x), each("Concat", 2, [x, -x])),
        ([tf.stack([x, -x], axis) for axis in (0, -1)], tf.unstack(x), tf.unstack(x, axis=-2)),
        (
            tf.split(x, 2, 1),
            tf.split(x, [1, -1, 0, 2], -1),
            with_gradients(tf.tile(x, [2, 1, 3]), x),
        ),
        (tf.reverse(x, [0, -1]), each("Reverse", x, [False, True, True])),
        (
            tf.reverse_sequence(x, lengths, 2),
            tf.reverse_sequence(x, lengths[:1] - [1, 2, 3, 4], 0, 1),
        ),
        (tf.roll(x, [1, -6, 2], [0, 2, 0]), tf.roll(x, shift, 1)),
        (tf.pad(x, padding), tf.pad(x, padding, constant_values=7)),
        [tf.pad(x, padding, mode) for mode in ("REFLECT", "SYMMETRIC")],
    )


@case
def gathers(x=CUBE, i=ints([2, 0], [1, 1], [0, 2]), wide=ints(3, 0, dtype=np.int64)):
    batched = [
        raw.GatherV2(params=x, indices=i, axis=a, batch_dims=b)
        for a, b in ((1, 1), (2, 1), (-1, -1))
    ]
    return (
        ([tf.gather(x, i, axis=axis) for axis in (0, 1, -1)], batched, each("Gather", x, i)),
        (tf.gather(x, wide, axis=1), tf.gather(x, wide[1]), tf.gather(x, wide[:0])),
        (
            tf.gather_nd(x, i),
            tf.gather_nd(x, i[0]),
            tf.gather_nd(x, i[..., None]),
            tf.gather_nd(x, i, 1),
        ),
        raw.GatherNd(params=x, indices=i * 2 - 1, bad_indices_policy="IGNORE"),
        (
            tf.one_hot(i - 1, 3),
            tf.one_hot(i, 2, 5, -1, axis=1),
            tf.one_hot(tf.cast(i, tf.uint8), 300),
        ),
        each("ParallelDynamicStitch", [[2], [1, 0]], [x[:1], x[1:]]),
        tf.math.invert_permutation(i[:, 0]),
        tf.dynamic_stitch([[[0, 3]], 1, [2, 3]], [x[None, :2], x[2], -x[1:]]),
    )


@case
def scatters(x=CUBE, i=ints([2, 0], [1, 1], [2, 0]), ids=ints(2, -1, 2)):
    names = "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub"
    segments = "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum"
    return (
        (each(names, x, i, x[:, 3]), each("TensorScatterUpdate", x, i[:2], x[:2, 3])),
        (tf.scatter_nd(i, x, [3, 2, 4, 5]), each(segments, x, ids, 4), each(segments, i, ids, 3)),
    )


@case
def reductions(x=CUBE, n=WHOLE):
    names = "Max Mean Min Prod Sum"
    return (
        [each(f"{names} EuclideanNorm", x, axes) for axes in (1, [-1, 0], tf.zeros([0], tf.int32))],
        (each(names, x, [0, 2], True), each(names, n, 1), each("Max Min Prod Sum", x[:0], 0)),
        [with_gradients(y, x) for y in each(names, x, [0, 2])],
        each("Mean", tf.cast(n + 100, tf.int8), 0),
    )


@case
def zeros_of_both_signs_tie(x=EDGES[[0, 1, 0, 1, 3]]):
    return tf.math.top_k(x, 4)


@case
def gradients_of_complex_functions(y=COMPLEX[0], gradient=COMPLEX[1]):
    return each("InvGrad ReciprocalGrad RsqrtGrad SigmoidGrad SqrtGrad TanhGrad", y, gradient)


@case
def searches(x=CUBE, n=WHOLE // 4, targets=ints(0, 4, 2, 9)):
    rows = tf.sort(n)
    return (
        [each("ArgMax ArgMin", a, axis) for a in (x, n, n > 0) for axis in (0, -1)],
        (
            tf.argmax(x, 1, tf.int32),
            tf.math.top_k(x, 3),
            each("TopKV2", n, 2, index_type=tf.int64),
            tf.argsort(x, 1),
            rows,
        ),
        (each("InTopK InTopKV2", x[0], targets, 2), each("LowerBound UpperBound", rows, n)),
        each("Bucketize", x, [-1, 0, 0.5]) + each("Bucketize", n, [-1, 0, 0.5]),
    )


@case
def running_totals(x=CUBE):
    options = itertools.product((0, -1), (False, True), (False, True))
    return [each("Cumsum Cumprod", x, *each_) for each_ in options], each(
        "CumulativeLogsumexp", x, 1, False, True
    )


@case
def products(x=CUBE, m=MATRIX, n=WHOLE):
    small = tf.cast(n * 9, tf.int8)
    return (
        (tf.matmul(m, m, True), tf.matmul(m, m, False, True), tf.matmul(n, tf.transpose(n))),
        (each("BatchMatMul", x, x, True), each("BatchMatMulV2", x[:, None], x[:2], False, True)),
        (
            each("BatchMatMulV2", x, m, adj_y=True),
            each("BatchMatMulV3", small, small, tf.int32, True),
        ),
        tf.tensordot(x, m, [[1], [0]]),
    )


@case
def einsums(x=CUBE, s=SQUARES):
    operands = {
        "abc->ca": [x],
        "aii->ai": [s],
        "aii->": [s],
        "ab->aba": [x[0]],
        "...c->c...": [x],
        "abc,adc->dab": [x, x],
        "abc,dbe->ea": [x, s],
        "...c,...c->...": [x[:, :1], x[0]],
        "a...,iaa->...i": [x[0], s],
        "a,b->ba": [x[0, 0], s[0, 0]],
        "abc,abc->abc": [x, x],
    }
    return [raw.Einsum(inputs=xs, equation=equation) for equation, xs in operands.items()]


@case
def matrices(x=CUBE, s=SQUARES, k=I(1)):
    factor = tf.linalg.cholesky(tf.matmul(s, s, True) + tf.eye(4))
    return (
        [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (k, 2))],
        (each("MatrixDiag Diag", x[0]), each("MatrixDiagPart", x), each("DiagPart", s[0])),
        each("MatrixSetDiag", x, x[..., 0]),
        [each("MatrixDiagV2 MatrixDiagV3", x[0], *a, 9.0) for a in ((1, -1, -1), (-2, -1, 7))],
        [each("MatrixDiagPartV2 MatrixDiagPartV3", x, n, 0.0) for n in (-1, 0, 2)],
        [each("MatrixSetDiagV2 MatrixSetDiagV3", x, x[:, 1:, 0], n) for n in (-1, 2)],
        (
            each("Cross", x[..., :3], x[..., 2:]),
            factor,
            each("MatrixTriangularSolve", factor, x[0]),
        ),
        each("MatrixTriangularSolve", s + 4 * tf.eye(4), x[:2], False, True),
    )


@case
def convolutions(x=IMAGE, w=normal(3, 2, 4, 6)):
    explicit = [[0, 0], [2, 0], [1, 3], [0, 0]]
    ys = [
        tf.nn.conv2d(x, w, s, p)
        for s, p in ((1, "SAME"), (2, "SAME"), ([3, 2], "VALID"), (2, explicit))
    ]
    ys += tf.nn.conv2d(x, w[:1, :1], 2, "SAME"), tf.nn.conv2d(x, w, 1, "SAME", dilations=[2, 3])
    return [with_gradients(y, x, w) for y in ys]


@case
def other_convolutions(x=IMAGE, w=normal(3, 2, 4, 2), v=VOLUME, u=normal(2, 3, 2, 2, 3)):
    depthwise = [
        tf.nn.depthwise_conv2d(x, w, [1, s, s, 1], p) for s, p in ((1, "SAME"), (2, "VALID"))
    ]
    return (
        [with_gradients(y, x, w) for y in depthwise],
        with_gradients(tf.nn.conv3d(v, u, [1, 2, 1, 2, 1], "SAME"), v, u),
        (tf.nn.conv2d(x, w[:, :, :2], 1, "SAME"), tf.nn.atrous_conv2d(x, w, 2, "SAME")),
        (tf.nn.conv1d(x[0], w[0], 2, "SAME"), each("Conv", x, w, [1, 2, 1, 1], "VALID")),
        each("Conv", v, u[0], [1, 1, 1, 1], "SAME", batch_dims=2),
        [
            tf.nn.conv2d_transpose(x, tf.transpose(w, [0, 1, 3, 2]), [2, h, 16, 2], 2, p)
            for h, p in ((13, "SAME"), (16, "VALID"))
        ],
        each("Conv2DBackpropInput", [14, 16], w, x[..., :2], [1, 2, 2, 1], "SAME"),
    )


@case
def patches(x=IMAGE, v=VOLUME, w=normal(2, 3, 4)):
    return [
        (
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], padding),
            tf.extract_volume_patches(v, [1, 2, 2, 3, 1], [1, 2, 1, 2, 1], padding),
            each("Dilation2D", x, w, [1, 1, 2, 1], [1, 2, 1, 1], padding),
        )
        for padding in PADDINGS
    ]


@case
def pools(x=IMAGE, v=VOLUME):
    flat, deep = ([1, 3, 2, 1], [1, 2, 3, 1]), ([1, 2, 3, 2, 1], [1, 2, 1, 2, 1])
    return (
        [
            with_gradients(y, x)
            for p in PADDINGS
            for y in each("MaxPool MaxPoolV2 AvgPool", x, *flat, p)
        ],
        [with_gradients(y, v) for y in each("MaxPool3D AvgPool3D", v, *deep, "SAME")],
        tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [2, 0], [0, 0]]),
    )


@case
def normalizations(x=IMAGE, s=abs(normal(4, 4)) + 0.1):
    found = [with_gradients(tf.nn.bias_add(x, s[0]), s), each("BiasAddV1", x, s[0])]
    for is_training in False, True:
        names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
        for y, *statistics in each(names, x, *tf.unstack(s), is_training=is_training):
            found += y, statistics[: 2 * is_training], with_gradients(y, x, s)
    moving = each("FusedBatchNormV3", x, *tf.unstack(s), 0.01, 0.25)[0][:3]
    return found, moving, tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.1, 0.75)


@case
def channels_first(x=IMAGE, w=normal(3, 3, 7, 2), s=abs(normal(4, 7))):
    first = {"data_format": "NCHW"}
    return (
        with_gradients(tf.nn.conv2d(x, w, [1, 1, 2, 1], "SAME", **first), x, w),
        each("DepthwiseConv2dNative", x, w, [1, 1, 2, 2], "SAME", **first),
        each("MaxPool AvgPool", x, [1, 1, 3, 2], [1, 1, 2, 2], "SAME", **first),
        with_gradients(tf.nn.bias_add(x, s[0], **first), s),
        each("FusedBatchNormV3", x, *tf.unstack(s), is_training=False, **first)[0].y,
        each("FusedBatchNormV3", x, *tf.unstack(s), **first)[0][:3],
    )


@case
def resizes(x=IMAGE):
    modes = {}, {"align_corners": True}, {"half_pixel_centers": True}
    sizes = [14, 16], [3, 13], [7, 1]
    names = "ResizeBilinear ResizeNearestNeighbor ResizeBicubic"
    return (
        [each(names, x, size, **mode) for size in sizes for mode in modes],
        [each("ResizeArea", x, size, align) for size in sizes for align in (False, True)],
        each(names, tf.cast(abs(x) * 50, tf.uint8), [9, 5]),
        tf.image.adjust_contrast(x, 1.7),
    )


@case
def filtered_resizes(x=normal(1, 20, 9, 2)):
    methods = "bilinear bicubic lanczos3 lanczos5 gaussian mitchellcubic".split()  # noqa: SIM905
    geometry = [12, 12], [0.7, 1.4], [-2.0, 1.5]
    return (
        [tf.image.resize(x, [7, 13], method, antialias=True) for method in methods],
        [each("ScaleAndTranslate", x, *geometry, k, False) for k in ("box", "lanczos1")],
    )


@case
def other_float_types(
    h=normal(1, 4, 4, 3, dtype=np.half),
    b=normal(4, 300, dtype=ml_dtypes.bfloat16),
    d=normal(4, 5, dtype=float),
):
    doubles = each("Erfc Softplus Selu Softmax", d * 3), tf.matmul(d, d, True)
    halves = tf.nn.softmax(h), tf.nn.avg_pool2d(h, 2, 2, "VALID"), tf.nn.relu6(h * 4)
    return doubles, halves, tf.reduce_mean(abs(b), 1), tf.matmul(b, b, False, True)


@case
def gamma_functions(x=abs(MATRIX) * 9 + 3):
    return each("Lgamma Digamma", x)


@case
def dequantization(x=RANDOM.integers(0, 256, (3, 4), np.uint8)):
    types = [tf.bitcast(x, t) for t in (tf.quint8, tf.qint8)]
    modes = "MIN_COMBINED", "MIN_FIRST", "SCALED"
    by_row = each("Dequantize", types[1], [-1, -9, 0], [1, 2, 3], "SCALED", True, 0)
    return [each("Dequantize", q, -1.3, 2.0, mode) for q in types for mode in modes], by_row


@case
def stateless_random_numbers(seed=ints(7, -3), wide=ints(2**40, 1, dtype=np.int64)):
    return (
        [
            tf.random.stateless_uniform([3, 5], seed, dtype=t)
            for t in (tf.half, tf.float32, tf.double)
        ],
        [tf.random.stateless_normal([3, 3], wide, dtype=t) for t in (tf.float32, tf.double)],
        [tf.random.stateless_uniform([7], seed, -5, 90, t) for t in (tf.int32, tf.int64)],
        each("StatelessRandomUniform StatelessRandomNormal", [5], seed),
        each("StatelessRandomUniformInt", [5], seed, 1, 7),
    )


@case
def counts(x=abs(WHOLE), w=MATRIX):
    return (
        (each("Bincount DenseBincount", x[0], 7, w[0]), each("Bincount", x, 10, x[:0, 0])),
        (each("DenseBincount", x, 10, w), each("DenseBincount", x, 5, w[:0, 0], True)),
        each("SparseToDense", [[0, 1], [2, 0]], [3, 2], w[0, :2], 7.0),
        tf.math.bincount(x, minlength=6, maxlength=6, axis=-1),
        each("SparseToDense", [1, 3], [4], w[0, 0], 0.0),
    )


@case
def linear_systems(a=normal(2, 4, 4, dtype=float), b=normal(2, 4, 3, dtype=float)):
    singular = tf.linalg.det(a * [0, 1, 1, 1])
    return each("MatrixInverse MatrixDeterminant", a), each("MatrixSolve", a, b, True), singular


@case
def fused_cells(xs=CUBE, state=normal(2, 4, 3) * 3, w=normal(8, 12), b=normal(12)):
    inputs = state[0], state[1], w, b[:3], b[3:6], b[6:9], b
    return (
        each("LSTMBlockCell", xs[0], *inputs)
        + each("LSTMBlockCell", xs[0], *inputs, 0.5, -1.0, True),
        each("BlockLSTM BlockLSTMV2", 3, xs, *inputs),
        each("BlockLSTM", 2, xs, *inputs)[0].h,
        each("GRUBlockCell", xs[0], state[0], w[:, :6], w[:, 9:], b[:6], b[9:]),
    )


@case
def crops(
    x=IMAGE, boxes=np.array([[0.1, 0.2, 0.9, 0.7], [1.1, 0.8, 0.3, -0.2], [0, 0, 0.5, 0.5]], F)
):
    pool = [1, 3, 2, 1], [1, 2, 2, 1], "SAME"
    padding, w = [[0, 0], [1, 2], [2, 0], [0, 0]], tf.reshape(x[0, :2, :4], [2, 2, 4, 2])
    return (
        [
            each("CropAndResize", x, boxes, [1, 0, 1], *a)
            for a in (([4, 5],), ([1, 3], "nearest", 9.0))
        ],
        [each("MaxPoolWithArgmax", x, *pool, include_batch_in_index=b) for b in (False, True)],
        # TensorFlow's kernel for these two gives every image the first one's result.
        each("FusedPadConv2D", x[:1], padding, w, "REFLECT", [1, 1, 1, 1], "VALID"),
        each(
            "FusedResizeAndPadConv2D",
            x[:1],
            [9, 5],
            padding,
            w,
            "SYMMETRIC",
            [1, 2, 2, 1],
            "SAME",
            True,
        ),
    )


def arrays_of(function):
    return [np.asarray(p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", CASES)
def test_ops_compute_what_tensorflow_does(judge, name):
    judge.graph(CASES[name], arrays_of(CASES[name]))


def test_random_numbers_follow_their_distributions(judge):
    def draw():
        return (
            tf.random.uniform([9999]),
            tf.random.normal([9999]),
            tf.random.uniform([9999], 2, 9, tf.int32),
        )

    graph, _, outputs = judge.build(draw)
    program = hloom.compile(judge.load(graph.as_graph_def()))
    for first, second, theirs in zip(
        program(), program(), judge.session(graph).run(outputs), strict=True
    ):
        assert (first != second).mean() > 0.5
        assert scipy.stats.ks_2samp(first, theirs).statistic < 0.05


def test_the_batch_norm_of_the_oldest_graphs(judge):
    """TensorFlow still runs this op, but only in a graph that says that it is old."""
    names = "x", "mean", "variance", "offset", "scale"
    arrays = IMAGE, *abs(normal(4, 4))
    graph, inputs, _ = judge.build(lambda *xs: [*map(tf.identity, xs, names)], *arrays)
    old = graph.as_graph_def()
    old.versions.producer = 8
    for scales in False, True:
        node = old.node.add(name=f"y{scales}", op="BatchNormWithGlobalNormalization", input=names)
        node.attr["T"].type, node.attr["variance_epsilon"].f = 1, 0.01
        node.attr["scale_after_normalization"].b = scales
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(old, name="")
    feeds = {x.name: array for x, array in zip(inputs, arrays, strict=True)}
    expected = judge.session(imported).run(["yFalse:0", "yTrue:0"], feeds)
    judge.compare(hloom.compile(judge.load(old))(*arrays), expected)


def test_the_table_names_outputs_as_tensorflow_does():
    from tensorflow.python.framework import op_def_registry

    import hloom_plugins.frontends.tensorflow.ops  # noqa: F401
    from hloom_plugins.frontends.tensorflow.table import BUILT_IN

    for name, lowering in BUILT_IN.items():
        names = tuple(output.name for output in op_def_registry.get(name).output_arg)
        assert lowering.outputs[: len(names)] == (names if len(names) > 1 else ()), name
