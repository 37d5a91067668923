"""Random modules, in random layouts, keep their values and come out consistent."""

import pytest

import hloom
from hloom import fuzzing

CLEAN_UP = [{"algsimp": {"layout_sensitive": True}}, {"cse": {"layout_sensitive": True}}, "dce"]


@pytest.mark.parametrize("seed", range(1000, 1100))
def test_on_the_evaluator(seed):
    case = fuzzing.generate(seed, largest=500)
    backend, flags = [("cpu", {}), ("gpu", {}), ("cpu", {"conv_layout": "nchw"})][seed % 3]
    result = hloom.optimize(case.module, ["conv-rewriter"], backend=backend)
    for passes in (["layout-assignment"], CLEAN_UP, ["layout-assignment"]):
        result = hloom.optimize(result, [*passes, "layout-verifier"], backend=backend, flags=flags)
        assert case.check(hloom.compile(result, "interpreter")) is None
        assert case.module.entry_layout in (None, result.entry_layout)
