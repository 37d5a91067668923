"""Entering and leaving: JAX's caches, nesting, threads, configs and errors."""

import concurrent.futures
import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hloom

X = np.linspace(0, 1, 8, dtype=np.float32)


def applied(function):
    """Which function of X this turned out to be."""
    result = function(X)
    (name,) = (f.__name__ for f in (np.sin, np.cos, np.tanh) if np.allclose(result, f(X)))
    return name


@pytest.fixture
def sine():
    return jax.jit(lambda x: jnp.sin(x))


def test_a_block_can_be_entered_again(inside, sine):
    block = inside("to-cos")
    for _ in range(2):
        with block:
            assert applied(sine) == "cos"
        assert applied(sine) == "sin"


def test_no_program_outlives_the_passes_that_it_was_compiled_with(inside, sine):
    for function in sine, jnp.sin:
        assert applied(function) == "sin"
        with inside("to-cos"):
            assert applied(function) == "cos"
        with inside("to-cos", "to-tanh"):
            assert applied(function) == "tanh"
        assert applied(function) == "sin"


def test_compiling_what_was_lowered_outside_leaves_no_trace(inside, sine):
    lowered = sine.lower(X)
    with inside("to-cos"):
        assert applied(lowered.compile()) == "cos"
    assert applied(sine) == "sin"


def test_nested_blocks_run_from_the_outside_in(inside, sine):
    with inside("to-cos"):
        with inside("to-tanh"):
            assert applied(sine) == "tanh"
        assert applied(sine) == "cos"
    with inside("to-tanh"), inside("to-cos"):
        assert applied(sine) == "cos"


def test_a_block_holds_for_other_threads(inside, sine):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(applied, sine).result() == "sin"
        with inside("to-cos"):
            assert pool.submit(applied, sine).result() == "cos"
        assert pool.submit(applied, sine).result() == "sin"


def test_a_compilation_that_outlasts_its_block_is_not_served_again(inside, sine):
    started, left = threading.Event(), threading.Event()

    def linger(module):
        started.set()
        assert left.wait(60)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with inside("to-cos", linger):
            slow = pool.submit(applied, sine)
            assert started.wait(60)
        left.set()
        assert slow.result() == "cos"
    assert applied(sine) == "sin"


def test_the_persistent_cache_is_neither_read_nor_written_in_a_block(tmp_path):
    code = """if True:
        import os, hloom, jax, numpy
        class Plugin:
            @hloom.hookimpl
            def hloom_add_passes(self, passes):
                passes.add("skip", lambda m: m.entry.root.replace_with(m.entry.parameters[0]))
        def show(function):
            print(jax.jit(function)(numpy.float32(4)), len(os.listdir()))
        show(jax.lax.neg)
        with hloom.inside_xla("skip", plugins=[Plugin()]):
            show(jax.lax.neg), show(jax.lax.sqrt)
        show(jax.lax.neg), show(jax.lax.sqrt)"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | settings, cwd=tmp_path, text=True
    )
    assert output.splitlines() == ["-4.0 1", "4.0 1", "4.0 1", "-4.0 1", "2.0 2"]


def test_a_config_gives_passes_and_flags(plugin, sine, tmp_path):
    (tmp_path / "mine.yaml").write_text("passes: [to-cos, to-tanh]\n")
    with hloom.inside_xla(config=tmp_path / "mine.yaml", plugins=[plugin]):
        assert applied(sine) == "tanh"
    config = {
        "extends": str(tmp_path / "mine.yaml"),
        "flags": {"xla_disable_hlo_passes": "to-tanh"},
    }
    with hloom.inside_xla(config=config, plugins=[plugin]):
        assert applied(sine) == "cos"


def test_of_a_config_that_extends_a_back_ends_only_the_added_passes_run(plugin, make_plugin, sine):
    ran = []

    class Watcher(hloom.Observer):
        def before_pass(self, run):
            ran.append(run.name)

    plugins = [plugin, make_plugin(hloom_observe=lambda: Watcher())]
    config = {"extends": "cpu", "insert-after": {"simplify": ["to-cos", "dce"]}}
    with hloom.inside_xla(config=config, plugins=plugins):
        assert applied(sine) == "cos"
    assert ran == ["to-cos", "dce"]
    with pytest.warns(RuntimeWarning, match="no pass to run"):
        hloom.inside_xla(config="cpu")


@pytest.mark.parametrize(
    ("settings", "message"), [({}, "needs passes or a config"), ({"passes": ["cze"]}, "pass 'cze'")]
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(hloom.HloomError, match=message):
        hloom.inside_xla(**settings)


def test_a_failing_pass_raises_its_own_error_where_the_function_is_called(inside, sine):
    def broken(module):
        raise KeyError("lost")

    with inside(broken), pytest.raises(hloom.PluginError, match="pass 'broken'.*lost") as failure:
        sine(X)
    assert isinstance(failure.value.__cause__, KeyError)
    assert applied(sine) == "sin"


def test_an_interrupt_ends_the_block_as_itself(inside, sine):
    def interrupted(module):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), inside(interrupted):
        sine(X)
    assert applied(sine) == "sin"
    assert jax.config.jax_enable_compilation_cache


def test_a_pass_that_calls_jax_is_refused_rather_than_left_to_hang(inside, sine):
    def recursive(module):
        jnp.exp(X)

    with inside(recursive), pytest.raises(hloom.HloomError, match="'recursive'.*use NumPy"):
        sine(X)
