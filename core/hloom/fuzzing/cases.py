"""A random module with its arguments, and the checks that it serves for."""

from __future__ import annotations

import copy
import functools
import math
import random
from collections.abc import Callable
from typing import Any

import attrs

import hloom.fuzzing.ops  # noqa: F401  (Fills the table.)
from hloom import hlo
from hloom.errors import HloomError
from hloom.evaluator import evaluate, mismatch
from hloom.framework.config import PassStep, Pipeline
from hloom.framework.session import Session
from hloom.fuzzing.bounds import keeps_whole_numbers
from hloom.fuzzing.graph import Graph, Style


@attrs.frozen(eq=False)
class Case:
    module: hlo.Module
    arguments: list[Any]
    tolerance: float | None = 0
    """None stands for each type's usual one."""

    @functools.cached_property
    def expected(self) -> Any:
        return evaluate(self.module, *self.arguments)

    def check(self, program: Callable[..., Any]) -> str | None:
        """Say how a program's results differ from the evaluator's, or return None."""
        arguments = [x.copy() for x in self.arguments]
        if problem := mismatch(program(*arguments), self.expected, tolerance=self.tolerance):
            return problem
        donated = hlo.donations(self.module).values()
        for number, (now, before) in enumerate(zip(arguments, self.arguments, strict=True)):
            if number not in donated and now.tobytes() != before.tobytes():
                return f"argument {number} was overwritten"
        return None

    def check_passes(self, session: Session) -> str | None:
        """Run each pass of a session alone, and name the first that changes the results."""
        steps = (step for _, step in session.pipeline.walk() if isinstance(step, PassStep))
        alone, text = copy.copy(session), str(self.module)
        for name, step in {str(step.as_data()): step for step in steps}.items():
            alone.pipeline = Pipeline(steps=(step,))
            result = alone.optimize(self.module)
            with session.active():
                if str(result) != text and (
                    problem := self.check(functools.partial(evaluate, result))
                ):
                    return f"after {name} alone: {problem}"
        return None


def generate(
    seed: int,
    *,
    largest: int | None = None,
    portable: bool = False,
    finite: bool = False,
    around: hlo.Module | None = None,
) -> Case:
    """Make a valid module. A seed gives the same one for as long as the generator is unchanged.

    Args:
        seed: It also decides the types, the sizes, and how common odd layouts and NaNs are.
        largest: About the most elements in an array. By default from 60 to 200,000.
        portable: Leave out what StableHLO cannot say: layouts, bitcasts, fusions, control
            dependencies and donation.
        finite: Leave out NaNs and infinities, which a pass that regroups floats may move.
        around: A small module to embed, with random ops that feed it and read its values.
    """
    rng = random.Random(seed)
    style = Style.draw(rng, largest, portable=portable)
    graph = Graph(rng, style._replace(odd_values=0) if finite else style)
    graph.values.append(graph.like(graph.dims(), graph.style.dtypes[0]))
    embedded = _embed(graph, around.entry) if around else []
    values = graph.grow(rng.randint(2, 16))
    read = {x for value in values for x in _reached(value)[:-1]}
    ends = [x for x in values[:-1] if x not in read and rng.random() < 0.8]
    root = hlo.tuple(values[-1], *embedded, *ends, *rng.choices(values, k=rng.randint(0, 2)))
    entry = graph.computation("main", root, [*graph.arguments, *values])
    module = hlo.Module(f"random_{seed}", entry)
    if rng.random() < 0.5:
        shapes = tuple(graph.laid_out(x.shape) for x in entry.parameters)
        module.entry_layout = hlo.Signature(shapes, graph.laid_out(root.shape))
    if not portable and rng.random() < 0.2:
        _donate(rng, module)
    return Case(module, list(graph.arguments.values()), None if around else 0)


def _embed(graph: Graph, example: hlo.Computation) -> list[hlo.Instruction]:
    """Add the ops of an example, and return its result. Other ops read only its exact values."""
    twins = {}
    for parameter in example.parameters:
        if not parameter.shape.is_array:
            raise HloomError(f"to embed {example.name}, its parameters must be arrays")
        graph.values.append(graph.like(parameter.shape.dims, parameter.dtype))
        alike = [x for x in graph.grow(2) if x.shape.is_compatible(parameter.shape)]
        twins[parameter] = graph.tame(alike[-1] if graph.chance(0.9) else graph.rng.choice(alike))
    for inst in hlo.post_order([example.root], lambda x: x.operands):
        if inst not in twins:
            twin = twins[inst] = inst.clone(twins[x] for x in inst.operands)
            if twin.shape.is_array and twin.opcode != "constant":
                twin.shape = graph.laid_out(twin.shape)
            if not keeps_whole_numbers(twin):
                graph.bounds.known[twin] = math.inf
            if twin.shape.is_array and graph.bounds.is_exact(twin) and graph.chance(0.5):
                graph.values.append(graph.tame(twin))
    return [twins[example.root]]


def _reached(value: hlo.Instruction) -> list[hlo.Instruction]:
    return hlo.post_order([value], lambda x: x.operands)


def _donate(rng: random.Random, module: hlo.Module) -> None:
    pairs, free = {}, list(module.entry.parameters)
    for number, result in enumerate(module.entry.root.operands):
        if alike := [x for x in free if x.shape.is_compatible(result.shape)]:
            free.remove(parameter := rng.choice(alike))
            pairs[number] = parameter.attr("number")
    hlo.set_donations(module, pairs)
