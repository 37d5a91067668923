"""The errors that a user can cause. Anything else that escapes hloom is a bug."""

import difflib
from collections.abc import Iterable


class HloomError(Exception):
    """Base of every error that a user can cause."""


class InvalidHloError(HloomError):
    """A module, or an edit to one, breaks HLO's rules."""


class UnsupportedError(HloomError):
    """Valid HLO that the chosen back end cannot run."""


class PluginError(HloomError):
    """A plugin failed to load, broke a hook's contract, or raised an error of its own."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the known name closest to a misspelt one, or nothing."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"; did you mean '{by_lower_case[close[0]]}'?" if close else ""
