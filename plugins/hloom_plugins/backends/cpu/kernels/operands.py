"""Finding a product's operands in memory, behind the views that were fused with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.elements import condition
from hloom.codegen.index import ZERO, Index, Var
from hloom.codegen.indexing import Bound, Read
from hloom.codegen.kernel import Code
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.site import Frame


class Location(NamedTuple):
    source: hlo.Instruction
    offset: Index
    bounds: tuple[Bound, ...]


def locate(read: Read) -> Location:
    source, position, bounds = read
    while source.opcode in indexing.VIEWS:
        source, position, _ = indexing.reads(source, position)[0]
    return Location(source, indexing.memory_offset(source.shape, position), bounds)


def source_of(view: hlo.Instruction) -> hlo.Instruction:
    return locate(Read(view, (ZERO,) * view.shape.rank)).source


def is_strided(view: hlo.Instruction) -> bool:
    """Whether each of a view's dimensions steps forwards through memory at an even stride."""
    offset = locate(Read(view, tuple(unknown(size)[1] for size in view.shape.dims))).offset
    return offset.is_affine and all(stride > 0 for _, stride in offset.terms)


def step_of(read: Callable[[Index], Read]) -> int:
    """How far apart the first two elements along some axis lie."""
    return (locate(read(Index(1))).offset - locate(read(ZERO)).offset).constant


def unknown(extent: int) -> tuple[Var, Index]:
    """A variable, for asking how an index depends on something."""
    var = Var(0, extent - 1)
    return var, Index.of(var)


def addresses(frame: Frame, read: Read, extent: int) -> Value:
    """Where `read` points, or else to `extent` zeros if it falls in the padding."""
    k, (source, offset, bounds) = frame.k, locate(read)
    inside, address = condition(k, bounds), frame.inputs[source].address(offset)
    if inside is None:
        return address
    zeros = k.code.shared(Code.data, 1 << (extent * source.dtype.itemsize).bit_length())
    return k.select(inside, address, k.address_of(zeros))
