"""Running pipelines: choosing the passes, noticing changes, checking after them and timing."""

from __future__ import annotations

import time
from collections.abc import Container

from hloom import hlo
from hloom.errors import HloomError, InvalidHloError, PluginError, suggestion
from hloom.framework.blame import blame, located
from hloom.framework.compilation import Compilation, PassRun
from hloom.framework.config import PassStep, Pipeline, Step
from hloom.framework.flag_syntax import XLA_VARIABLE
from hloom.framework.flags import Flag, Flags
from hloom.framework.logging import vlog, warn
from hloom.framework.registries import Pass, Passes
from hloom.hlo.fuel import Rewrite, Tank, drawing_from
from hloom.hlo.verifier import checked_shape


def selected(pipeline: Pipeline, flags: Flags, passes: Passes) -> Pipeline:
    """Return what is left of a pipeline under the flags that switch passes off."""
    known = {pipeline.name, *passes.entries, *(step.name for _, step in pipeline.walk())}
    disabled = _names_in(flags["xla_disable_hlo_passes"], known)
    enabled = _names_in(flags["xla_enable_hlo_passes_only"], known)
    if disabled and enabled:
        raise HloomError("set only one of xla_disable_hlo_passes and xla_enable_hlo_passes_only")

    def choose(step: Step) -> tuple[Step, ...] | None:
        if step.name in enabled:
            return (step,)
        if step.name in disabled or flags.xla_disable_all_hlo_passes:
            return ()
        return () if enabled and isinstance(step, PassStep) else None

    if pipeline.name in disabled:
        return pipeline.spliced(lambda _: ())
    return pipeline if pipeline.name in enabled else pipeline.spliced(choose)


def _names_in(flag: Flag, known: set[str]) -> Container[str]:
    for name in flag.value:
        if name not in known and flag.source != XLA_VARIABLE:
            raise HloomError(
                f"{flag.source}: flag '{flag.name}': unknown pass '{name}'{suggestion(name, known)}"
            )
    return known.intersection(flag.value)


class Runner:
    """Runs passes over one compilation's module."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self._module = compilation.module
        self._revision = self._module.revision
        self._seen: dict[int, dict[hlo.Computation, int]] = {}
        """For each step that asks what changed, the revisions that it last saw."""
        fuel = compilation.flags.fuel
        self._tank = Tank(fuel, self._is_valid) if fuel >= 0 else None

    def run(self, pipeline: Pipeline, verifier: Pass) -> None:
        """Whatever checkers the pipeline lists, what goes in and what comes out is verified."""
        listed = (checker for checker in pipeline.checkers if checker.definition is verifier)
        guard = next(listed, PassStep(verifier))
        self._compilation.notify("before_passes")
        with located(f"module {self._module.name}"):
            self._check(guard)
        self._run_pipeline(pipeline, ())
        if guard not in pipeline.checkers or self._is_out_of_fuel:
            with located("after the last pass"):
                self._check(guard)
        self._compilation.notify("after_passes")

    def _run_pipeline(self, pipeline: Pipeline, inherited: tuple[PassStep, ...]) -> list[str]:
        """Return the names of the passes that changed the module."""
        if self._is_out_of_fuel:
            return []
        for checker in pipeline.checkers:
            with located(f"checker '{checker.name}', at the start of pipeline '{pipeline.name}'"):
                self._check(checker)
        checkers = inherited + pipeline.checkers
        changers: list[str] = []
        quiet_steps = 0
        for _ in range(pipeline.max_rounds if pipeline.fixed_point else 1):
            round_start = len(changers)
            for step in pipeline.steps:
                if isinstance(step, Pipeline):
                    names = self._run_pipeline(step, checkers)
                else:
                    names = self._run_pass(step, pipeline, checkers)
                if self._is_out_of_fuel:
                    return []
                changers += names
                quiet_steps = 0 if names else quiet_steps + 1
                if quiet_steps == len(pipeline.steps):  # Each has seen the module as it is now.
                    return changers
        if pipeline.fixed_point and changers[round_start:]:
            self._report_unsettled(pipeline, changers[round_start:])
            return []  # Or an enclosing fixed point would run it over and over.
        return changers

    def _run_pass(
        self, step: PassStep, pipeline: Pipeline, checkers: tuple[PassStep, ...]
    ) -> list[str]:
        self._compilation.notify("before_pass", PassRun(step.name, pipeline.name))
        spent = self._tank.rewrites if self._tank else []
        spent_before, start = len(spent), time.perf_counter()
        with blame(str(step.definition)):
            with drawing_from(self._tank):
                self._call(step)
            seconds = time.perf_counter() - start
            changed = self._has_changed()
        if changed and len(spent) == spent_before:  # It changed no more than the header, say.
            spent.append(Rewrite("the whole pass", self._module.name, "", is_whole=True))
        outcome = "changed" if changed else "unchanged"
        vlog(1, "Ran {}/{} in {:.2f} ms: {}", pipeline.name, step.name, seconds * 1e3, outcome)
        rewrites = spent[spent_before:] if self._tank else ()
        run = PassRun(step.name, pipeline.name, seconds, changed, rewrites)
        self._compilation.notify("after_pass", run)
        if not changed or self._is_out_of_fuel:  # Half a pass need not satisfy the checkers.
            return []
        for checker in checkers:
            with located(f"{step.definition} left a module that fails '{checker.name}'"):
                self._check(checker)
        return [step.name]

    @property
    def _is_out_of_fuel(self) -> bool:
        return self._tank is not None and self._tank.is_empty

    def _is_valid(self, last_edited: object) -> bool:
        try:
            # Looking nearby first spares a long change in many steps a full check after each.
            if isinstance(last_edited, hlo.Instruction) and last_edited.is_attached:
                for inst in last_edited, *last_edited.users:
                    checked_shape(inst)
            hlo.verify(self._module)
        except InvalidHloError:
            return False
        return True

    def _check(self, checker: PassStep) -> None:
        with blame(str(checker.definition), prefix=False):
            self._call(checker)
        if self._has_changed():
            raise PluginError(f"{checker.definition} changed the module, which a checker must not")

    def _call(self, step: PassStep) -> None:
        requests = step.definition.requests
        offers: dict[str, object] = {
            "flags": self._compilation.flags,
            "hooks": self._compilation.hooks,
        }
        if "changed" in requests:
            offers["changed"] = self._changed_for(step)
        wanted = {name: offers[name] for name in requests}
        result = step.definition.function(self._module, **wanted, **step.options)
        if isinstance(result, hlo.Module) and result is not self._module:
            raise PluginError("it returned a new module, but a pass edits its module in place")

    def _has_changed(self) -> bool:
        before, self._revision = self._revision, self._module.revision
        return before != self._revision

    def _changed_for(self, step: PassStep) -> list[hlo.Computation]:
        """The computations edited since `step` last ran, and their direct callers."""
        seen = self._seen.get(id(step), {})
        now = self._seen[id(step)] = {c: c.revision for c in self._module.computations}
        edited = {c for c, revision in now.items() if seen.get(c) != revision}
        return [c for c in now if c in edited or not edited.isdisjoint(c.callees)]

    def _report_unsettled(self, pipeline: Pipeline, changers: list[str]) -> None:
        message = (
            f"pipeline '{pipeline.name}' did not settle in {pipeline.max_rounds} rounds; "
            f"still changing the module: {', '.join(dict.fromkeys(changers))}"
        )
        if self._compilation.flags.xla_unsupported_crash_on_hlo_pass_fix_max_iterations:
            raise HloomError(message)
        warn(message)
