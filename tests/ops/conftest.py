import numpy as np
import pytest

import hloom
from hloom import evaluator, hlo


@pytest.fixture
def module_of():
    """Make a module of `build(*parameters)`, with a parameter for each array."""

    def make(build, *arrays):
        shapes = (hlo.Shape.array(hlo.DType.from_numpy(x.dtype), x.shape) for x in arrays)
        parameters = [hlo.parameter(number, shape) for number, shape in enumerate(shapes)]
        return hlo.Module("test", hlo.Computation("main", build(*parameters), parameters))

    return make


@pytest.fixture
def agrees():
    """Check the CPU against the evaluator on HLO text, and return the result."""

    def check(text):
        module = hloom.parse(text)
        arguments = evaluator.random_arguments(module, 0)
        result = hloom.compile(module)(*arguments)
        assert (
            evaluator.mismatch(result, hloom.compile(module, backend="interpreter")(*arguments))
            is None
        )
        return result

    return check


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield
