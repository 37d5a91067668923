"""A module's `input_output_alias`: the results that may take over an argument's memory."""

from __future__ import annotations

import re
from collections.abc import Mapping

from hloom.errors import InvalidHloError
from hloom.hlo.module import Module
from hloom.hlo.shapes import Shape, ShapeIndex

_ATTRIBUTE = "input_output_alias"
_INDEX = r"\{((?:\d{1,9}(?:,\d{1,9})*)?)\}"
_ALIAS = re.compile(rf"{_INDEX}:\((\d{{1,9}}),{_INDEX}(?:,(?:may|must)-alias)?\),?")


def donations(module: Module) -> dict[int, int]:
    """Map results to the arguments donated to them, by their places among the flattened arrays."""
    text = "".join(module.attrs.get(_ATTRIBUTE, "{}").split())
    if (rest := _ALIAS.sub("", text)) != "{}":
        raise InvalidHloError(f"cannot read {_ATTRIBUTE} at '{rest.removeprefix('{')[:40]}'")
    pairs: dict[int, int] = {}
    results, parameters = _arrays(module) if text != "{}" else ({}, {})
    for alias in _ALIAS.finditer(text):
        result = results.pop(_index(alias[1]), None)
        parameter = parameters.pop((int(alias[2]), *_index(alias[3])), None)
        if not result or not parameter or result[1].byte_size != parameter[1].byte_size:
            raise InvalidHloError(
                f"{_ATTRIBUTE} has {alias[0].rstrip(',')}, but must pair a result and an argument "
                "that are arrays of the same size, each only once"
            )
        pairs[result[0]] = parameter[0]
    return pairs


def set_donations(module: Module, pairs: Mapping[int, int]) -> None:
    """The inverse of `donations`."""
    results, parameters = map(list, _arrays(module))
    aliases = (
        f"{_text(results[result])}: ({parameters[p][0]}, {_text(parameters[p][1:])}, may-alias)"
        for result, p in pairs.items()
    )
    module.attrs.pop(_ATTRIBUTE, None)
    if pairs:
        module.attrs[_ATTRIBUTE] = f"{{ {', '.join(aliases)} }}"


def _arrays(module: Module) -> list[dict[ShapeIndex, tuple[int, Shape]]]:
    signature, found = module.entry.signature, []
    for shape in signature.result, Shape.tuple_of(signature.parameters):
        arrays = ((index, leaf) for index, leaf in shape.leaves() if leaf.is_array)
        found.append({index: (place, leaf) for place, (index, leaf) in enumerate(arrays)})
    return found


def _index(text: str) -> ShapeIndex:
    return tuple(map(int, text.split(","))) if text else ()


def _text(index: ShapeIndex) -> str:
    return f"{{{','.join(map(str, index))}}}"
