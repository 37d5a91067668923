"""A pytest plugin for authors of passes. Installing hloom makes its fixture available.

Every pytest run in the environment imports this module, so the rest of hloom loads on first use.
"""

from __future__ import annotations

import collections
import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pytest

import hloom

if TYPE_CHECKING:
    from hloom import hlo
    from hloom.framework.session import FlagsLike, PassesLike

_TRIALS = 4


@pytest.fixture
def check_pass() -> Callable[..., hlo.Module]:
    """Check that a pass turns one HLO text into another, which computes the same values."""
    return _check_pass


def _check_pass(
    passes: PassesLike,
    before: str,
    after: str | None = None,
    *,
    flags: FlagsLike | None = None,
    backend: str | None = None,
    plugins: Iterable[object] = (),
    tolerance: float | None = None,
    **options: object,
) -> hlo.Module:
    """Run passes on `before`, fail the test unless they give `after`, and return their result.

    Graphs must be equal in all but names, metadata and the order of their text. Values are compared
    on random arguments, unless `before` holds something that the evaluator cannot compute.

    Args:
        passes: A pass's name, or several as `hloom.optimize` takes them.
        before: HLO text.
        after: HLO text. Leave it out to assert that nothing changes.
        flags: Values by name.
        backend: The back end that the passes optimize for.
        plugins: Besides the installed ones.
        tolerance: In place of the one that `hloom.evaluator.mismatch` has for each float type.
        options: The pass's own options, as a config would set them.
    """
    __tracebackhide__ = True
    if options:
        if not isinstance(passes, str):
            raise hloom.HloomError("write the options of several passes as [{name: options}, ...]")
        passes = [{passes: options}]
    session = hloom.Session(backend, flags=flags, plugins=plugins, passes=passes)
    original = _verified(before, "before")
    expected = original if after is None else _verified(after, "after")
    result = session.optimize(original)
    hloom.hlo.verify(result)

    wanted, actual = _canonical_lines(expected), _canonical_lines(result)
    if actual != wanted:
        diff = difflib.unified_diff(wanted, actual, "expected", "actual", n=10, lineterm="")
        problem = "changed the module" if after is None else "gave another graph"
        pytest.fail("\n".join([f"{passes} {problem}:", *diff]))
    if after is not None:
        with session.active():
            if difference := _value_difference(original, result, tolerance):
                pytest.fail(f"{passes} changed what the module computes, {difference}")
    return result


def _verified(text: str, source: str) -> hlo.Module:
    module = hloom.parse(text, source=source)
    hloom.hlo.verify(module)
    return module


def _value_difference(old: hlo.Module, new: hlo.Module, tolerance: float | None) -> str | None:
    from hloom.evaluator import can_evaluate, evaluate, mismatch, random_arguments

    for seed in range(_TRIALS if can_evaluate(old) else 0):
        arguments = random_arguments(old, seed)
        got, want = evaluate(new, *arguments), evaluate(old, *arguments)
        if problem := mismatch(got, want, tolerance=tolerance):
            return f"on random arguments with seed {seed}: {problem}"
    return None


def _canonical_lines(module: hlo.Module) -> list[str]:
    """Print a module such that names, metadata and the order of its text leave no trace."""
    from hloom import hlo

    def callees(computation: hlo.Computation) -> list[hlo.Computation]:
        return [c for inst in _canonical_order(computation) for c in inst.called_computations]

    twins: dict[hlo.Computation, hlo.Computation] = {}
    names: dict[str, str] = {}  # By body: a pass may share a computation or copy it.
    for computation in hlo.post_order((module.entry, *module.spare), callees):
        twin = twins[computation] = _renamed(computation, twins)
        body = hlo.computation_text(twin)
        twin.name = names.setdefault(body, f"computation.{len(names)}")
    twins[module.entry].name = "ENTRY main"
    texts = dict.fromkeys(map(hlo.computation_text, twins.values()))
    return "\n".join(texts).splitlines()


def _renamed(
    computation: hlo.Computation, callees: Mapping[hlo.Computation, hlo.Computation]
) -> hlo.Computation:
    from hloom import hlo

    computation = computation.clone(callees)
    twins: dict[hlo.Instruction, hlo.Instruction] = {}
    counts: collections.Counter[str] = collections.Counter()
    for inst in _canonical_order(computation):
        operands, name = [twins[x] for x in inst.operands], f"{inst.opcode}.{counts[inst.opcode]}"
        twins[inst] = hlo.Instruction(inst.opcode, inst.shape, operands, _settings(inst), name=name)
        counts[inst.opcode] += 1
        for predecessor in inst.control_predecessors:
            twins[inst].run_after(twins[predecessor])
    return hlo.Computation("", twins[computation.root], twins.values())


def _canonical_order(computation: hlo.Computation) -> list[hlo.Instruction]:
    unused = [inst for inst in computation.instructions if not inst.users]
    unused.sort(key=lambda inst: (inst.opcode, str(inst.shape)))
    starts = (*computation.parameters, computation.root, *unused)
    return hloom.hlo.post_order(starts, lambda inst: inst.predecessors)


def _settings(inst: hlo.Instruction) -> dict[str, Any]:
    """The attributes that differ from their defaults, in order of name."""
    op = hloom.hlo.OPS.get(inst.opcode)
    defaults = op.attributes if op else {}
    attributes = sorted(inst.attrs.items())
    return {k: v for k, v in attributes if k == "literal" or v != defaults.get(k)}
