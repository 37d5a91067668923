"""Typed flags: plugins define them, several sources set them, and passes read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from hloom.errors import HloomError, suggestion
from hloom.framework import values
from hloom.framework.blame import located
from hloom.framework.registries import Registry


class Flag(NamedTuple):
    """A flag's definition, with its present value and where that came from."""

    name: str
    owner: str
    help: str
    default: Any
    choices: tuple[Any, ...] | None
    minimum: float | None
    maximum: float | None
    check: Callable[[Any], object] | None
    value: Any
    source: str
    cacheable: bool

    def validated(self, given: object) -> Any:
        if given is None:
            if not isinstance(self.default, bool):
                raise HloomError(f"needs a value, as in --{self.name}=VALUE")
            return True
        value = values.coerce(given, self.default)
        if self.choices is not None:
            for item in value if isinstance(value, tuple) else [value]:
                if item not in self.choices:
                    choices = ", ".join(map(values.spelling, self.choices))
                    hint = suggestion(item, self.choices) if isinstance(item, str) else ""
                    raise HloomError(f"expected one of {choices}, not {item!r}{hint}")
        if self.minimum is not None and not value >= self.minimum:
            raise HloomError(f"must be at least {self.minimum}, not {value}")
        if self.maximum is not None and not value <= self.maximum:
            raise HloomError(f"must be at most {self.maximum}, not {value}")
        if self.check is not None:
            try:
                self.check(value)
            except (ValueError, OverflowError, RecursionError, re.error) as error:
                raise HloomError(f"bad value {value!r}: {error}") from None
        return value


class Assignment(NamedTuple):
    name: str
    value: object
    """None for a bare `--name`."""
    source: str


class UnknownFlagError(HloomError, AttributeError):
    """Code read a flag that no plugin defines."""


class Flags:
    """Every flag. Read one as an attribute, `flags.fold_limit`; iterate for their descriptions."""

    __slots__ = ("_backend", "_table")

    def __init__(self, table: Registry[Flag], backend: str = "") -> None:
        self._table = table
        self._backend = backend

    @property
    def backend(self) -> str:
        """The name of the back end that is being compiled for."""
        return self._backend

    def add(
        self,
        name: str,
        *,
        default: object,
        help: str,
        choices: Iterable[object] | None = None,
        minimum: float | None = None,
        maximum: float | None = None,
        check: Callable[[Any], object] | None = None,
        cacheable: bool = True,
    ) -> None:
        """Define a flag of the type of `default`: bool, int, float, str, list or dict of str.

        `check` is called with each value that a user gives, and refuses it with a `ValueError`.
        A flag that makes a compilation read or write files is not `cacheable`: while it is set,
        no compiled program is reused.
        """
        with located(f"flag '{name}'"):
            if not name.isidentifier() or hasattr(Flags, name):
                raise HloomError("a flag's name is a Python identifier that Flags does not use")
            default = values.coerce(default, default)
        options = None if choices is None else tuple(choices)
        definition = name, self._table.owner, help, default, options, minimum, maximum, check
        self._table.register(name, Flag(*definition, default, "default", cacheable))

    def assigned(self, assignments: Iterable[Assignment], backend: str) -> Flags:
        """Return a copy with `assignments` made, from weakest to strongest."""
        table = self._table.copy()
        for name, given, source in assignments:
            with located(source):
                flag = table[name]
                with located(f"flag '{name}'"):
                    value = flag.validated(given)
            if isinstance(value, Mapping):
                value = MappingProxyType({**flag.value, **value})
            elif isinstance(value, tuple) and source == flag.source:
                value = flag.value + value
            table.entries[name] = flag._replace(value=value, source=source)
        return Flags(table, backend)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self._table.entries[name].value
        except KeyError:
            hint = suggestion(name, self._table.entries)
            raise UnknownFlagError(f"no plugin defines the flag '{name}'{hint}") from None

    def __getitem__(self, name: str) -> Flag:
        return self._table[name]

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def __iter__(self) -> Iterator[Flag]:
        return iter(self._table.entries.values())
