"""XLA judges the evaluator on random modules, and what it makes of them must run on hloom too."""

import os

import numpy as np
import pytest

import hloom
from hloom import fuzzing

jax = pytest.importorskip("jax")
xla_client = pytest.importorskip("jaxlib.xla_client")

SEEDS = range(*map(int, os.environ.get("HLOOM_TEST_SEEDS", "0:25").split(":")))


def compiled_by_xla(module):
    """XLA's algebraic simplifier departs from what ops mean one by one, so it is left out."""
    device, options = jax.devices("cpu")[0], xla_client.CompileOptions()
    options.executable_build_options.debug_options.xla_disable_hlo_passes = "algsimp"
    proto = xla_client.hlo.hlo_module_from_text(str(module)).as_serialized_hlo_module_proto()
    code = xla_client._xla.mlir.hlo_to_stablehlo(proto)
    return device.client.compile_and_load(code, [device], options)


@pytest.mark.parametrize("seed", SEEDS)
def test_xla_agrees_and_its_optimized_module_runs(seed):
    case = fuzzing.generate(seed, largest=600, portable=True)
    executable = compiled_by_xla(case.module)

    def run(*arguments):
        with jax.enable_x64():
            placed = jax.device_put(list(arguments), jax.devices("cpu")[0])
            return tuple(map(np.asarray, executable.execute(placed)))

    assert case.check(run) is None
    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True
    program = hloom.compile(hloom.parse(executable.hlo_modules()[0].to_string(options)))
    assert case.check(lambda *arguments: tuple(jax.tree.leaves(program(*arguments)))) is None
