import numpy as np
import pytest

import hloom
from hloom import runtime
from hloom.evaluator import mismatch, random_arguments

SCALAR_OPS = "".join(
    f"{op} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] {op}(a, b)\n}}\n"
    for op in ("add", "maximum")
)


@pytest.fixture
def checked():
    """Compile HLO text, which may reduce with `add` and `maximum`, and check what it computes."""

    def compile_and_check(text, **flags):
        module = hloom.parse(SCALAR_OPS + text)
        program = hloom.compile(module, flags=flags)
        arguments = random_arguments(module)
        assert mismatch(program(*arguments), hloom.evaluate(module, *arguments)) is None
        np.testing.assert_equal(arguments, random_arguments(module))
        return program

    return compile_and_check


@pytest.fixture
def kernels():
    """The instructions whose kernels a program runs, in order."""
    return lambda program: [
        step.inst for step in runtime.walk(program.plan.steps) if isinstance(step, runtime.Run)
    ]
