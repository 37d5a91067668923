"""The typed values of flags and pass options. A default's type is the type of the setting."""

from __future__ import annotations

import numbers
import os
import reprlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from hloom.errors import HloomError

_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(
    ("false", "0", "no", "off"), False
)
_LISTS = (tuple, list, set, frozenset)


def type_name(default: object) -> str:
    if isinstance(default, Mapping):
        return "map"
    if isinstance(default, _LISTS):
        return "list"
    if type(default) not in (bool, int, float, str):
        raise HloomError(
            f"the default {reprlib.repr(default)} is no bool, int, float, str, list or dict"
        )
    return type(default).__name__


def coerce(value: object, default: object) -> Any:
    """Convert a value, or its spelling as text, to the type of `default`. Results are immutable."""
    convert, expected = _CONVERTERS[type_name(default)]
    try:
        return convert(value)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise HloomError(f"expected {expected}, not {reprlib.repr(value)}") from None


def spelling(value: object) -> str:
    """Write a value as it would follow `--name=`."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" if item else key for key, item in value.items())
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _to_bool(value: object) -> bool:
    return _BOOLEANS[str(value).lower()]


def _to_int(value: object) -> int:
    return int(str(value))


def _to_float(value: object) -> float:
    return float(str(value))


def _to_str(value: object) -> str:
    if not isinstance(value, str | os.PathLike | numbers.Real) or "\0" in str(value):
        raise TypeError
    return spelling(value)


def _to_list(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(filter(None, map(str.strip, value.split(","))))
    if not isinstance(value, _LISTS):
        raise TypeError
    items = map(_to_str, value)
    return tuple(sorted(items) if isinstance(value, set | frozenset) else items)


def _to_map(value: object) -> Mapping[str, str]:
    if isinstance(value, Mapping):
        return MappingProxyType({_to_str(key): _to_str(item) for key, item in value.items()})
    entries = filter(None, value.split(",")) if isinstance(value, str) else _to_list(value)
    return MappingProxyType(dict(entry.partition("=")[::2] for entry in entries))


_CONVERTERS = {
    "bool": (_to_bool, "true or false"),
    "int": (_to_int, "a whole number"),
    "float": (_to_float, "a number"),
    "str": (_to_str, "text"),
    "list": (_to_list, "a list of names, such as a,b"),
    "map": (_to_map, "options, such as a,b=1"),
}
