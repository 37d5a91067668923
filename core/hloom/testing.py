"""A pytest plugin for authors of passes. Installing hloom makes its fixtures available.

Every pytest run in the environment imports this module, so the rest of hloom loads on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import pytest

import hloom

if TYPE_CHECKING:
    from hloom import hlo
    from hloom.framework.session import FlagsLike, PassesLike

_TRIALS = 4
_TRIALS_OF_SCALARS = 16
"""Four draws of a single number too often have one sign."""
_LARGEST_RANDOM_ARRAY = 200


@pytest.fixture
def check_pass() -> Callable[..., hlo.Module]:
    """Check that a pass turns one HLO text into another, which computes the same values."""
    return _check_pass


@pytest.fixture
def fuzz_pass() -> Callable[..., int]:
    """Check that a pass keeps what random modules compute."""
    return _fuzz_pass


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
    from hloom.hlo.diffs import graph_diff

    __tracebackhide__ = True
    session = hloom.Session(backend, None, flags, plugins, _with_options(passes, options))
    original = _verified(before, "before")
    expected = original if after is None else _verified(after, "after")
    result = session.optimize(original)
    hloom.hlo.verify(result)

    if diff := graph_diff(expected, result):
        problem = "changed the module" if after is None else "gave another graph"
        pytest.fail(f"{passes} {problem}:\n{diff}")
    if after is not None:
        with session.active():
            if difference := _value_difference(original, result, tolerance):
                pytest.fail(f"{passes} changed what the module computes, {difference}")
    return result


def _fuzz_pass(
    passes: PassesLike,
    around: str | None = None,
    *,
    count: int = 100,
    finite: bool = False,
    flags: FlagsLike | None = None,
    backend: str | None = None,
    plugins: Iterable[object] = (),
    tolerance: float | None = None,
    **options: object,
) -> int:
    """Run passes on `count` random modules, and return how many of those they changed.

    The test fails if a result differs, or if the passes change no module and so went untested.

    Args:
        around: HLO text of something that the passes rewrite. Each module then holds it.
        finite: Leave out NaNs and infinities, which a pass that regroups floats may move.

    The other arguments are those of `check_pass`.
    """
    from hloom import fuzzing
    from hloom.evaluator import mismatch

    __tracebackhide__ = True
    session = hloom.Session(backend, None, flags, plugins, _with_options(passes, options))
    example = None if around is None else _verified(around, "around")
    changed = 0
    for seed in range(count):
        case = fuzzing.generate(seed, largest=_LARGEST_RANDOM_ARRAY, finite=finite, around=example)
        try:
            result = session.optimize(case.module)
        except hloom.HloomError as error:
            error.add_note(f"on the random module with seed {seed}:\n{case.module}")
            raise
        if str(result) != str(case.module):
            changed += 1
            with session.active():
                got, want = hloom.evaluate(result, *case.arguments), case.expected
            allowed = case.tolerance if tolerance is None else tolerance
            if problem := mismatch(got, want, tolerance=allowed):
                pytest.fail(f"{passes} changed what this computes: {problem}\n{case.module}")
    if not changed:
        pytest.fail(
            f"{passes} changed none of {count} modules; give HLO that it rewrites as around="
        )
    return changed


def _with_options(passes: PassesLike, options: Mapping[str, object]) -> PassesLike:
    if not options:
        return passes
    if not isinstance(passes, str):
        raise hloom.HloomError("write the options of several passes as [{name: options}, ...]")
    return [{passes: options}]


def _verified(text: str, source: str) -> hlo.Module:
    module = hloom.parse(text, source=source)
    hloom.hlo.verify(module)
    return module


def _value_difference(old: hlo.Module, new: hlo.Module, tolerance: float | None) -> str | None:
    from hloom.evaluator import can_evaluate, evaluate, mismatch, random_arguments

    shapes = (leaf for x in old.entry.parameters for _, leaf in x.shape.leaves())
    trials = _TRIALS_OF_SCALARS if any(shape.size == 1 for shape in shapes) else _TRIALS
    for seed in range(trials if can_evaluate(old) else 0):
        arguments = random_arguments(old, seed)
        got, want = evaluate(new, *arguments), evaluate(old, *arguments)
        if problem := mismatch(got, want, tolerance=tolerance):
            return f"on random arguments with seed {seed}: {problem}"
    return None
