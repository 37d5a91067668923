"""Checking a call's arguments against a module's parameters."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hloom import hlo
from hloom.errors import HloomError


class Checker:
    def __init__(self, module: hlo.Module) -> None:
        self._name = module.name
        self._parameters = module.entry.parameters
        self._exact = [
            (p.dtype.numpy, p.shape.dims) if p.shape.is_array else (None, None)
            for p in self._parameters
        ]

    def checked(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the arguments as NumPy arrays and tuples. An array's type is never converted."""
        if len(arguments) != len(self._exact):
            raise self._wrong_count(len(arguments))
        result = list(arguments)
        for number, (dtype, dims) in enumerate(self._exact):
            value = result[number]
            if type(value) is not np.ndarray or value.dtype is not dtype or value.shape != dims:
                parameter = self._parameters[number]
                place = f"argument {number} ({parameter.name}) of {self._name}"
                result[number] = conformed(value, parameter.shape, place)
        return result

    def _wrong_count(self, given: int) -> HloomError:
        wanted = [f"{p.name}: {p.shape.text(layouts=False)}" for p in self._parameters]
        listed = ", ".join(wanted if len(wanted) <= 6 else [*wanted[:5], "..."])
        count = f"{len(wanted)} argument{'s' * (len(wanted) != 1)}"
        return HloomError(f"{self._name}({listed}) takes {count}, but got {given}")


def conformed(value: Any, shape: hlo.Shape, place: str) -> Any:
    """Return `value` as arrays and tuples of `shape`, or say how it differs at `place`."""
    if shape.is_tuple:
        if not isinstance(value, tuple | list) or len(value) != len(shape.elements):
            raise _misfit(place, shape, _described(value))
        parts = enumerate(zip(value, shape.elements, strict=True))
        return tuple(conformed(x, part, f"element {i} of {place}") for i, (x, part) in parts)
    if not shape.is_array:
        return np.zeros(0, bool)  # A token holds no data, so anything may stand for it.

    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise _misfit(place, shape, _described(value)) from None
    if not hasattr(value, "dtype") and not isinstance(value, memoryview):
        array = _from_python(value, array, shape, place)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.shape != shape.dims:
        raise _misfit(place, shape, _described(array))
    if array.dtype != shape.dtype.numpy:
        remedy = f"convert it with .astype('{shape.dtype.numpy}')"
        raise _misfit(place, shape, f"{_described(array)}; {remedy}")
    return array


def _from_python(
    value: Any, array: np.ndarray[Any, Any], shape: hlo.Shape, place: str
) -> np.ndarray[Any, Any]:
    """Python's numbers have no width, so they take the parameter's where no more than rounding."""
    dtype = shape.dtype
    if dtype.is_integer and array.size:
        numbers = np.asarray(value, object)  # NumPy would hold [1, 2**63] as floats.
        if not all(isinstance(x, int | np.integer) for x in numbers.flat):
            raise _misfit(place, shape, _described(value))
        lowest = -(2 ** (dtype.bits - 1)) if dtype.is_signed else 0
        if not all(lowest <= int(x) < lowest + 2**dtype.bits for x in numbers.flat):
            raise _misfit(place, shape, f"{_described(value)}, which is out of its range")
        array = numbers.astype(np.int64 if dtype.is_signed else np.uint64)
    kinds = "biufc" if dtype.is_complex else "biuf" if dtype.is_float or dtype.is_integer else "b"
    if array.size and array.dtype.kind not in kinds:
        raise _misfit(place, shape, _described(value))
    with np.errstate(over="ignore"):
        converted = array.astype(dtype.numpy)
    if (np.isfinite(array) & ~np.isfinite(converted)).any():
        raise _misfit(place, shape, f"{_described(value)}, which is out of its range")
    return converted


def _described(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return reprlib.repr(value)
    try:
        dtype: object = hlo.DType.from_numpy(value.dtype)
    except HloomError:
        dtype = value.dtype
    return f"{dtype}[{','.join(map(str, value.shape))}]"


def _misfit(place: str, shape: hlo.Shape, got: str) -> HloomError:
    return HloomError(f"{place} must be {shape.text(layouts=False)}, not {got}")
