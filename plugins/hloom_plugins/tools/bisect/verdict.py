"""Narrow a finding down to a rewrite or a kernel, and put it into words."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from collections.abc import Iterator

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
    if outcome.problem != finding.problem:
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
    return ["Each kernel is right alone, so suspect the buffer plan, or rounding that adds up."]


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
        alone = case.part([inst, *parts, *fixed], parts or [inst])
        expected = hloom.evaluate(alone.module, *alone.arguments)
        plugins = session.plugins
        program = backend.compile(
            hloom.Compilation(alone.module, session.flags, plugins.hooks, plugins.custom_calls)
        )
        results = program(*copy.deepcopy(alone.arguments))
        if problem := evaluator.mismatch(results, expected, tolerance=lab.tolerance):
            return [f"The first kernel that is wrong alone: {problem}", *_kernel_lines(inst)]
    return []


def _kernel_lines(inst: hlo.Instruction) -> Iterator[str]:
    yield f"  {diffs.text_of(inst)}"
    if inst.opcode == "fusion":
        yield from (f"    {diffs.text_of(x)}" for x in inst.attr("calls").post_order())


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"  and {more} more lines"] if more > 1 else lines
