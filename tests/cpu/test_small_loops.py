"""Loops that keep their state in registers, nested at random in branches and in larger loops."""

import random

import numpy as np

import hloom
from hloom import hlo, runtime
from hloom.evaluator import random_arguments
from hloom.hlo import DType, Shape
from hloom_plugins.backends.cpu.small_loops import is_small

SIZES = [1, 3, 3, 64, 65, 400]  # On both sides of what goes in registers, and of what is swapped.


def parts_of(state):
    return [hlo.get_tuple_element(state, i) for i in range(len(state.shape.elements))]


def number(value):
    return hlo.constant(value, DType.S32)


def edit(rng, values, depth):
    """Change some of the values, and keep their shapes. Integers leave no room for rounding."""
    i, j = rng.randrange(len(values)), rng.randrange(len(values))
    x, y = values[i], values[j]
    first = hlo.reshape(hlo.slice(y, [(0, 1)]), [])
    kind = rng.choice(
        ["update", "update", "trade", "mix", *["loop", "loop", "branch"] * (depth < 3)]
    )
    if kind == "update":
        place = hlo.and_(first, number(63))
        piece = hlo.add(hlo.dynamic_slice(y, [place], [1]), hlo.slice(x, [(0, 1)]))
        values[i] = hlo.dynamic_update_slice(x, piece, [place])
    elif kind == "trade" and x.shape == y.shape:
        values[i], values[j] = y, x
    elif kind in ("trade", "mix"):
        values[i] = hlo.add(hlo.reverse(x, [0]), hlo.broadcast(first, x.shape.dims, []))
    else:
        chosen = rng.sample(range(len(values)), rng.randint(1, min(len(values), 4)))
        state = hlo.tuple(hlo.and_(first, number(3)), *(values[k] for k in chosen))
        if kind == "loop":
            left = parts_of(hlo.parameter(0, state.shape))[0]
            more = hlo.Computation("more", hlo.compare(left, number(0), "GT"))
            state = hlo.make("while", state, condition=more, body=step(rng, state.shape, depth))
        else:
            steps = [step(rng, state.shape, depth) for _ in range(2)]
            selector = hlo.and_(first, number(1))
            state = hlo.make("conditional", selector, state, state, branch_computations=steps)
        for k, part in zip(chosen, parts_of(state)[1:], strict=True):
            values[k] = part if rng.random() < 0.8 else hlo.xor(part, values[k])


def step(rng, shape, depth):
    left, *values = parts_of(hlo.parameter(0, shape))
    for _ in range(rng.randint(1, 3)):
        edit(rng, values, depth + 1)
    return hlo.Computation("step", hlo.tuple(hlo.subtract(left, number(1)), *values))


def generate(seed):
    rng = random.Random(seed)
    parameters = [hlo.parameter(i, Shape.array(DType.S32, [n])) for i, n in enumerate(SIZES)]
    values = list(parameters)
    for _ in range(5):
        edit(rng, values, 0)
    module = hlo.Module("nested", hlo.Computation("main", hlo.tuple(*values), parameters))
    donated = (f"{{{i}}}: ({i}, {{}})" for i in range(len(SIZES)) if rng.random() < 0.5)
    module.attrs["input_output_alias"] = f"{{ {', '.join(donated)} }}"
    return module


def check(seed):
    """Return how many of the program's loops are small."""
    module = generate(seed)
    flags = {"cache": False, "xla_disable_all_hlo_passes": seed % 3 == 0}
    program = hloom.compile(module, flags=flags)
    for values in range(3):
        wanted = hloom.evaluate(module, *random_arguments(module, seed=values))
        np.testing.assert_equal(program(*random_arguments(module, seed=values)), wanted)
    steps = runtime.walk(program.plan.steps)
    return sum(isinstance(x, runtime.Loop) and is_small(x) for x in steps)


def test_nested_loops_and_branches_match_the_evaluator():
    assert sum(map(check, range(12))) >= 12
