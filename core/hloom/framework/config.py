"""A resolved config: a back end, flags, and a tree of pipelines. All of it is immutable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from hloom.errors import HloomError, suggestion
from hloom.framework.flags import Assignment
from hloom.framework.registries import Pass

FORMAT_VERSION = 1
MAX_ROUNDS = 25


@attrs.frozen
class PassStep:
    definition: Pass
    options: Mapping[str, Any] = attrs.field(factory=dict)
    is_from_backend: bool = False
    """Whether it comes from a back end's own config."""

    @property
    def name(self) -> str:
        return self.definition.name

    def as_data(self) -> object:
        options = {key: plain(value) for key, value in self.options.items()}
        return {self.name: options} if options else self.name


@attrs.frozen
class Pipeline:
    name: str = "main"
    steps: tuple[PassStep | Pipeline, ...] = ()
    checkers: tuple[PassStep, ...] = ()
    """They run at the start and after each change, inside nested pipelines too."""
    fixed_point: bool = False
    max_rounds: int = MAX_ROUNDS

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Step]]:
        """Yield every step at any depth, in order, with a path such as "/main/simplify/cse"."""
        for step in self.steps:
            yield f"{prefix}/{self.name}/{step.name}", step
            if isinstance(step, Pipeline):
                yield from step.walk(f"{prefix}/{self.name}")

    def find(self, anchor: str) -> list[Step]:
        """The steps that `anchor` names: "cse" anywhere, or "simplify/cse" in that pipeline."""
        found = [step for path, step in self.walk() if path.endswith(f"/{anchor}")]
        if not found:
            depth = anchor.count("/") + 1
            known = ["/".join(path.split("/")[-depth:]) for path, _ in self.walk()]
            raise HloomError(f"the extended config has no '{anchor}'{suggestion(anchor, known)}")
        return found

    def spliced(self, replace: Callable[[Step], Iterable[Step] | None]) -> Pipeline:
        """Put `replace(step)` in each step's place. None keeps the step, and looks inside it."""
        steps: list[Step] = []
        for step in self.steps:
            if (new := replace(step)) is not None:
                steps.extend(new)
            else:
                steps.append(step.spliced(replace) if isinstance(step, Pipeline) else step)
        return attrs.evolve(self, steps=tuple(steps))

    def inserted(self, anchor: str, steps: Iterable[Step], *, after: bool) -> Pipeline:
        """Insert before the first step that `anchor` names, or after the last."""
        spot = self.find(anchor)[-1 if after else 0]
        together = (spot, *steps) if after else (*steps, spot)
        return self.spliced(lambda step: together if step is spot else None)

    def without(self, anchor: str) -> Pipeline:
        doomed = set(map(id, self.find(anchor)))
        return self.spliced(lambda step: () if id(step) in doomed else None)

    def as_data(self) -> dict[str, object]:
        data: dict[str, object] = {"pipeline": self.name}
        if self.fixed_point:
            data |= {"fixed-point": True, "max-rounds": self.max_rounds}
        if self.checkers:
            data["checkers"] = [checker.as_data() for checker in self.checkers]
        return data | {"passes": [step.as_data() for step in self.steps]}


Step = PassStep | Pipeline


@attrs.frozen
class Config:
    backend: str
    flags: tuple[Assignment, ...] = ()
    pipeline: Pipeline = Pipeline()


def plain(value: object) -> object:
    """Turn a flag's or an option's value into the types that YAML writes."""
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value
