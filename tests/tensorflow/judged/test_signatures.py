"""hloom finds the inputs and outputs of a tf.function, in their order, without being told."""

import numpy as np
import pytest

import hloom

tf = pytest.importorskip("tensorflow")

XS = list(np.random.default_rng(0).standard_normal((12, 3), np.float32))


@pytest.mark.parametrize("lowered", [False, True])
def test_a_frozen_function_with_many_arguments_and_identities_of_its_own(judge, lowered):
    def function(*xs):
        return [tf.identity(x) * k if k % 2 else tf.exp(x) for k, x in enumerate(reversed(xs))]

    judge.frozen(function, XS, lowered=lowered)


def test_dead_code_in_a_traced_function_gives_no_result(judge):
    def function(x):
        tf.identity(x * 5)
        for _ in tf.range(3):  # This leaves the loop's length behind, unused.
            x = tf.sin(x)
        tf.identity(x * 7)
        return x + 1, x

    concrete = tf.function(function).get_concrete_function(tf.TensorSpec([3]))
    program = hloom.compile(judge.load(concrete.graph.as_graph_def()))
    judge.compare(program(XS[0]), concrete(XS[0]))
