"""An image as the bytes of a cache entry.

An entry is a checksum, a count, that many sizes, and the parts: a pickle, then the bytes of its
arrays, which are used where they lie. An array that is one of the module's own constants is only
referred to, since whoever looks the entry up has the module.
"""

from __future__ import annotations

import io
import os
import pickle
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hloom import runtime

Array = NDArray[Any]
Chunk = bytes | memoryview

_CHECKSUM = struct.Struct("<I")


class DamageError(OSError):
    """The entry is not what was written."""


def encode(image: runtime.Image, key: bytes, constants: Sequence[Array]) -> list[Chunk]:
    pickler = _Pickler(stream := io.BytesIO(), constants)
    pickler.dump(image)
    parts: list[Chunk] = [stream.getvalue(), *map(bytes_of, pickler.stored)]
    chunks: list[Chunk] = [struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))]
    end = _CHECKSUM.size + len(chunks[0])
    for part in parts:
        chunks += bytes(runtime.aligned(end) - end), part
        end = runtime.aligned(end) + len(part)
    return [_checksum(key, chunks), *chunks]


def decode(file: BinaryIO, key: bytes, constants: Sequence[Array]) -> runtime.Image:
    size = os.fstat(file.fileno()).st_size
    block = np.empty(size + runtime.aligned(1), np.uint8)
    data = block[-block.ctypes.data % runtime.aligned(1) :][:size].data
    is_whole = file.readinto(data) == size  # type: ignore[attr-defined]
    if not is_whole or data[: _CHECKSUM.size] != _checksum(key, [data[_CHECKSUM.size :]]):
        raise DamageError("the entry is damaged")
    (count,) = struct.unpack_from("<Q", data, _CHECKSUM.size)
    _, *sizes = struct.unpack_from(f"<{count + 1}Q", data, _CHECKSUM.size)
    parts, end = [], _CHECKSUM.size + 8 * (count + 1)
    for length in sizes:
        end = runtime.aligned(end) + length
        parts.append(data[end - length : end].toreadonly())
    image: runtime.Image = _Unpickler(parts[0], [*map(bytes_of, constants), *parts[1:]]).load()
    return image


def bytes_of(array: Array) -> memoryview:
    """The bytes of a row-major array, of a type that Python's buffers may have no name for."""
    return array.reshape(-1).view(np.uint8).data


def _checksum(key: bytes, chunks: Iterable[Chunk]) -> bytes:
    total = zlib.crc32(key)  # So that an entry is good under its own name only.
    for chunk in chunks:
        total = zlib.crc32(chunk, total)
    return _CHECKSUM.pack(total)


class _Pickler(pickle.Pickler):
    """Spells an array as a view of a numbered block: a constant, or else one of `stored`."""

    def __init__(self, stream: io.BytesIO, constants: Sequence[Array]) -> None:
        super().__init__(stream)
        self.stored: list[Array] = []
        self._first_stored = len(constants)
        self._numbers = {_extent(array): number for number, array in enumerate(constants)}

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, np.ndarray) or not value.size:
            return None
        number = self._numbers.get(_extent(value))
        if number is None or not _is_dense(value):
            number, value = self._first_stored + len(self.stored), np.asarray(value, order="C")
            self.stored.append(value)
        return number, value.shape, value.dtype, value.strides


class _Unpickler(pickle.Unpickler):
    def __init__(self, text: memoryview, blocks: Sequence[memoryview]) -> None:
        super().__init__(io.BytesIO(text))
        self._blocks = blocks

    def persistent_load(self, view: Any) -> Array:
        number, dims, dtype, strides = view
        return np.ndarray(dims, dtype, self._blocks[number], strides=strides)


def _extent(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _is_dense(array: Array) -> bool:
    """Whether it is a row-major array, perhaps transposed."""
    return array.transpose(np.argsort(array.strides)[::-1].tolist()).flags.c_contiguous
