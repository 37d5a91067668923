"""Between a call's NumPy values and the flat, contiguous arrays that native code works on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo

Array = NDArray[Any]


class Convention:
    """How one signature is passed. Most are flat and row-major, and those take a short way."""

    def __init__(self, signature: hlo.Signature, donations: dict[int, int]) -> None:
        self._signature, self._donations = signature, donations
        leaves = [leaf for _, leaf in signature.result.leaves() if leaf.is_array]
        self._results = [([s.dims[d] for d in s.layout[::-1]], s.dtype.numpy) for s in leaves]
        self._takes_plain = all(map(_is_plain, signature.parameters))
        self._gives_array = _is_plain(signature.result)
        parts = signature.result.elements
        self._gives_plain_tuple = bool(parts) and all(map(_is_plain, parts))

    def inputs(self, arguments: list[Any]) -> list[Array]:
        if not self._takes_plain:
            arguments = list(_in_memory_order(arguments, self._signature.parameters))
        arrays = list(map(np.ascontiguousarray, arguments))
        if self._donations:
            shared = _overlapping(arrays)
            for number in self._donations.values():
                if number in shared or not arrays[number].flags.writeable:
                    arrays[number] = arrays[number].copy()
        return arrays

    def outputs(self, inputs: list[Array]) -> list[Array]:
        try:
            if not self._donations:
                return list(itertools.starmap(np.empty, self._results))
            memory = {i: inputs[n].view(np.uint8) for i, n in self._donations.items()}
            return [np.ndarray(*each, memory.get(i)) for i, each in enumerate(self._results)]
        except (MemoryError, ValueError):
            size = self._signature.result.byte_size
            raise hloom.HloomError(f"out of memory: the result takes {size} bytes") from None

    def result(self, outputs: list[Array]) -> Any:
        if self._gives_array:
            return outputs[0]
        if self._gives_plain_tuple:
            return tuple(outputs)
        return _assembled(self._signature.result, iter(outputs))


def _is_plain(shape: hlo.Shape) -> bool:
    return shape.is_array and shape.layout == hlo.row_major(shape.rank)


def _in_memory_order(values: Sequence[Any], shapes: Sequence[hlo.Shape]) -> Iterator[Array]:
    for value, shape in zip(values, shapes, strict=True):
        if shape.is_tuple:
            yield from _in_memory_order(value, shape.elements)
        elif shape.is_array:
            yield value.transpose(shape.layout[::-1])


def _assembled(shape: hlo.Shape, arrays: Iterator[Array]) -> Any:
    if shape.is_tuple:
        return tuple(_assembled(part, arrays) for part in shape.elements)
    if not shape.is_array:
        return None
    return next(arrays).transpose([shape.layout[::-1].index(d) for d in range(shape.rank)])


def _overlapping(arrays: Sequence[Array]) -> set[int]:
    """The positions of the arrays that share memory with another."""
    found, end, furthest = set(), 0, 0
    for start, number in sorted((x.ctypes.data, n) for n, x in enumerate(arrays) if x.size):
        if start < end:
            found |= {number, furthest}
        end, furthest = max((end, furthest), (start + arrays[number].nbytes, number))
    return found
