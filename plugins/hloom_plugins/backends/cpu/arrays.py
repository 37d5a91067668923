"""Between a call's NumPy values and the flat, contiguous arrays that native code works on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo, runtime

Array = NDArray[Any]


class Convention:
    """How one signature is passed. Most are flat and row-major, and those take a short way."""

    def __init__(self, signature: hlo.Signature, donations: dict[int, int]) -> None:
        self._signature, self._donations = signature, donations
        self._parameters = hlo.Shape.tuple_of(signature.parameters)
        self._leaves = [leaf for _, leaf in signature.result.leaves() if leaf.is_array]
        self._results = [(runtime.memory_dims(x), x.dtype.numpy) for x in self._leaves]
        self._takes_plain = all(map(_is_plain, signature.parameters))
        self._gives_array = _is_plain(signature.result)
        parts = signature.result.elements
        self._gives_plain_tuple = bool(parts) and all(map(_is_plain, parts))

    def inputs(self, arguments: list[Any]) -> list[Array]:
        if not self._takes_plain:
            given = runtime.arrays_in(arguments, self._parameters)
            arguments = list(itertools.starmap(runtime.to_memory_order, given))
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
        arrays = map(runtime.from_memory_order, outputs, self._leaves)
        return runtime.assembled(self._signature.result, arrays)


def _is_plain(shape: hlo.Shape) -> bool:
    return shape.is_array and shape.layout == hlo.row_major(shape.rank)


def _overlapping(arrays: Sequence[Array]) -> set[int]:
    """The positions of the arrays that share memory with another."""
    found, end, furthest = set(), 0, 0
    for start, number in sorted((x.ctypes.data, n) for n, x in enumerate(arrays) if x.size):
        if start < end:
            found |= {number, furthest}
        end, furthest = max((end, furthest), (start + arrays[number].nbytes, number))
    return found
