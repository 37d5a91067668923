"""These tests need TensorFlow, which builds their graphs and says what they compute."""

import os

import numpy as np
import pytest

import hloom

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}


class Judge:
    """Runs a graph in TensorFlow and on the `cpu` back end, and compares."""

    def __init__(self, folder):
        import tensorflow as tf

        self.tf, self.path = tf, folder / "graph.pb"

    def load(self, graph_def, **options):
        self.path.write_bytes(graph_def.SerializeToString())
        return hloom.load(self.path, **options)

    def build(self, function, *arrays):
        """Return a graph, as TensorFlow 1 builds them, with its inputs and outputs."""
        tf = self.tf
        with tf.Graph().as_default() as graph:
            inputs = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in arrays]
            outputs = [*map(tf.convert_to_tensor, tf.nest.flatten(function(*inputs)))]
        return graph, inputs, outputs

    def graph(self, function, *runs, tolerance=None):
        """Each run is a list of arrays. The file lacks the attributes that have their default."""
        from tensorflow.python.framework import meta_graph

        graph, inputs, outputs = self.build(function, *runs[0])
        meta = self.tf.compat.v1.MetaGraphDef(graph_def=graph.as_graph_def())
        meta_graph.strip_graph_default_valued_attrs(meta)
        names = {"inputs": [x.name for x in inputs], "outputs": [y.name for y in outputs]}
        program = hloom.compile(self.load(meta.graph_def, **names))
        with self.session(graph) as session:
            for arrays in runs:
                expected = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
                self.compare(program(*arrays), expected, tolerance, names["outputs"])
        return meta.graph_def

    def session(self, graph):
        """One that runs each op as it is written."""
        config = self.tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        return self.tf.compat.v1.Session(graph=graph, config=config)

    def frozen(self, function, *runs, lowered=True, tolerance=None):
        """Freeze a tf.function as users do, and let hloom find its inputs and outputs."""
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        specs = [self.tf.TensorSpec(x.shape, x.dtype) for x in runs[0]]
        concrete = self.tf.function(function).get_concrete_function(*specs)
        frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=lowered)
        program = hloom.compile(self.load(graph_def := frozen.graph.as_graph_def()))
        for arrays in runs:
            self.compare(program(*arrays), self.tf.nest.flatten(concrete(*arrays)), tolerance)
        return graph_def

    @staticmethod
    def compare(results, expected, tolerance=None, names=None):
        """Floats may differ by a fraction of their own size, and of their array's typical one."""
        results = results if isinstance(results, tuple) else [results]
        names = names or range(len(expected))
        for name, got, want in zip(names, results, map(np.asarray, expected), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, err_msg=str(name))
                continue
            allowed = tolerance or TOLERANCES.get(want.dtype.name, 1e-12)
            got, want = (x.astype(np.result_type(x, np.float64)) for x in (got, want))
            sizes = abs(want[np.isfinite(want) & (want != 0)])
            floor = allowed * np.median(sizes) if sizes.size else 0
            np.testing.assert_allclose(got, want, allowed, floor, err_msg=str(name))


@pytest.fixture
def judge(tmp_path):
    return Judge(tmp_path)


@pytest.fixture
def v1_control_flow():
    """Build Switch, Merge, Enter and TensorArrayV3 nodes, as TensorFlow 1 did."""
    import tensorflow as tf

    tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


@pytest.fixture(params=["v1", "v2"])
def either_control_flow(request):
    if request.param == "v1":
        request.getfixturevalue("v1_control_flow")
    return request.param
