"""Narrow a finding down to a rewrite or a kernel, and put it into words."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import hloom
from hloom import evaluator, hlo
from hloom_plugins.tools.bisect.search import wrong_spells
from hloom_plugins.tools.diagnosis import diffs
from hloom_plugins.tools.diagnosis.cases import Case, is_fixed
from hloom_plugins.tools.diagnosis.lab import WRONG_VALUES, Enter, Finding, Lab

_MOST_LINES = 30
_NO_KERNEL = "parameter", "constant", "tuple", "get-tuple-element", "bitcast"


def pass_title(lab: Lab, run: hloom.PassRun) -> str:
    return f"{lab.session.plugins.passes[run.name]}, in pipeline '{run.pipeline}',"


def blame_rewrite(lab: Lab, finding: Finding) -> tuple[int, list[str]]:
    """For a pass that spoils the module, return the fuel that shows it, and lines to print."""
    assert finding.run is not None
    rewrites, first = finding.run.rewrites, finding.spent
    last = first + len(rewrites)
    probe = functools.cache(lab.check_passes)
    if probe(first) or not probe(last):
        return last, ["No rewrite can be blamed: the passes do not do the same on every run."]

    spells = list(wrong_spells(lambda fuel: probe(fuel) is not None, first, last))
    # Edits in place that are soon put right are the steps of one change, such as a swap.
    spell = next(s for s in spells if s.end is None or rewrites[s.start - first - 1].is_whole)
    number, outcome = spell.start - first, probe(spell.start)
    assert outcome is not None
    action, target, place, _ = rewrites[number - 1]
    where = f", at {place.removeprefix(os.getcwd() + os.sep)}" if place else ""
    lines = [f"Its rewrite {number} of {len(rewrites)} is at fault: {action} on {target}{where}"]
    change, _ = lab.attempt(functools.partial(_change, lab, spell.start))
    lines += _shortened([f"  {mark} {text}" for mark, text in change or ()])
    if not outcome.problem.endswith(finding.problem):
        lines.append(f"After it: {outcome.problem}")
    if spell.end is not None:
        lines.append(
            f"The values are right again after rewrite {spell.end - first}, "
            f"and stay wrong from rewrite {spells[-1].start - first} on."
        )
    return spell.start, lines


def _change(lab: Lab, fuel: int, enter: Enter) -> list[diffs.Line]:
    def state(fuel: int) -> diffs.Snapshot:
        enter(Finding("pass"), lab.timeout)
        modules = []

        def remember(compilation: hloom.Compilation) -> hloom.Observer:
            modules.append(compilation.module)
            return hloom.Observer()

        # An invalid module is worth showing too.
        with hloom.Compilation.watching(remember), contextlib.suppress(hloom.HloomError):
            lab.session.with_flags({"fuel": fuel}).optimize(lab.case.module)
        return diffs.snapshot(modules[0])

    return diffs.diff(state(fuel - 1), state(fuel))


def blame_kernel(lab: Lab, finding: Finding) -> list[str]:
    """For a back end that computes wrong values, try each instruction alone on right operands."""
    if finding.kind != WRONG_VALUES:
        return []
    lines, failure = lab.attempt(functools.partial(_first_wrong_kernel, lab))
    if lines or failure:
        return _shortened(lines or [])
    return ["No kernel alone spoils the results: suspect the buffer plan, or rounding that grows."]


def _first_wrong_kernel(lab: Lab, enter: Enter) -> list[str]:
    session = lab.session
    case = Case(session.optimize(lab.case.module), lab.case.arguments)
    backend = session.plugins.backends[session.config.backend]
    for inst in case.module.entry.post_order():
        enter(Finding("back end"), lab.timeout)
        if inst.opcode in _NO_KERNEL or inst.has_side_effects:
            continue
        # A call's scratch, which nothing reads, may hold anything.
        parts = [user for user in inst.users if user.opcode == "get-tuple-element"]
        fixed = hlo.post_order(filter(is_fixed, inst.operands), lambda x: x.operands)
        outputs = parts or [inst]
        alone = case.part([inst, *parts, *fixed], outputs)
        expected = hloom.evaluate(alone.module, *alone.arguments)
        plugins = session.plugins
        program = backend.compile(
            hloom.Compilation(alone.module, session.flags, plugins.hooks, plugins.custom_calls)
        )
        results = program(*copy.deepcopy(alone.arguments))
        problem = evaluator.mismatch(results, expected, tolerance=lab.tolerance)
        computed = dict(zip(outputs, results if outputs[1:] else [results], strict=True))
        if problem and _spoils_results(lab, case, computed):
            return [f"The first kernel that is wrong alone: {problem}", *_kernel_lines(inst)]
    return []


def _spoils_results(lab: Lab, case: Case, computed: Mapping[hlo.Instruction, Any]) -> bool:
    """Sums that cancel differ by mere rounding, which seldom reaches the module's results."""
    entry = case.module.entry
    rest = case.part([x for x in entry.instructions if x not in computed], [entry.root])
    inputs = (entry[parameter.name] for parameter in rest.module.entry.parameters)
    results = hloom.evaluate(rest.module, *(computed.get(x, case.values[x]) for x in inputs))
    return evaluator.mismatch(results, lab.reference[0], tolerance=lab.tolerance) is not None


def sensitivity(lab: Lab) -> list[str]:
    """Warn if the module magnifies rounding so much that no pass or kernel need be at fault."""

    def nudged(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(nudged, value))
        if value is None or value.dtype not in (np.float32, np.float64):
            return value
        return np.asarray(value * (1 + np.finfo(value.dtype).eps))

    def job(_: Enter) -> None:
        lab.compare(hloom.evaluate(lab.case.module, *map(nudged, lab.case.arguments)))

    _, finding = lab.attempt(job)
    if finding is None or finding.kind != WRONG_VALUES:
        return []
    return [
        "This may be mere rounding: changing the inputs' last bits also fails the check.",
        f"  {finding.problem}",
    ]


def _kernel_lines(inst: hlo.Instruction) -> Iterator[str]:
    yield f"  {diffs.text_of(inst)}"
    if inst.opcode == "fusion":
        yield from (f"    {diffs.text_of(x)}" for x in inst.attr("calls").post_order())


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"  and {more} more lines"] if more > 1 else lines
