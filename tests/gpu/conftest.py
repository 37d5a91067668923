import numpy as np
import pytest

import hloom
from hloom import runtime
from hloom.evaluator import mismatch, random_arguments
from hloom_plugins.backends.gpu.device import Routine

REDUCERS = "".join(
    f"{op}_{t} {{\n a = {t}[] parameter(0)\n b = {t}[] parameter(1)\n ROOT c = {t}[] {op}(a, b)\n}}\n"
    for t in ("f32", "f64", "bf16", "s32", "u32", "s8")
    for op in ("add", "maximum", "multiply")
)


@pytest.fixture
def parse():
    """A module of an entry's instructions, after any computations. It may use `add_f32` and such."""

    def parse(text):
        computations, _, body = text.rpartition("ENTRY")
        return hloom.parse(f"{REDUCERS}{computations}ENTRY main {{\n{body}\n}}")

    return parse


@pytest.fixture
def checked(gpu_backend, parse):
    """Compile, and compare with the evaluator: first as it is queued, then as a graph replays."""

    def compile_and_check(text, *arguments, whole=False, **flags):
        module = parse(text)
        program = hloom.compile(module, gpu_backend, flags={"xla_gpu_embed_ir": True, **flags})
        for seed in range(2):
            values = arguments or random_arguments(module, seed)
            if whole:  # Small whole numbers are exact even in TF32.
                values = [np.round(x.astype(np.float32)).astype(x.dtype) for x in values]
            assert mismatch(program(*values), hloom.evaluate(module, *values)) is None
        return program

    return compile_and_check


@pytest.fixture
def launches():
    """The generated kernels that a program runs, with None for each call to a library."""

    def launches(program):
        runs = (step for step in runtime.walk(program.plan.steps) if isinstance(step, runtime.Run))
        kernels = (run.needs.kernel for run in runs)
        return [
            x for each in kernels for x in ([None] if isinstance(each, Routine) else each.launches)
        ]

    return launches
