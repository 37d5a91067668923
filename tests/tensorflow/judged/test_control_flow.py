import numpy as np
import pytest

import hloom

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

X = np.array([[1, -2, 3], [0.5, 0, -1], [2, 2, -4], [-3, 1, 1]], np.float32)
RUNS = [[x, np.int32(n)] for x, n in ((X, 0), (-X, 1), (X + 1, 2), (X - 1, 4), (X, 3))]


def repeat(count, body, *state):
    return tf.while_loop(lambda i, *_: i < count, lambda i, *s: (i + 1, *body(i, *s)), (0, *state))[
        1:
    ]


def conditionals_in_loops(x, n):
    def inner(i, j, y):
        return [tf.cond((i + j) % 2 < 1, lambda: y * 0.5 + x[j], lambda: y - 1)]

    return repeat(n, lambda i, y: repeat(i + 1, lambda j, z: inner(i, j, z), y), x[0])


def loops_in_conditionals(x, n):
    def double(y):
        return tf.while_loop(lambda z: tf.reduce_sum(abs(z)) < 50, lambda z: [z * 2], [y])[0]

    def many():
        return tf.cond(
            x[0, 0] > 1, lambda: double(x), lambda: repeat(n, lambda i, y: [double(y) / 9], x)[0]
        )

    return tf.cond(n > 0, many, lambda: -x)


def one_predicate_many_times(x, n):
    is_big = n > 1
    a, b = tf.cond(is_big, lambda: (x + 1, tf.constant(3)), lambda: (x, n))
    nested = tf.cond(is_big, lambda: tf.cond(is_big, lambda: a * a, lambda: a - 7), lambda: a / 3)
    return tf.cond(is_big, lambda: nested, lambda: tf.cond(b > 0, lambda: -nested, lambda: a)), b


def conditional_in_a_condition(x, n):
    def goes_on(i, y):
        return tf.cond(n > 2, lambda: i < n, lambda: repeat(i, lambda j, s: [s + j], 0)[0] < 5)

    return tf.while_loop(goes_on, lambda i, y: (i + 1, y + x), (0, x), maximum_iterations=9)


def cases(x, n):
    branches = [lambda: x + 1, lambda: repeat(3, lambda i, y: [y * x], x)[0], lambda: x * 0]
    chained = tf.case([(n < 1, branches[0]), (n < 3, branches[1])], branches[2])
    return tf.switch_case(n, branches), tf.switch_case(n - 1, branches), chained


def shapes_from_outside(x, n):
    shape = tf.shape(x) * [1, 2] // [2, 1]

    def body(i, y):
        return [tf.cond(i > 0, lambda: y + tf.reshape(x, shape), lambda: y + tf.ones(shape))]

    return repeat(n, body, tf.zeros([2, 6]))


def tensor_arrays(x, n):
    def body(i, written):
        row = rows.read(i)
        return [tf.cond(i < n, lambda: written.write(i, row * 2), lambda: written.write(i, -row))]

    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    (filled,) = repeat(
        4, body, tf.TensorArray(tf.float32, 4, infer_shape=False, clear_after_read=False)
    )
    placed = tf.TensorArray(tf.float32, 3).scatter([2, 0, 1], x[1:])
    grown = tf.TensorArray(tf.int32, 0, dynamic_size=True).write(0, n).write(1, 7)
    return (
        filled.stack(),
        filled.gather([3, 1]),
        filled.size(),
        rows.concat(),
        placed.stack(),
        grown.stack(),
    )


def scans(x, n):
    def inner(row):
        return tf.scan(lambda total, y: total * 0.5 + y, row, reverse=True)

    return tf.map_fn(inner, x), tf.foldl(lambda a, b: a * b, x) * tf.cast(n, tf.float32)


def assertions(x, n):
    with tf.control_dependencies([tf.debugging.assert_less(n, 9, "too large")]):
        return tf.cond(n > 1, lambda: tf.debugging.check_numerics(x, "bad"), lambda: -x)


PROGRAMS = [
    *(conditionals_in_loops, loops_in_conditionals, one_predicate_many_times, cases, scans),
    *(conditional_in_a_condition, shapes_from_outside, tensor_arrays, assertions),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_control_flow_of_either_version(judge, either_control_flow, program):
    graph = judge.graph(program, *RUNS)
    assert any(node.op == "Switch" for node in graph.node) == (either_control_flow == "v1")


@pytest.mark.parametrize("program", PROGRAMS)
def test_control_flow_that_freezing_lowered(judge, program):
    graph = judge.frozen(program, *RUNS)
    assert any(node.op == "Merge" for node in graph.node)


def test_python_control_flow(judge):
    def collatz(n):
        steps = 0
        for start in tf.range(1, n):
            while start != 1:
                if steps > 40:
                    break
                start = start // 2 if start % 2 == 0 else 3 * start + 1
                steps += 1
        return steps

    judge.frozen(collatz, [np.int32(1)], [np.int32(6)], [np.int32(30)])


@pytest.mark.parametrize("for_xla", [False, True])
def test_gradients_through_loops_and_conditionals(judge, for_xla):
    def program(x, n):
        def body(i, y):
            return i + 1, tf.sin(y) * x

        _, y = tf.while_loop(lambda i, _: i < n, body, (0, x), maximum_iterations=4)
        z = tf.cond(n > 1, lambda: tf.exp(y * x) * y, lambda: y - x)
        return z, tf.gradients(z, x)

    graph = judge.graph(tf.function(program, jit_compile=for_xla), *RUNS)
    ops = {node.op for function in graph.library.function for node in function.node_def}
    assert ("FakeParam" if for_xla else "OptionalNone") in ops


def test_a_value_that_only_a_gradient_would_need_may_be_unbounded(judge):
    def program(x, n):
        (y,) = repeat(n, lambda i, y: [tf.sin(y) * x], x)
        tf.gradients(y, x)  # Makes the loop keep its intermediates in lists.
        return y

    graph = judge.graph(program, *RUNS)
    assert any(node.op == "EmptyTensorList" for node in graph.node)


def test_a_merge_tells_which_input_it_took(judge):
    def program(x, n):
        no, yes = tf.raw_ops.Switch(data=x, pred=n > 1)
        small, large = tf.raw_ops.Switch(data=yes, pred=n > 3)
        return tf.raw_ops.Merge(inputs=[large * 2, no - 1, small])

    judge.graph(program, *RUNS)


def test_conditionals_that_share_a_node_and_depend_on_each_other(judge):
    def program(x, n):
        no, yes = tf.raw_ops.Switch(data=x, pred=(is_big := n > 1))
        shared = yes * 3
        first = tf.raw_ops.Merge(inputs=[no, shared]).output
        no, yes = tf.raw_ops.Switch(data=first + 1, pred=is_big)
        return tf.raw_ops.Merge(inputs=[-no, yes * shared]).output

    judge.graph(program, *RUNS)


def test_functions_with_old_control_flow_inside(judge, v1_control_flow):
    from tensorflow.python.framework.function import Defun

    @Defun(tf.float32, tf.int32)
    def power(x, n):
        values, indices = tf.math.top_k(x, 2)
        return repeat(n, lambda i, y: [y * values], values)[0], indices

    graph = judge.graph(lambda x, n: (power(x, n), power(-x, n + 1)), *RUNS)
    assert any(node.op == "Enter" for node in graph.library.function[0].node_def)


def test_calls_with_shapes_and_flags_as_arguments(judge):
    @tf.function
    def folded(x, shape, is_flat):
        return tf.cond(is_flat, lambda: tf.reshape(x, [-1]), lambda: tf.reshape(x, shape))

    def program(x, n):
        yes, no = tf.constant(True), tf.constant(False)
        return [
            folded(x, tf.constant(dims), flag) for dims in ([2, 6], [6, 2]) for flag in (yes, no)
        ]

    graph = judge.graph(program, RUNS[0])
    assert [node.op for node in graph.node].count("PartitionedCall") == 4


def test_list_ops(judge):
    def program(x, n):
        raw, shape = tf.raw_ops, [3]
        items = raw.TensorListScatter(tensor=x, indices=[1, 0, 3, 2], element_shape=shape)
        longer = raw.TensorListScatterV2(
            tensor=x[:1], indices=[1], element_shape=shape, num_elements=3
        )
        lists = items, tf.zeros_like(items), longer
        return (
            [
                raw.TensorListStack(input_handle=each, element_shape=shape, element_dtype=x.dtype)
                for each in lists
            ],
            raw.TensorListLength(input_handle=longer),
            raw.TensorListElementShape(input_handle=items, shape_type=n.dtype),
            raw.TensorListConcat(input_handle=items, element_dtype=x.dtype, element_shape=shape),
        )

    judge.graph(program, RUNS[0])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (
            lambda x, n: tf.cond(n > 1, lambda: x, lambda: x[1:]),
            r"branches must agree.*f32\[4,3\].*f32\[3,3\]",
        ),
        (
            lambda x, n: tf.while_loop(
                lambda y: y[0, 0] < 9,
                lambda y: [tf.concat([y, y], 0)],
                [x],
                [tf.TensorShape([None, 3])],
            ),
            r"must agree in shape.*f32\[4,3\].*f32\[8,3\]",
        ),
        (
            lambda x, n: repeat(
                n, lambda i, a: [a.write(i, x)], tf.TensorArray(x.dtype, 0, dynamic_size=True)
            )[0].stack(),
            "give the TensorArray a fixed size",
        ),
        (
            lambda x, n: repeat(3, lambda i, y: [y + tf.reduce_sum(tf.ones([i]))], x),
            "must be known at compile time, but depends on a value that changes in a loop",
        ),
    ],
)
def test_sizes_that_vary_are_refused(judge, either_control_flow, program, message):
    graph, _, outputs = judge.build(program, *RUNS[0])
    with pytest.raises(hloom.UnsupportedError, match=message):
        judge.load(graph.as_graph_def(), outputs=[outputs[0].name])


@pytest.mark.parametrize("kind", ["scan", "map", "lstm"])
def test_gradients_through_loops_over_tensor_lists(judge, kind):
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 4, 3)
    lstm = tf.keras.layers.LSTM(2, return_sequences=True)
    lstm.build(x.shape)
    forward = {
        "scan": lambda x: tf.scan(lambda a, b: tf.tanh(a) + b, x),
        "map": lambda x: tf.map_fn(lambda r: tf.cond(r[0, 0] > 0, lambda: r * r, lambda: -r), x),
        "lstm": lstm,
    }[kind]

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(forward(x))
        return tape.gradient(y, x)

    concrete = tf.function(gradient, autograph=False).get_concrete_function(x)
    inputs = {each.name: None for each in concrete.inputs}
    module = judge.load(concrete.graph.as_graph_def(add_shapes=True), inputs=inputs)
    weights = [
        tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype).numpy()
        for handle in concrete.captured_inputs
    ]
    judge.compare(hloom.compile(module)(x, *weights), [concrete(x)])
