import subprocess
import sys

import numpy as np
import pytest

import hloom

LAYER = """
    x = Placeholder() dtype=f32 shape=[-1,2]
    unused = Placeholder() dtype=f32 shape=[-1]
    bias = Placeholder() dtype=f32 shape=[2]
    dense/w = Const() value=[[1.,2.],[3.,-4.]]
    dense/product = MatMul(x, dense/w) T=f32
    dense/sum = BiasAdd(dense/product, bias)
    y = Relu(dense/sum)
"""
X, BIAS = np.array([[1, 1], [2, 0], [0, -1]], np.float32), np.array([0, 1], np.float32)
Y = [[4, 0], [2, 5], [0, 5]]


def run(path, *arguments, **options):
    return hloom.compile(hloom.load(path, **options))(*arguments)


def parameters(module):
    return [f"{p.name} {p.shape.text(layouts=False)}" for p in module.entry.parameters]


@pytest.mark.parametrize(
    ("name", "as_text"),
    [("a.pb", False), ("a.pbtxt", True), ("model", False), ("model.txt", True), ("text.pb", True)],
)
def test_binary_and_text_graphs_run(graph_file, name, as_text):
    path = graph_file(LAYER, name, as_text=as_text)
    assert run(path, X, BIAS, inputs={"x": (3, 2)}).tolist() == Y


def test_the_command_line_needs_no_tensorflow(graph_file, tmp_path):
    np.savez(tmp_path / "in.npz", x=X, bias=BIAS)
    code = "import sys, hloom.cli; sys.modules['tensorflow'] = None; hloom.cli.main()"
    words = "run", graph_file(LAYER), "--tf_inputs=x=3x2", "--tf_outputs=y,dense/product:0"
    command = [sys.executable, "-c", code, *words, "--inputs", tmp_path / "in.npz", "--check"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "arr_0: f32[3,2] = [[4 0] [2 5] [0 5]]\narr_1: f32[3,2] = [[4 -2]" in printed


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"bias": None, "x:0": [1, 2]}, ["bias f32[2]", "x f32[1,2]"]),
        ({"unused": (0,), "x": "5x2"}, ["unused f32[0]", "x f32[5,2]", "bias f32[2]"]),
        ({"dense/product": (4, 2)}, ["dense/product f32[4,2]", "bias f32[2]"]),
        ({"dense/sum": "f64[]"}, ["dense/sum f64[]"]),
    ],
)
def test_parameters_follow_the_inputs(graph_file, inputs, expected):
    assert parameters(hloom.load(graph_file(LAYER), inputs=inputs)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {},
            r"graph.pb: input 'x': its shape is \[\?, 2\].*inputs=\{'x': \(1, 2\)\}.*--tf_inputs=x=1x2",
        ),
        ({"inputs": {"x": (3, 3)}}, r"declares the shape \[\?, 2\], not \[3, 3\]"),
        ({"inputs": {"x": "s32[3x2]"}}, "declares the type f32, not s32"),
        ({"constants": {"bias": 1}}, r"constant 'bias': .* declares the shape \[2\], not \[\]"),
        ({"flags": {"tf_inputs": "x=3,2"}}, "input '2': .*Join sizes with x"),
        ({"inputs": {"x": (None, 2)}}, r"input 'x': \(None, 2\) is no shape"),
        ({"inputs": {"x": (-1, 2)}}, "is no shape"),
        ({"inputs": {"x": "3by2"}}, "is no shape"),
        ({"inputs": {"x": (3, 2), "x:0": (3, 2)}}, "given twice"),
        ({"inputs": {"bais": (2,)}}, "no node 'bais'; did you mean 'bias'"),
        ({"inputs": {"dense/sum": (2,)}}, r"type is not declared.*f32\[2\]"),
        ({"inputs": 3}, "inputs must hold the names"),
        ({"inputs": {"x": (3, 2)}, "outputs": ["y:1"]}, r"node 'y' \(Relu\) has no output 1"),
        ({"outputs": ["y:z"]}, "names no tensor"),
        ({"outputs": "nothing"}, "output 'nothing': there is no node"),
    ],
)
def test_a_wrong_request_is_explained(graph_file, options, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.load(graph_file(LAYER), **options)


def test_all_ends_of_a_graph_are_its_outputs(graph_file):
    path = graph_file("""
        x = Placeholder() dtype=f32 shape=[2]
        k = Const() value=1
        spare = Const() value=2
        best = TopKV2(x, k)
        y = Neg(x)
    """)
    assert [each.tolist() for each in run(path, BIAS)] == [[1], [1], [0, -1]]


def test_the_results_of_a_frozen_function_keep_their_order(graph_file):
    lines = [f"Identity_{n} = Identity(c{n})\nc{n} = Const() value={n}" for n in range(12, 1, -1)]
    lines += "Identity_13 = Identity(Identity)", "Identity = Identity(c2)"
    assert [*map(int, run(graph_file("\n".join(lines))))] == [*range(2, 13), 2]


def test_a_node_named_identity_hides_no_other_output(graph_file):
    path = graph_file("c = Const() value=1\nIdentity = Identity(c)\ny = Neg(c)")
    assert run(path) == (1, -1)


def frozen(*names):
    lines = [f"{name} = Placeholder() dtype=f32 shape=[]" for name in names]
    return "\n".join([*lines, f"all = Pack({', '.join(names)})", "Identity = Identity(all)"])


def test_the_numbered_inputs_of_a_frozen_function_are_put_back_in_order(graph_file):
    module = hloom.load(graph_file(frozen("args_10", "args_0_1", "args_2", "args_0")))
    assert [p.name for p in module.entry.parameters] == ["args_0", "args_0_1", "args_2", "args_10"]


@pytest.mark.filterwarnings("error")
def test_inputs_that_freezing_may_have_swapped_give_a_warning(graph_file):
    path = graph_file(frozen("mask", "ids"))
    with pytest.warns(RuntimeWarning, match="shuffle its inputs; this one takes mask, ids"):
        hloom.load(path)
    assert parameters(hloom.load(path, inputs=["ids"])) == ["ids f32[]", "mask f32[]"]


def test_a_cut_takes_no_type_from_the_input_of_a_comparison(graph_file):
    path = graph_file("c = Const() value=1\nis = Less(c, c) T=s32\ny = Cast(is) DstT=f32")
    with pytest.raises(hloom.HloomError, match="its type is not declared"):
        hloom.load(path, inputs={"is": ()})
    assert run(path, np.True_, inputs={"is": "pred[]"}) == 1


def test_a_misspelt_field_gives_a_warning(graph_file):
    path = graph_file(LAYER, "a.pbtxt", as_text=True)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"nod {}")
    with pytest.warns(RuntimeWarning, match='a.pbtxt:.*no field named "nod"'):
        assert run(path, X, BIAS, inputs={"x": (3, 2)}).tolist() == Y


COUNTER = """
    count = VarHandleOp() dtype=s32 shape=[]
    step = VarHandleOp() dtype=s32 shape=[]
    x = Placeholder() dtype=s32 shape=[]
    before = ReadVariableOp(count)
    size = ReadVariableOp(step)
    bump = AssignAddVariableOp(count, size, ^before)
    after = ReadVariableOp(count, ^bump)
    y = Mul(after, x)
    z = Mul(before, x)
"""


def test_variables_are_parameters_and_their_updates_results(graph_file):
    path, values = graph_file(COUNTER), [np.int32(n) for n in (10, 5, 2)]
    module = hloom.load(path, outputs=["y", "z"])
    assert parameters(module) == ["x s32[]", "count s32[]", "step s32[]"]
    assert hloom.compile(module)(*values) == (70, 50, 7)
    assert 'tf_outputs="y,z",tf_updates="count"' in str(hloom.parse(str(module)))
    assert run(path, *values[:2], outputs=["z"]) == 50
    assert run(path, *values[1:], outputs=["bump"]) == (7,)


def test_handles_with_one_shared_name_are_one_variable(graph_file):
    alias = "alias = VarHandleOp() dtype=s32 shape=[] shared_name=count"
    path = graph_file(COUNTER.replace("(count, ^bump)", "(alias, ^bump)") + alias)
    assert run(path, *np.int32([10, 5, 2]), outputs=["y"]) == (70, 7)


def test_a_graph_with_variables_and_several_ends_needs_its_outputs_named(graph_file):
    with pytest.raises(hloom.HloomError, match="nothing reads y, z. Name them.*--tf_outputs"):
        hloom.load(graph_file(COUNTER))


RESHAPE = """
    x = Placeholder() dtype=f32 shape=[3,2]
    n = Placeholder() dtype=s32 shape=[]
    rest = Const() value=-1
    dims = Pack(n, rest)
    y = Reshape(x, dims)
"""


def test_a_shape_that_depends_on_an_input_needs_its_value(graph_file):
    path = graph_file(RESHAPE)
    with pytest.raises(
        hloom.UnsupportedError,
        match=r"'y' \(Reshape\): its input 'dims' must be known.*depends on 'n'.*constants=",
    ):
        hloom.load(path)
    assert run(path, X, constants={"n": 2}).shape == (2, 3)
    assert run(path, X, flags={"tf_constants": "n=6"}).shape == (6, 1)
    for bad in 1.5, "two", 2**40:
        with pytest.raises(hloom.HloomError, match="constant 'n': .* is no value of type s32"):
            hloom.load(path, constants={"n": bad})


def test_node_names_reach_the_metadata(graph_file):
    module = hloom.load(graph_file(LAYER), inputs={"x": (3, 2)})
    assert all(inst.metadata for inst in module.post_order())
    (dot,) = (inst for inst in hloom.optimize(module).post_order() if inst.opcode == "dot")
    assert dot.metadata.fields == {"op_type": "MatMul", "op_name": "dense/product"}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("empty.pb", b"", "empty.pb: this holds no TensorFlow graph"),
        ("cut.pb", b"\n\x40\n\x01x\x12\x05Const", "cut.pb: this is no GraphDef, or it is damaged"),
        ("bad.pbtxt", b'node {\n  name: "x"\n  op: 3\n}', r"bad.pbtxt:3:7"),
        ("latin.pbtxt", b'node { name: "\xe9" }', "latin.pbtxt:1: this is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(hloom.HloomError, match=message):
        hloom.load(tmp_path / name)


def test_hlo_text_that_looks_like_a_graph_is_still_hlo(tmp_path):
    (tmp_path / "a.txt").write_text("node {\n  name = f32[] parameter(0)\n}")
    assert hloom.load(tmp_path / "a.txt").entry.name == "node"


@pytest.mark.parametrize("name", [".", "saved_model.pb"])
def test_a_saved_model_is_to_be_frozen(tmp_path, name):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(
        hloom.HloomError, match=f"(?s)is a SavedModel.*load\\('{tmp_path}'\\).*convert_variables"
    ):
        hloom.load(tmp_path / name)


def test_a_missing_extra_is_named(graph_file, monkeypatch):
    path = graph_file(LAYER)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(hloom.HloomError, match="needs hloom's `tf` extra"):
        hloom.load(path)
