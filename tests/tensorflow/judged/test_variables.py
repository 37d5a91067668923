import numpy as np
import pytest

import hloom

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

X = np.array([[1, -2, 3], [0.5, 4, -1]], np.float32)


@pytest.fixture(params=[True, False], ids=["resource", "reference"])
def variable(request):
    return lambda value, name: v1.Variable(value, name=name, use_resource=request.param)


def check_steps(judge, function, updated, *runs):
    """Call both several times, handing hloom's updates back to it. Ops without a value just run."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, X.shape, "x")
        fetches = tf.nest.flatten(function(x))
        variables, initializer = v1.global_variables(), v1.global_variables_initializer()
    module = judge.load(graph.as_graph_def(), inputs=["x"], outputs=[y.name for y in fetches])
    assert f'tf_updates="{",".join(updated)}"' in str(module)
    program = hloom.compile(module)
    with judge.session(graph) as session:
        session.run(initializer)
        by_name = {each.op.name: each for each in variables}
        state = session.run({p.name: by_name[p.name] for p in module.entry.parameters[1:]})
        for value in runs:
            results = program(value, *state.values())
            expected = [y for y in session.run(fetches, {x: value}) if y is not None]
            judge.compare(results, expected + session.run([by_name[name] for name in updated]))
            state.update(zip(updated, results[len(expected) :], strict=True))


def test_updates_happen_in_the_order_of_control_edges(judge, variable):
    def function(x):
        fixed, v = variable(X * 2, "fixed"), variable(X, "v")
        rows, pairs, row = [1, 0], [[0, 2], [1, 1]], x[0, :2]

        def each_pair(word):
            kind, ref = ("Resource", v.handle) if v.op.type == "VarHandleOp" else ("", v)
            return getattr(tf.raw_ops, f"{kind}ScatterNd{word}")(
                ref=ref, indices=pairs, updates=-row
            )

        steps = [
            *(
                lambda: v1.assign(v, v * fixed),
                lambda: v1.assign_add(v, x),
                lambda: v1.assign_sub(v, x * x),
            ),
            *(
                lambda name=name: getattr(v, f"scatter_{name}")(tf.IndexedSlices(x, rows))
                for name in ["add", "mul", "sub", "div", "max"]
            ),
            lambda: v.scatter_min(tf.IndexedSlices(x[:1] + 3, [1])),
            lambda: v.scatter_update(tf.IndexedSlices(-x[:1], [0])),
            *(
                lambda name=name: getattr(v, f"scatter_nd_{name}")(pairs, row)
                for name in ["add", "update", "sub"]
            ),
            *(lambda op=op: each_pair(op) for op in ["Max", "Min"]),
            lambda: v[:, ::2].assign(x[:, 1:]),
        ]
        seen = [v.read_value() + 0]
        for step in steps:
            with tf.control_dependencies(seen[-1:]), tf.control_dependencies([step()]):
                seen.append(v.read_value() + 0)
        return (
            seen,
            tf.gather(fixed, [1]),
            tf.gather_nd(fixed, pairs),
            v1.is_variable_initialized(v),
        )

    check_steps(judge, function, ["v"], X, X + 0.25)


def test_updates_inside_loops_and_branches(judge, either_control_flow):
    def function(x):
        total, count = tf.Variable(X, name="total"), tf.Variable(0, name="count")

        limit, only_read = tf.Variable(3, name="limit"), tf.Variable(-X, name="only_read")

        def goes_on(i):
            return i < tf.cond(x[0, 0] > 0, lambda: limit + 0, lambda: limit - 1)

        def body(i):
            done = tf.cond(
                x[0, i] > 0,
                lambda: total.assign_add(x * only_read).op,
                lambda: count.assign_add(i).op,
            )
            with tf.control_dependencies([done]):
                return [i + 1]

        (steps,) = tf.while_loop(goes_on, body, [0])
        with tf.control_dependencies([steps]):
            return total * 2, count + 1, tf.raw_ops.VariableShape(input=total.handle)

    check_steps(judge, function, ["total", "count"], X, -X, X + 9)


def test_an_old_style_variable_can_be_updated_in_a_branch(judge, v1_control_flow):
    def function(x):
        v = v1.Variable(X, name="v", use_resource=False)
        return tf.cond(x[0, 0] > 0, lambda: v1.assign_add(v, x) + 0, lambda: v1.assign(v, x) * 2)

    check_steps(judge, function, ["v"], X, -X, X)


@pytest.mark.parametrize(
    ("optimizer", "updated"),
    [
        (lambda: v1.train.GradientDescentOptimizer(0.1), "w"),
        (lambda: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True), "w w/Momentum"),
        (lambda: v1.train.AdamOptimizer(0.1), "w beta1_power beta2_power w/Adam w/Adam_1"),
    ],
)
def test_training_steps(judge, variable, optimizer, updated):
    def function(x):
        return optimizer().minimize(tf.reduce_mean(tf.tanh(x @ variable(X.T / 9, "w")) ** 2))

    check_steps(judge, function, updated.split(), X, -X, X + 1)


@pytest.mark.parametrize("add_shapes", [False, True])
def test_a_variable_that_a_function_captures(judge, add_shapes):
    v = tf.Variable(X)

    @tf.function
    def bump(a, b, x):
        a.assign_add(x)
        return b * 2

    concrete = tf.function(lambda x: bump(v, v, x) + bump(v, v, -x * x)).get_concrete_function(X)
    graph_def, (x, handle) = concrete.graph.as_graph_def(add_shapes=add_shapes), concrete.inputs
    if not add_shapes:
        with pytest.raises(hloom.HloomError, match=f"its shape is unknown.*{handle.op.name}"):
            judge.load(graph_def)
    module = judge.load(
        graph_def, inputs=None if add_shapes else {x.name: None, handle.name: X.shape}
    )
    judge.compare(hloom.compile(module)(X + 1, X), [concrete(tf.constant(X + 1)), v.numpy()])
