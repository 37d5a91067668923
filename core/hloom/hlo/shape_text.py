"""Read shapes and signatures."""

from __future__ import annotations

import functools
import re

from hloom.errors import suggestion
from hloom.hlo.dtypes import DType
from hloom.hlo.scanner import GAP, NAME, Scanner, token
from hloom.hlo.shapes import MAX_NESTING, MAX_RANK, Shape, Signature, row_major

# A brace after a shape may also open a computation, so a layout must look like one.
_LAYOUT = r"[ ]*+\{([0-9, ]*+)(?::((?:[^{}\n]++|\{[^{}]*+\})*+))?\}"
_ARRAY = token(rf"(\w++)\[([^\]\n]*+)\](?:{_LAYOUT})?")
_PARAMETER_NAME = token(rf"%?{NAME}{GAP}:")
_SIZE = re.compile(r" *(<=)?([0-9]{1,18}) *")
_DTYPES = {str(dtype): dtype for dtype in DType if dtype is not DType.TUPLE}


def read_shape(scanner: Scanner, depth: int = 0) -> Shape:
    if array := scanner.match(_ARRAY):
        try:
            return _array(*array.groups())
        except ValueError as error:
            scanner.fail(str(error), array.start(1))
    if not scanner.accept("("):
        scanner.expected("a shape such as f32[2,3]")
    if depth == MAX_NESTING:
        scanner.fail(f"tuples are nested more than {MAX_NESTING} deep")
    elements = []
    more = not scanner.accept(")")
    while more:
        elements.append(read_shape(scanner, depth + 1))
        more = scanner.continues(")")
    return Shape.tuple_of(elements)


def read_signature(scanner: Scanner) -> Signature:
    """Read `(f32[], x: f32[2]) -> f32[]`, where the names are optional."""
    scanner.expect("(")
    parameters = []
    more = not scanner.accept(")")
    while more:
        scanner.match(_PARAMETER_NAME)
        parameters.append(read_shape(scanner))
        more = scanner.continues(")")
    scanner.expect("->")
    return Signature(tuple(parameters), read_shape(scanner))


def parse_shape(text: str) -> Shape:
    """Read a shape such as `f32[2,3]{0,1}` or `(s32[], pred[4])`."""
    scanner = Scanner(text, "<shape>")
    shape = read_shape(scanner)
    if scanner.peek():
        scanner.expected("the end of the shape")
    return shape


@functools.lru_cache(maxsize=4096)
def _array(dtype: str, sizes: str, layout: str | None, details: str | None) -> Shape:
    if dtype not in _DTYPES:
        raise ValueError(f"unknown element type '{dtype[:40]}'{suggestion(dtype[:40], _DTYPES)}")
    dims, dynamic = [], []
    for d, text in enumerate(_split(sizes)):
        if d == MAX_RANK:
            raise ValueError(f"an array has more than {MAX_RANK} dimensions")
        if not (size := _SIZE.fullmatch(text)):
            raise ValueError(f"'{text[:40]}' is not a size such as 8, or a bound such as <=8")
        dims.append(int(size[2]))
        if size[1]:
            dynamic.append(d)
    order = row_major(len(dims))
    if layout is not None:
        if sorted(d.strip() for d in _split(layout)) != sorted(map(str, order)):
            raise ValueError(f"the layout must list each of the {len(dims)} dimensions once")
        order = tuple(map(int, _split(layout)))
    return Shape(_DTYPES[dtype], tuple(dims), order, (), details or "", tuple(dynamic))


def _split(text: str) -> list[str]:
    return text.split(",") if text.strip() else []
