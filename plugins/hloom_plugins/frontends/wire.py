"""Just enough of protobuf's encoding to move fields about. jaxlib ships no Python protos."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

Data = bytes | memoryview

_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    content: Data
    """Empty for a varint."""
    encoded: Data


def fields(message: Data) -> Iterator[Field]:
    view, position = memoryview(message), 0

    def varint() -> int:
        nonlocal position
        start = position
        while view[position] & 0x80:
            position += 1
        position += 1
        return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(view[start:position]))

    while (start := position) < len(view):
        number, kind = divmod(varint(), 8)
        if not (size := _FIXED_SIZES.get(kind, 0)):
            size = varint() * (kind == _DELIMITED)
        position += size
        yield Field(number, view[position - size : position], view[start:position])


def contents(message: Data) -> dict[int, Data]:
    """By number. Of a repeated field, the last."""
    return {field.number: field.content for field in fields(message)}


def without(message: Data, *numbers: int) -> bytes:
    return b"".join(field.encoded for field in fields(message) if field.number not in numbers)


def delimited(number: int, content: Data) -> bytes:
    """Encode a field that holds text, bytes, packed numbers or a message."""
    return b"".join([_varint(number << 3 | _DELIMITED), _varint(len(content)), content])


def edited(message: Data, number: int, edit: Callable[[Data], Data]) -> bytes:
    """The message with `edit` applied to the content of each field of this number."""
    return b"".join(
        delimited(number, edit(field.content)) if field.number == number else field.encoded
        for field in fields(message)
    )


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
