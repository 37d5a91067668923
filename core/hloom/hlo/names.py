"""Hand out distinct names."""

from typing import TypeVar

Owner = TypeVar("Owner")


class Names(dict[str, Owner]):
    """Who has which name."""

    _suffix = 0

    def claim(self, name: str, owner: Owner) -> str:
        """Give `owner` this name, or where it is taken, the name with another numeric suffix."""
        if name in self:
            stem, _, suffix = name.rpartition(".")
            stem = stem if stem and suffix.isdigit() else name
            while name in self:
                self._suffix += 1
                name = f"{stem}.{self._suffix}"
        self[name] = owner
        return name
