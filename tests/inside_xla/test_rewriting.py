"""What passes see of XLA's module, and what XLA gets back."""

import collections
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hloom
from hloom import hlo

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 32, 32)).astype(np.float32)


def compiled_module(function, *arguments, **options):
    return hloom.parse(jax.jit(function, **options).lower(*arguments).compile().as_text())


def renew(module):
    """Make every op look as if a pass had built it."""
    for number, inst in enumerate(module.executed_instructions()):
        inst.name = f"new{number}"
    module.entry.root.set_attrs(frontend_attributes='{renewed="yes"}')


def drop_copies(module):
    for inst in module.post_order():
        if inst.opcode == "copy":
            inst.replace_with(inst.operands[0])


def test_a_pattern_may_span_xlas_fusions(inside):
    def skip_product(module):
        for inst in module.post_order():
            if inst.opcode == "tanh" and inst.operands[0].opcode == "dot":
                inst.replace_with(hlo.subtract(*inst.operands[0].operands))

    with inside(skip_product):
        np.testing.assert_array_equal(jax.jit(lambda a, b: jnp.tanh(a @ b))(A, B), A - B)


def test_untouched_ops_come_back_in_their_fusions_with_their_metadata(inside):
    def function(a, b):
        total = lax.fori_loop(0, 9, lambda i, c: c.at[i].add(b[i]), jax.nn.softmax(a @ b))
        return jnp.linalg.cholesky(total), jnp.sort(total), jnp.sin(b)

    def facts(x):
        source = x.metadata and (x.metadata.op_name, x.metadata.source_line)
        bodies = tuple(map(hlo.structure_key, x.called_computations))
        config = x.attrs.get("backend_config")
        return x.opcode, x.shape, source, bodies, config, len(x.control_predecessors)

    counts = []
    for passes in "to-tanh", "to-cos":  # The first finds nothing to do.
        with inside(passes):
            module = compiled_module(function, A, B, donate_argnums=0)
        counts.append(collections.Counter(map(facts, module.post_order())))
    before, after = counts
    assert sorted(x[0] for x in before - after) == ["fusion", "sine"]
    assert sorted(x[0] for x in after - before) == ["cosine", "fusion"]


@pytest.mark.parametrize("count", [9, 6000])
@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "bf16", "i8", "ui8", "i32"])
def test_constants_reach_the_passes_and_come_back_bit_for_bit(inside, dtype, count):
    bits = RANDOM.integers(0, 256, count * int(dtype.lstrip("bfiu")) // 8, np.uint8)
    bits[:16] = list(np.uint32([1, 0x80000000, 0x7FC00123, 0x7F7FFFFF]).tobytes())[: bits.size]
    tensor = f"tensor<3x{count // 3}x{dtype}>"
    text = f"""func.func @main(%x: tensor<f32>) -> ({tensor}, tensor<f32>) {{
        %c = stablehlo.constant dense<"0x{bits.tobytes().hex()}"> : {tensor}
        %y = stablehlo.sine %x : tensor<f32>
        return %c, %y : {tensor}, tensor<f32>
    }}"""
    seen = []

    def column_major(module):
        (constant,) = (x for x in module.post_order() if x.opcode == "constant")
        seen.append(hlo.literal_of(constant).tobytes())
        constant.shape = constant.shape.with_layout([0, 1])

    device = jax.devices("cpu")[0]
    with inside("to-cos", column_major):
        executable = device.client.compile_and_load(text, [device])
    with jax.enable_x64():
        constant, y = executable.execute([jax.device_put(np.float32(0), device)])
    assert y == 1
    assert seen == [bits.tobytes()] == [np.asarray(constant).tobytes()]


def swap_in_loop(a, b):
    return lax.fori_loop(0, 5, lambda i, s: (s[1], s[0] + s[1].T, s[0]), (a, b, a))


def update_and_read(a, b):
    def step(c, i):
        return c.at[i].set(b[i] + c[i - 1]), c.sum()

    return lax.scan(step, a, jnp.arange(8)), a.at[jnp.array([1, 1, 4])].add(1.0), a


def branches(a, b):
    def step(i, c):
        return lax.cond(i % 2 == 0, lambda x: x.at[i].multiply(2), lambda x: x, c) + c[::-1]

    return lax.fori_loop(0, 4, step, a), b, b


def libraries(a, b):
    square = a @ a.T + 32 * jnp.eye(32)
    return jnp.linalg.solve(square, b), square, jnp.fft.rfft(b), lax.top_k(a, 3), jnp.cumsum(a)


def training(a, b):
    def loss(a):
        images = a.reshape(2, 8, 8, 8).astype(jnp.bfloat16)
        y = lax.conv(images, b[:9, :16].reshape(2, 8, 3, 3).astype(jnp.bfloat16), (1, 1), "SAME")
        return jax.nn.logsumexp(jax.nn.sigmoid(y).astype(jnp.float32))

    return a - jax.grad(loss)(a), jax.random.normal(jax.random.key(0), b.shape) + a


def host(a, b):
    return jax.pure_callback(np.flip, jax.typeof(a), a + b) * a, b


@pytest.mark.parametrize(
    "function", [swap_in_loop, update_and_read, branches, libraries, training, host]
)
@pytest.mark.parametrize(
    "passes", [(renew,), (drop_copies, "call-inliner", "algsimp", "cse", "layout-assignment")]
)
def test_xla_computes_the_same_from_whatever_valid_module_the_passes_leave(
    inside, function, passes
):
    def run():
        a, b = jnp.array(A), jnp.array(B)
        result = jax.jit(function, donate_argnums=0)(a, b)
        np.testing.assert_array_equal(b, B)
        return jax.tree.leaves(result)

    expected = run()
    with inside(*passes):
        for got, want in zip(run(), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_a_new_reader_sees_the_value_from_before_an_update_in_place(inside):
    def add_old(module):
        for inst in module.executed_instructions():
            if inst.opcode == "dynamic-update-slice":
                inst.replace_with(hlo.subtract(inst, hlo.reverse(inst.operands[0], [0])))

    def function(a, b):
        return lax.fori_loop(0, 4, lambda i, c: lax.dynamic_update_slice(c, b[:1], (i, 0)), a)

    expected = A
    for i in range(4):
        expected = np.where(np.arange(32)[:, None] == i, B[:1], expected) - expected[::-1]
    with inside(add_old):
        np.testing.assert_array_equal(jax.jit(function)(A, B), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: hlo.make("cholesky", x), "made a cholesky"),
        (lambda x: hlo.custom_call("mine", x, shape=x.shape), "custom call 'mine'"),
        (lambda x: hlo.tuple(x), "left a module that fails 'verifier'"),
    ],
)
def test_what_xla_cannot_run_is_refused(make_plugin, build, message):
    def rewrite(module):
        module.entry.root = build(module.entry.root)

    plugin = make_plugin(
        passes={"rewrite": rewrite}, hloom_add_custom_calls=lambda calls: calls.add("mine", print)
    )
    with hloom.inside_xla("rewrite", plugins=[plugin]):  # noqa: SIM117
        with pytest.raises(hloom.HloomError, match=message):
            jax.jit(lax.neg)(A)


def test_a_sharded_program_keeps_its_collectives_and_shardings():
    code = """if True:
        import hloom, jax, jax.numpy as jnp, numpy as np
        class Plugin:
            @hloom.hookimpl
            def hloom_add_passes(self, passes):
                passes.add("to-cos", lambda module: [
                    x.replace_with(hloom.hlo.make("cosine", *x.operands))
                    for x in module.post_order() if x.opcode == "sine"
                ])
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        x = np.arange(32, dtype=np.float32).reshape(8, 4)
        with hloom.inside_xla("to-cos", plugins=[Plugin()]):
            y = jax.jit(lambda x: jnp.sin(x) + x.sum(0))(jax.device_put(x, rows))
        np.testing.assert_allclose(y, np.cos(x) + x.sum(0), rtol=1e-6)
        assert y.sharding.is_equivalent_to(rows, 2), y.sharding"""
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | devices, check=True)
