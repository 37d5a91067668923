"""Read and print the values of constants, bit for bit. Imported on demand, as it needs NumPy."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hloom.hlo.dtypes import DType
from hloom.hlo.literals import ELIDED, Elided, Literal
from hloom.hlo.scanner import COMMENT, GAP, Scanner, token
from hloom.hlo.shapes import Shape

_PAYLOAD = r"\(0x[0-9a-fA-F]++\)"
_NUMBER = rf"[\w.+-]++(?:{_PAYLOAD})?+"
_SCALAR = token(rf"{_NUMBER}|\({GAP}{_NUMBER}{GAP},{GAP}{_NUMBER}{GAP}\)")
_ELISION = token(rf"\{{{GAP}\.\.\.{GAP}\}}")
_NAN_WITH_PAYLOAD = re.compile(rf"nan({_PAYLOAD})")
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"{}(),"))
_BRACKETS_TO_BLANKS = bytes.maketrans(b"{}()", b"    ")
_TRUTH = {b"true": True, b"false": False, b"1": True, b"0": False}
_CHUNK = 1 << 20


def read_literal(scanner: Scanner, shape: Shape) -> Literal | Elided:
    if scanner.match(_ELISION):
        return ELIDED
    if not shape.is_tuple:
        return _read_array(scanner, shape)
    scanner.expect("(")
    parts: list[Literal | Elided] = []
    for element in shape.elements:
        if parts:
            scanner.expect(",")
        parts.append(read_literal(scanner, element))
    scanner.expect(")")
    present = tuple(part for part in parts if part is not ELIDED)
    return present if len(present) == len(parts) else ELIDED


def _read_array(scanner: Scanner, shape: Shape) -> NDArray[Any]:
    scanner.peek()
    start = scanner.position
    if not shape.is_array:
        scanner.fail(f"a constant cannot hold {shape}")
    # Braces nest no further than the first dimension of size 0.
    dims = shape.dims[: shape.dims.index(0) + 1] if 0 in shape.dims else shape.dims
    if dims:
        scanner.expect("{")
        # The first run of as many closing braces as there are dimensions ends the array.
        marks = re.compile(rf"\}}(?:{GAP}\}}){{{len(dims) - 1}}}|{COMMENT}")
        ends = (mark.end() for mark in marks.finditer(scanner.text, start) if mark[0][0] == "}")
        scanner.position = next(ends, start)
    else:
        scanner.require(_SCALAR, f"a value of type {shape.dtype}")
    text = scanner.text[start : scanner.position]
    try:
        return _array(text, shape, dims) if dims else _scalar(text, shape)
    except ValueError as error:
        scanner.fail(str(error), start)


@functools.lru_cache(maxsize=256)
def _scalar(text: str, shape: Shape) -> NDArray[Any]:
    return _array(text, shape, ())


def _array(text: str, shape: Shape, dims: Sequence[int]) -> NDArray[Any]:
    if "/" in text:
        text = re.sub(COMMENT, " ", text)
    if "(0x" in text:  # Keep the parentheses of a payload apart from those of a complex number.
        text = _NAN_WITH_PAYLOAD.sub(lambda nan: f"nan:{nan[1][1:-1]}", text)
    data = text.encode(errors="replace")
    if not _is_laid_out(data, dims, shape.dtype):
        raise ValueError(f"the values are not laid out as {shape.text(layouts=False)}")
    chunks = [_values(words, shape.dtype.real) for words in _words(data) if shape.size]
    flat = np.concatenate(chunks) if chunks else np.empty(0, shape.dtype.numpy)
    flat.flags.writeable = False
    return flat.view(shape.dtype.numpy).reshape(shape.dims)


def _is_laid_out(data: bytes, dims: Sequence[int], dtype: DType) -> bool:
    """Compare all the punctuation at once with what an array of these sizes must have."""
    if math.prod(filter(None, dims)) > len(data):
        return False
    expected = b"(,)" if dtype.is_complex else b""
    for n in reversed(dims):
        expected = b"{" + ((expected + b",") * n)[:-1] + b"}"
    return expected == data.translate(None, b" \t\r\n" if 0 in dims else _NOT_PUNCTUATION)


def _words(data: bytes) -> Iterator[list[bytes]]:
    """Split a chunk at a time, since a word takes many times the memory of its value."""
    start = 0
    while start <= len(data):
        end = data.find(b",", start + _CHUNK)
        end = len(data) if end < 0 else end
        yield data[start:end].translate(_BRACKETS_TO_BLANKS).split(b",")
        start = end + 1


def _values(words: list[bytes], dtype: DType) -> NDArray[Any]:
    try:
        return _converted(words, dtype)
    except (ValueError, KeyError, OverflowError):
        if len(words) > 1:  # Take the words in halves to reach those that need a closer look.
            halves = words[: len(words) // 2], words[len(words) // 2 :]
            return np.concatenate([_values(half, dtype) for half in halves])
    word = words[0].strip().decode()
    if (nan := _nan_with_payload(word, dtype)) is not None:
        return nan
    word = re.sub(":(.*)", r"(\1)", word)
    raise ValueError(f"'{word[:40]}' is not a value of type {dtype}")


def _converted(words: list[bytes], dtype: DType) -> NDArray[Any]:
    if dtype is DType.PRED:
        return np.array([_TRUTH[word.strip()] for word in words])
    if dtype.is_integer:
        numbers = list(map(int, words))
        lowest = -(1 << dtype.bits - 1) if dtype.is_signed else 0
        if min(numbers) < lowest or max(numbers) >= lowest + (1 << dtype.bits):
            raise OverflowError
        return np.array(numbers, np.int64 if dtype.is_signed else np.uint64).astype(dtype.numpy)
    wide = np.fromiter(map(float, words), np.float64, len(words))
    narrow = _cast(wide, dtype)
    if (np.isfinite(wide) > np.isfinite(narrow)).any():
        raise OverflowError
    return narrow


def _cast(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return values.astype(dtype.numpy)


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def _payload_mask(dtype: DType) -> int:
    """The bits in which NaNs of one sign differ. Types without infinities have only one NaN."""
    if not dtype.is_float or not np.isinf(_cast(np.array(np.inf), dtype)):
        return 0
    infinity = int(_bits(_cast(np.array(np.inf), dtype)))
    return (infinity - 1) & ~infinity  # All the bits below the exponent.


def _nan_with_payload(word: str, dtype: DType) -> NDArray[Any] | None:
    found = re.fullmatch("(-?)nan:(0x[0-9a-fA-F]+)", word)
    if not found or not 0 < int(found[2], 16) <= _payload_mask(dtype):
        return None
    value = _cast(np.array([float(f"{found[1]}inf")]), dtype)
    _bits(value)[0] |= int(found[2], 16)
    return value


def literal_text(literal: Literal, max_elements: int | None) -> str:
    if isinstance(literal, tuple):
        return f"({', '.join(literal_text(part, max_elements) for part in literal)})"
    if max_elements is not None and literal.ndim and literal.size > max_elements:
        return ELIDED.value
    texts = _element_texts(literal.ravel(), DType.from_numpy(literal.dtype))
    for d, n in reversed(list(enumerate(literal.shape))):
        rows = range(math.prod(literal.shape[:d]))
        texts = [f"{{{', '.join(texts[row * n : row * n + n])}}}" for row in rows]
    return texts[0]


def _element_texts(values: NDArray[Any], dtype: DType) -> list[str]:
    if dtype is DType.PRED:
        return ["true" if x else "false" for x in values.tolist()]
    if dtype.is_integer:
        return list(map(str, values.tolist()))
    if dtype.is_complex:
        parts = _element_texts(values.view(dtype.real.numpy), dtype.real)
        return [f"({real}, {imag})" for real, imag in zip(parts[::2], parts[1::2], strict=True)]

    wide = _cast(values, DType.F64)
    numbers = wide.tolist()
    texts = [f"{x:.6g}" for x in numbers]
    read_back = _cast(np.fromiter(map(float, texts), np.float64, len(texts)), dtype)
    for i in np.flatnonzero(_bits(read_back) != _bits(values)).tolist():
        # Nine digits fix an f32, but round the largest up, and XLA may find that out of range.
        is_exact = dtype is DType.F64 or abs(numbers[i]) > 3.4e38
        texts[i] = repr(numbers[i]) if is_exact else f"{numbers[i]:.9g}"
    for i in np.flatnonzero((wide == 0) & np.signbit(wide)).tolist():
        texts[i] = "-0.0"  # XLA reads "-0" as the integer 0.
    if nans := np.flatnonzero(np.isnan(wide)).tolist():
        mask, bits, negative = _payload_mask(dtype), _bits(values), np.signbit(wide)
        for i in nans:
            payload = int(bits[i]) & mask
            is_usual = payload == (mask + 1) // 2
            texts[i] = ("-nan" if negative[i] else "nan") + ("" if is_usual else f"({payload:#x})")
    return texts
