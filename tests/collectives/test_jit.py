"""`hloom.jit` with an axis across the ranks."""

import runpy
from pathlib import Path

import pytest

import hloom

jax = pytest.importorskip("jax")

CASES = Path(__file__).with_name("jit_cases.py")
EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel" / "train.py"


def test_on_two_ranks(mpiexec):
    assert mpiexec(2, CASES).count(" passed") == 2 * len(runpy.run_path(str(CASES))["CASES"])


def test_on_four_ranks(mpiexec):
    assert mpiexec(4, CASES, "kin", "grad inside").count(" passed") == 8


@pytest.mark.parametrize("name", ["kin", "grad outside"])
def test_without_a_launcher_there_is_one_rank(name):
    runpy.run_path(str(CASES))["check"](name)


def test_a_plain_jit_around_it_compiles_one_program():
    inner = hloom.jit(lambda x: jax.lax.psum(x * x, "batch"), axis_name="batch")
    assert hloom.jit(jax.grad(inner))(3.0) == 6


def test_donated_memory_is_worked_in():
    step = hloom.jit(lambda x, y: (y - 1, x + 1), axis_name="batch", donate_argnums=0)
    text = step.lower(jax.numpy.ones(4), jax.numpy.ones(3)).as_text("hlo")
    assert "output_to_operand_aliasing={{1}: (0, {})}" in text


def test_what_it_cannot_take_is_refused():
    with pytest.raises(hloom.HloomError, match="axis_name must be a string"):
        hloom.jit(abs, axis_name=0)
    with pytest.raises(hloom.HloomError, match="takes no refs"):
        hloom.jit(lambda ref: ref[...], axis_name="batch")(jax.new_ref(jax.numpy.ones(2)))


@pytest.mark.parametrize("collective", ["psum", "ppermute"])
def test_a_local_shard_map_does_not_reach_other_ranks(as_rank, collective):
    def local(x):
        return getattr(jax.lax, collective)(x, "i", *[[(0, 0)]] * (collective == "ppermute"))

    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "i"), jax.P("i")
    mapped = jax.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec)
    assert hloom.jit(mapped)(jax.numpy.ones(1)) == 1
    as_rank(1, 2)
    with pytest.raises(
        hloom.UnsupportedError, match="shard_map or pmap, .* give hloom.jit an axis_name"
    ):
        hloom.jit(mapped)(jax.numpy.ones(2))


def test_the_example_trains_as_one_process_does(mpiexec):
    output = mpiexec(2, EXAMPLE)
    assert "ranks: 2; the loss fell from 2.3" in output
    assert "the weights differ from a single process's by at most" in output
