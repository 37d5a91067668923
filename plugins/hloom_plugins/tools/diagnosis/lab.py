"""Experiments on a module that misbehaves. Each runs in a child, so it may crash or hang."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import attrs

import hloom
from hloom import evaluator, hlo
from hloom_plugins.tools.diagnosis import child
from hloom_plugins.tools.diagnosis.cases import Case

WRONG_VALUES = "wrong values"

Stage = Literal["reference", "pass", "after pass", "back end", "run"]


class Finding(NamedTuple):
    """What went wrong, and where."""

    stage: Stage
    run: hloom.PassRun | None = None
    spent: int = 0
    """The fuel that the passes before `run` took."""
    problem: str = ""
    kind: str = ""
    """`WRONG_VALUES`, how the process ended, or an error's type and the line that raised it."""


Enter = Callable[[Finding, float], None]
"""Tells the parent what to blame if the child now fails, or takes more than so many seconds."""


class _Answer(NamedTuple):
    value: Any
    error: tuple[str, ...] | None
    imported: list[str]


class _Found(BaseException):
    """Ends an experiment with a problem and its kind. An observer would be blamed for an error."""


@attrs.frozen(eq=False)
class Lab:
    session: hloom.Session
    case: Case
    tolerance: float | None
    timeout: float
    """Seconds for each pass, for the back end, and for each run."""
    patience: float | None = None
    """Seconds for the first evaluation, if not `timeout`."""

    @functools.cached_property
    def reference(self) -> tuple[Any, float]:
        """The evaluator's results for the module as it is, and the seconds that they took."""
        module, arguments = self.case.module, self.case.arguments

        def evaluate(enter: Enter) -> tuple[Any, float]:
            evaluator.require_support(module)
            enter(Finding("reference"), self.patience or self.timeout)
            start = time.perf_counter()
            results = hloom.evaluate(module, *arguments)
            seconds = time.perf_counter() - start
            if module.entry.has_side_effects:
                enter(Finding("reference"), self.timeout)
                if evaluator.mismatch(hloom.evaluate(module, *arguments), results):
                    raise hloom.HloomError("its results differ from one run to the next")
            return results, seconds

        answer, finding = self.attempt(evaluate)
        if finding:
            raise hloom.HloomError(f"the interpreter cannot judge {module.name}: {finding.problem}")
        return answer[0], answer[1]

    def check_passes(self, fuel: int | None = None) -> Finding | None:
        """Evaluate the module after each pass that edits it, or with `fuel` after the last."""
        _, seconds = self.reference
        patience = min(self.timeout, 5 + 20 * seconds)

        def evaluate(enter: Enter, place: Finding, module: hlo.Module) -> None:
            enter(place._replace(stage="after pass"), patience)
            hlo.verify(module)
            self.compare(hloom.evaluate(module, *self.case.arguments))

        def job(enter: Enter) -> None:
            limit = self.session.flags.fuel if fuel is None else fuel
            session = self.session.with_flags({"fuel": sys.maxsize if limit < 0 else limit})
            inspect = evaluate if fuel is None else None
            with hloom.Compilation.watching(lambda c: _Guide(c, enter, self.timeout, inspect)):
                module = session.optimize(self.case.module)
            if fuel is not None:
                evaluate(enter, Finding("after pass"), module)

        return self.attempt(job)[1]

    def check_program(self, *, runs: bool = True) -> Finding | None:
        """Do as `hloom run --check` does, or only compile."""
        if runs:
            _ = self.reference

        def job(enter: Enter) -> None:
            with hloom.Compilation.watching(lambda c: _Guide(c, enter, self.timeout)):
                program = self.session.compile(self.case.module)
            if runs:
                enter(Finding("run"), self.timeout)
                self.compare(program(*copy.deepcopy(self.case.arguments)))

        return self.attempt(job)[1]

    def compare(self, results: Any) -> None:
        """End the present experiment with a finding unless these are the reference's results."""
        if problem := evaluator.mismatch(results, self.reference[0], tolerance=self.tolerance):
            raise _Found(problem, WRONG_VALUES)

    def attempt(self, job: Callable[[Enter], Any]) -> tuple[Any, Finding | None]:
        """Return what the job returns in a child, or else how it failed."""
        place = Finding("pass")
        work = functools.partial(_answer, job, self.timeout)
        try:
            for message in child.messages(work, self.timeout, quiet=True):
                if isinstance(message, Finding):
                    place = message
                else:
                    answer: _Answer = message
        except child.LostError as loss:
            return None, place._replace(problem=str(loss), kind=str(loss).partition(" within")[0])
        for name in answer.imported:  # Or each of hundreds of children would import LLVM anew.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        if answer.error:
            return None, place._replace(problem=answer.error[0], kind=answer.error[1])
        return answer.value, None


def _answer(job: Callable[[Enter], Any], timeout: float, send: child.Send) -> None:
    known, value, error = set(sys.modules), None, None
    try:
        value = job(send)
    except _Found as found:
        error = found.args
    except Exception as raised:  # noqa: BLE001
        error = _described(raised)
    ours = [name for name in sys.modules if name.startswith(("hloom.", "hloom_plugins."))]
    send(_Answer(value, error, [name for name in ours if name not in known]), timeout)


def _described(error: Exception) -> tuple[str, str]:
    cause: BaseException = error
    while cause.__cause__:
        cause = cause.__cause__
    frames = traceback.extract_tb(cause.__traceback__)
    place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    name = type(cause).__name__
    text = str(error) if isinstance(error, hloom.HloomError) else f"{name}: {error} ({place})"
    return text, f"{name} at {place}"


class _Guide(hloom.Observer):
    """Keeps the parent told of where a compilation is."""

    def __init__(
        self,
        compilation: hloom.Compilation,
        enter: Enter,
        timeout: float,
        inspect: Callable[[Enter, Finding, hlo.Module], None] | None = None,
    ) -> None:
        self._module, self._enter, self._timeout = compilation.module, enter, timeout
        self._inspect = inspect
        self._spent = 0

    def before_pass(self, run: hloom.PassRun) -> None:
        self._enter(Finding("pass", run, self._spent), self._timeout)

    def after_pass(self, run: hloom.PassRun) -> None:
        if self._inspect and run.changed:
            try:
                self._inspect(self._enter, Finding("pass", run, self._spent), self._module)
            except Exception as error:  # noqa: BLE001
                raise _Found(*_described(error)) from None
            self._enter(Finding("pass", run, self._spent), self._timeout)
        self._spent += len(run.rewrites)

    def after_passes(self) -> None:
        self._enter(Finding("back end"), self._timeout)
