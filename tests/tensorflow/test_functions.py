import numpy as np
import pytest

import hloom
from hloom import hlo

X = np.arange(6, dtype=np.float32)
INPUT = "x = Placeholder() dtype=f32 shape=[6]\n"


def compiled_functions(module):
    return sorted(c.name for c in module.computations if c is not module.entry)


def test_a_function_compiles_once_for_each_signature(graph_file):
    module = hloom.load(
        graph_file(f"""{INPUT}
        two = Const() value=2.
        three = Const() value=3.
        a = scale(x, two)
        b = PartitionedCall(a, three) f=@scale
        c = scale(two, three)
        y = Add(b, c)
        def scale(v, factor) -> product:z:0
        product = Mul(v, factor)
    """)
    )
    assert compiled_functions(module) == ["scale", "scale"]
    assert hloom.compile(module)(X).tolist() == (X * 6 + 6).tolist()


def test_constants_pass_into_and_out_of_functions(graph_file):
    module = hloom.load(
        graph_file(f"""{INPUT}
        wide = Const() value=[2,3]
        tall = Const() value=[3,2]
        a = outer(x, wide)
        b = outer(x, tall)
        c = outer(x, wide)
        y = Reshape(a, b:1)
        def outer(v, dims) -> shaped:out0:0, size:output:0
        shaped = inner(v, dims)
        size = Shape(shaped:out0:0)
        def inner(v, dims) -> shaped:output:0
        shaped = Reshape(v, dims)
    """),
        outputs=["y", "b", "c"],
    )
    assert compiled_functions(module) == ["inner", "inner", "outer", "outer"]
    assert [y.shape for y in hloom.compile(module)(X)] == [(3, 2), (3, 2), (2, 3)]


def test_attributes_of_a_call_fill_those_of_the_function(graph_file):
    path = graph_file(f"""{INPUT}
        a = convert(x) T=s32
        b = convert(x) T=pred
        def convert(v) -> cast:y:0
        cast = Cast(v) DstT=$T
    """)
    assert [y.dtype for y in hloom.compile(hloom.load(path))(X)] == [np.int32, np.bool_]


def test_a_function_that_neither_library_has(graph_file):
    path = graph_file(f"{INPUT}y = PartitionedCall(x) f=@twise\ndef twice(v) -> v")
    message = (
        r"node 'y'.*'twise' is not in the local library.*not in the graph's library.*mean 'twice'"
    )
    with pytest.raises(hloom.HloomError, match=message):
        hloom.load(path)


def test_all_unsupported_ops_that_are_needed_are_listed_at_once(graph_file):
    path = graph_file(f"""{INPUT}
        a = Unique(x)
        b = Unique(a)
        effect = SaveV2(x)
        y = helper(b, ^effect, ^check)
        message = Substr(x)
        check = Assert(x, message)
        other = DecodeJpeg(x)
        def helper(v) -> q:s:0
        q = Svd(v)
        dead = Qr(v)
    """)
    with pytest.raises(hloom.UnsupportedError) as caught:
        hloom.load(path, outputs=["y"])
    assert str(caught.value).splitlines()[1:] == [
        "  SaveV2: effect",
        "  Svd: q in helper",
        "  Unique: a, b",
    ]


def test_a_plugin_adds_and_replaces_ops(graph_file, make_plugin):
    def hloom_add_tensorflow_ops(ops):
        ops.add("Repeat", lambda op, x, n: hlo.concatenate([x] * op.int(n), 0))
        ops.add("Neg", lambda op, x: hlo.add(x, x))

    path = graph_file(f"{INPUT}n = Const() value=2\nr = Repeat(x, n)\ny = Neg(r)")
    module = hloom.load(
        path, plugins=[make_plugin(hloom_add_tensorflow_ops=hloom_add_tensorflow_ops)]
    )
    assert hloom.compile(module)(X).tolist() == (X * 2).tolist() * 2
    with pytest.raises(hloom.UnsupportedError, match="Repeat: r"):
        hloom.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = Add(x, b)\nb = Neg(a)\ny = Neg(b)", "cycle that is no loop: [ab] depends on itself"),
        ("a = Identity(a)\ny = Identity(a)", "cycle"),
        ("y = Neg(z)", r"node 'y' \(Neg\): there is no node 'z'"),
        ("x = Neg(x)", "two nodes are named 'x'"),
        ("y = Softmax(x, x)", r"node 'y' \(Softmax\): it cannot take 2 inputs"),
        ("y = Cast(x)", "the attribute 'DstT' is missing"),
        ("y = MatMul(x, x)", r"node 'y' \(MatMul\): cannot build dot\(f32\[6\], f32\[6\]\)"),
        (
            "y = ExpandDims(x, v)\nv = Const() value=[1,2]",
            r"cannot lower it for \(f32\[6\], s32\[2\]\)",
        ),
        ("y = Add(x, v)\nv = Const() value=[1.,2.]", r"shapes \[6\] and \[2\] do not broadcast"),
        ("y = ReadVariableOp(x)", r"needs a resource, not f32\[6\]"),
        ("y = f(x, x)\ndef f(v) -> v", "function 'f': it takes 1 arguments, but gets 2"),
        (
            "y = f(x)\ndef f(v) -> a:out0:0\na = g(v)\ndef g(v) -> a:out0:0\na = f(v)",
            "recursive: f → g → f",
        ),
    ],
)
def test_a_broken_graph_is_explained(graph_file, text, message):
    with pytest.raises(hloom.HloomError, match=f"graph.pb: .*{message}") as caught:
        hloom.load(graph_file(INPUT + text))
    assert not isinstance(caught.value, hloom.PluginError)


@pytest.mark.parametrize("op", ["Neg", "negate"])
def test_a_long_graph_needs_no_deep_stack(graph_file, op):
    chain = "\n".join(f"n{i + 1} = {op}(n{i})" for i in range(2000))
    main = f"{INPUT}n0 = Const() value=[3,2]\n{chain}\ny = Reshape(x, n2000)"
    path = graph_file(f"{main}\ndef negate(v) -> n:y:0\nn = Neg(v)")
    assert hloom.load(path).entry.root.shape.dims == (3, 2)


def test_a_constant_that_takes_too_many_calls_is_not_computed(graph_file):
    twice = "def f{0}(v) -> b:out0:0\na = f{1}(v)\nb = f{1}(a:out0:0)\n"
    functions = "".join(twice.format(i, i + 1) for i in range(47))
    main = f"{INPUT}n = Const() value=[6]\ndims = f0(n)\ny = Reshape(x, dims)"
    with pytest.raises(hloom.UnsupportedError, match="'dims' must be known at compile time"):
        hloom.load(graph_file(f"{main}\n{functions}def f47(v) -> a:y:0\na = Abs(v)"))


def test_functions_nest_only_so_deep(graph_file):
    def nested(depth):
        branch = "def f{0}(c, v) -> a:output:0\na = If(c, c, v) then_branch=@f{1} else_branch=@f{1}"
        functions = "\n".join(branch.format(i, i + 1) for i in range(1, depth))
        main = f"{INPUT}c = Placeholder() dtype=pred shape=[]\ny = f1(c, x)"
        return hloom.load(graph_file(f"{main}\n{functions}\ndef f{depth}(c, v) -> v"))

    assert hloom.evaluate(nested(48), X, np.True_).tolist() == X.tolist()
    with pytest.raises(hloom.HloomError, match="nest more than 48 deep"):
        nested(49)
