"""The tests in this folder write their graphs by hand, and need no TensorFlow."""

import re

import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

_LINE = re.compile(r"(\S+) = (\w+)\((.*?)\)(.*)")
_TYPES = {"f32": "DT_FLOAT", "s32": "DT_INT32", "pred": "DT_BOOL", "resource": "DT_RESOURCE"}


def _shape(dims):
    return {"dim": [{"size": int(size)} for size in dims]}


def _attribute(name, text):
    if name == "value":
        array = np.array(eval(text))
        dtype, array = (
            ("DT_FLOAT", array.astype("f4"))
            if array.dtype == float
            else ("DT_INT32", array.astype("i4"))
        )
        return {
            "tensor": {
                "dtype": dtype,
                "tensor_shape": _shape(array.shape),
                "tensor_content": array.tobytes(),
            }
        }
    if name == "shape":
        return {"shape": _shape(eval(text))}
    if text in _TYPES:
        return {"type": _TYPES[text]}
    if text[0] in "@$":
        return {"func": {"name": text[1:]}} if text[0] == "@" else {"placeholder": text[1:]}
    return {"b": True} if text == "true" else {"s": text.encode()}


def _graph_def(text):
    """Lines are `name = Op(a, b:1, ^c) attribute=value`, or `def name(a, b) -> result, result`.

    All nodes after a `def` belong to that function.
    """
    graph = GraphDef()
    nodes = graph.node
    for line in filter(None, map(str.strip, text.splitlines())):
        if header := re.fullmatch(r"def (\w+)\((.*)\) -> (.*)", line):
            function = graph.library.function.add(signature={"name": header[1]})
            for argument in header[2].split(", "):
                function.signature.input_arg.add(name=argument)
            for number, result in enumerate(header[3].split(", ")):
                function.ret[function.signature.output_arg.add(name=f"out{number}").name] = result
            nodes = function.node_def
        else:
            name, op, inputs, rest = _LINE.fullmatch(line).groups()
            attributes = {
                k: _attribute(k, v) for k, _, v in (word.partition("=") for word in rest.split())
            }
            nodes.add(name=name, op=op, input=filter(None, inputs.split(", ")), attr=attributes)
    return graph


@pytest.fixture
def graph_file(tmp_path):
    def write(text, name="graph.pb", *, as_text=False):
        graph = _graph_def(text)
        data = text_format.MessageToString(graph).encode() if as_text else graph.SerializeToString()
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write
