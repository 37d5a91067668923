"""What hloom.jit hands to the compiler, and how long the compiled programs live."""

import ctypes
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hloom
from hloom.runtime.executable import NativeEntry

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Spy:
    """A plugin that records each compilation's input, its own flag's value, and the executable."""

    def __init__(self):
        self.modules, self.colours, self.executables = [], [], []

    @hloom.hookimpl
    def hloom_add_flags(self, flags):
        flags.add("colour", default="none", help="Recorded, and nothing else.")

    @hloom.hookimpl
    def hloom_observe(self, compilation):
        self.modules.append(compilation.module.clone())
        self.colours.append(compilation.flags.colour)
        observer = hloom.Observer()
        observer.compiled = lambda executable: self.executables.append(weakref.ref(executable))
        return observer


class Starved(hloom.Executable):
    """A back end, and its plugin, whose native entry always runs out of memory."""

    fail = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: 1)
    native = NativeEntry(ctypes.cast(fail, ctypes.c_void_p).value, 0)

    def run(self, arguments):
        return hloom.evaluate(self.module, *arguments)

    @staticmethod
    @hloom.hookimpl
    def hloom_add_backends(backends):
        backends.add("starved", lambda c: Starved(c.module), config="interpreter")


def collect_garbage():
    for _ in range(3):  # JAX releases Python objects that C++ has dropped only on its next call.
        gc.collect()
        jax.device_put(X).block_until_ready()


@pytest.mark.parametrize("as_weights", [np.array, jnp.array])
@pytest.mark.parametrize(
    "place",
    [lambda f: f, jax.jit, hloom.jit, lambda f: lambda x: lax.map(jax.jit(f), x)],
    ids=["direct", "in jax.jit", "in hloom.jit", "in a loop"],
)
def test_weights_are_constants_that_skip_the_text(place, as_weights, monkeypatch):
    values = np.random.default_rng(0).normal(size=(3, 20_000)).astype(np.float32)
    weights, spy, texts, parse = as_weights(values), Spy(), [], hloom.parse
    monkeypatch.setattr(hloom, "parse", lambda text: texts.append(text) or parse(text))

    result = hloom.jit(place(lambda x: x @ weights), plugins=[spy])(X)

    np.testing.assert_allclose(result, X @ values, atol=1e-5)
    [module], [text] = spy.modules, texts
    assert len(module.entry.parameters) == 1
    [constant] = [i for i in module.post_order() if i.opcode == "constant" and i.shape.rank == 2]
    np.testing.assert_array_equal(constant.attr("literal"), values)
    assert len(text) < values.size


def test_weights_stay_constants_beside_closed_over_tracers():
    weights, spy = np.ones((3, 500), np.float32), Spy()
    jax.jit(lambda y: hloom.jit(lambda x: (x + y) @ weights, plugins=[spy])(X))(X[0])
    assert [p.shape.dims for p in spy.modules[0].entry.parameters] == [(2, 3), (3,)]


@pytest.mark.parametrize("size", [3, 3000])
def test_weights_are_read_when_compiling(size, jit):
    weights = np.ones(size, np.float32)
    scale = jit(lambda x: x * weights)
    scale(1.0)
    weights[:] = 5
    np.testing.assert_array_equal(scale(2.0), np.full(size, 2))


def test_metadata_names_the_operations():
    spy = Spy()
    hloom.jit(jax.named_call(lax.tanh, name="layer"), plugins=[spy])(X)
    [tanh] = [inst for inst in spy.modules[0].post_order() if inst.opcode == "tanh"]
    assert tanh.metadata.op_name.endswith("layer/tanh")


def test_flags_are_read_at_each_compilation(monkeypatch):
    spy = Spy()
    negate = hloom.jit(jnp.negative, plugins=[spy])
    monkeypatch.setenv("HLOOM_FLAGS", "--colour=red")
    negate(X)
    monkeypatch.setenv("HLOOM_FLAGS", "--colour=green")
    negate(X)
    negate(X[0])
    hloom.jit(jnp.negative, plugins=[spy], flags={"colour": "blue"})(X)
    assert spy.colours == ["red", "green", "blue"]


def test_the_config_chooses_the_back_end():
    spy = Spy()
    negate = hloom.jit(jnp.negative, config="interpreter", plugins=[spy])
    negate(X)
    assert type(spy.executables[0]()).__name__ == "Interpreter"


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.grad])
def test_compiler_errors_surface_as_themselves(transform):
    with pytest.raises(hloom.HloomError, match="did you mean 'interpreter'"):
        transform(hloom.jit(jnp.tanh, backend="interpeter"))(1.0)


def test_packed_types_never_reach_native_code():
    x = np.array([1, -2, 3, 4, -8], jnp.int4)
    flip = hloom.jit(jnp.flip, backend="starved", plugins=[Starved])
    np.testing.assert_array_equal(flip(x), x[::-1])


def test_a_program_is_freed_with_its_function(jit):
    spy = Spy()
    double = jit(lambda x: x * 2, plugins=[spy])
    double(X).block_until_ready()
    collect_garbage()
    assert spy.executables[0]() is not None
    del double
    collect_garbage()
    assert spy.executables[0]() is None


def test_a_program_lives_as_long_as_the_xla_executable():
    executable = hloom.jit(lambda x: x * 2).lower(X).compile().runtime_executable()
    jax.clear_caches()
    collect_garbage()
    [[result]] = executable.execute_sharded(
        [jnp.asarray(X)]
    ).disassemble_into_single_device_arrays()
    np.testing.assert_array_equal(result, X * 2)


def test_a_call_in_flight_outlives_its_function():
    slow = jax.jit(lambda x: lax.fori_loop(0, 100, lambda _, y: y @ x, x))
    double = hloom.jit(lambda x: x * 2)
    double(jnp.eye(512)).block_until_ready()
    result = double(slow(jnp.eye(512)))
    del double
    jax.clear_caches()
    gc.collect()
    np.testing.assert_array_equal(result, 2 * np.eye(512))


def test_a_call_to_a_program_that_is_gone_fails():
    hloom.jit(jnp.negative)(X)
    call = jax.ffi.ffi_call("hloom", jax.ShapeDtypeStruct(X.shape, X.dtype))
    with pytest.raises(jax.errors.JaxRuntimeError, match="has not compiled the program"):
        call(X, key=np.uint64(1 << 60)).block_until_ready()


def test_running_out_of_memory_is_reported():
    with pytest.raises(jax.errors.JaxRuntimeError, match="out of memory"):
        hloom.jit(jnp.negative, backend="starved", plugins=[Starved])(X).block_until_ready()


def test_threads_compile_and_call_at_once():
    def function(x):
        return jnp.tanh(x @ x.T).sum(0)

    shared = hloom.jit(function)

    def work(seed):
        x = np.random.default_rng(seed).normal(size=(200, 64 + seed % 2)).astype(np.float32) / 8
        want = np.tanh(x @ x.T).sum(0)
        for _ in range(50):
            np.testing.assert_allclose(shared(x), want, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_python_exits_cleanly_with_a_call_in_flight():
    script = """
import hloom, jax, jax.numpy as jnp
power = lambda x: jax.lax.fori_loop(0, 50, lambda _, y: y @ x, x)
ours, x = hloom.jit(power), jnp.eye(512)
ours(x).block_until_ready()
ours(jax.jit(power)(x))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
