"""What a module's failure is, and whether a smaller module fails in the same way."""

from __future__ import annotations

import re

import attrs

import hloom
from hloom_plugins.tools.diagnosis.cases import Case
from hloom_plugins.tools.diagnosis.lab import WRONG_VALUES, Finding, Lab

# These change as a module shrinks: lists of sizes, layouts, and numbers.
_INCIDENTAL = re.compile(r"\[[^\[\]]*\]|\{[\d,]*\}|\([\d, ]*\)|[-.]?\d+")
_WORD = re.compile(r"[\w.-]*\w")


class Failure:
    """The way in which `hloom run --check` fails on a module."""

    def __init__(self, lab: Lab) -> None:
        module = lab.case.module
        instructions = list(module.post_order())
        names = {
            module.name,
            *(c.name for c in module.computations),
            *(x.name for x in instructions),
        }
        self._names = names - {x.opcode for x in instructions}
        finding = lab.check_program(runs=False)
        self.needs_running = finding is None
        if not (finding := finding or lab.check_program()):
            raise hloom.HloomError(
                f"there is nothing to reduce: {module.name} compiles, runs, "
                "and agrees with the interpreter on these inputs"
            )
        self.finding = finding
        """As the latest module that failed alike showed it."""
        self.culprit = lab.check_passes() if self.needs_running else None
        """The first pass that spoils the module, unless the back end is at fault."""
        self._keys = self._key(finding), self._key(self.culprit)
        self._lab = lab

    def is_shown_by(self, case: Case) -> bool:
        # A smaller module that takes much longer than the last has lost the end of a loop.
        loops = self.needs_running and any(x.opcode == "while" for x in case.module.post_order())
        patience = 0.25 + 3 * self._lab.reference[1] if loops else None
        lab = attrs.evolve(self._lab, case=case, patience=patience)
        try:
            # The cheaper test first: the passes alone, if they are at fault.
            if self.culprit and self._key(lab.check_passes()) != self._keys[1]:
                return False
            finding = lab.check_program(runs=self.needs_running)
            if finding is None or self._key(finding) != self._keys[0]:
                return False
            if self.needs_running and not self.culprit and lab.check_passes():
                return False
        except hloom.HloomError:  # The interpreter cannot judge it.
            return False
        self.finding, self._lab = finding, lab
        return True

    def _key(self, finding: Finding | None) -> object:
        if finding is None:
            return None
        message = "" if finding.kind == WRONG_VALUES else finding.problem.partition("\n")[0]
        message = _WORD.sub(lambda word: "" if word[0] in self._names else word[0], message)
        pass_name = finding.run and finding.run.name
        return finding.stage, pass_name, finding.kind, _INCIDENTAL.sub("", message)
