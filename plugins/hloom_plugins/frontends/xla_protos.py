"""Between XLA's serialized modules and hloom's, by way of jaxlib's printer and parser.

Large constants go round the text, as bytes. The field numbers are those of XLA's hlo.proto.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator

import jaxlib.version
import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.frontends import wire

_NOT_IN_TEXT = range(12, 17)
"""Fields of `HloModuleProto` that HLO text lacks, such as the shardings of a partitioned module."""
_COMPUTATIONS, _INSTRUCTIONS = 3, 2
_NAME, _OPCODE, _SHAPE, _LITERAL, _DIMENSIONS = 1, 2, 3, 8, 14
_LITERAL_SHAPE = 1
_RAW = {DType.U8: 3, DType.F32: 8, DType.F64: 9, DType.F16: 11, DType.BF16: 13, DType.S8: 15}
"""The fields of `LiteralProto` that hold an array just as it lies in memory."""
_LARGE_BYTES = 1024

_xla = importlib.import_module("jaxlib.xla_client").hlo
_libc = ctypes.CDLL(None)


def read(proto: bytes) -> hlo.Module:
    aside: dict[str, wire.Data] = {}

    def set_aside(instruction: wire.Data) -> wire.Data:
        parts = wire.contents(instruction)
        literal = wire.contents(parts.get(_LITERAL, b""))
        data = max((literal.get(number, b"") for number in _RAW.values()), key=len)
        if len(data) < _LARGE_BYTES or parts[_OPCODE] != b"constant":
            return instruction
        aside[str(parts[_NAME], "utf-8")] = data
        iota = wire.delimited(_OPCODE, b"iota") + wire.delimited(_DIMENSIONS, b"\0")
        return wire.without(instruction, _OPCODE, _LITERAL) + iota  # A stand-in.

    theirs = _xla.HloModule.from_serialized_hlo_module_proto(_edit_instructions(proto, set_aside))
    options = _xla.HloPrintOptions()
    options.print_large_constants = True
    module = hlo.parse(theirs.to_string(options), source=f"XLA's module {theirs.name}")
    for inst in module.post_order():
        if inst.name in aside:
            order = inst.shape.layout[::-1]
            memory = np.frombuffer(aside[inst.name], inst.dtype.numpy)
            array = memory.reshape([inst.shape.dims[d] for d in order])
            literal = array.transpose(np.argsort(order).tolist())
            inst.replace_with(
                hlo.make("constant", shape=inst.shape, literal=literal)
            ).name = inst.name
    return module


def write(module: hlo.Module, former: bytes) -> bytes:
    """Serialize a module, which is used up, to take the place of `former`."""
    aside: dict[str, tuple[int, bytes]] = {}
    for inst in module.post_order():
        is_large = inst.dtype in _RAW and inst.shape.byte_size >= _LARGE_BYTES
        if inst.opcode == "constant" and is_large:
            inst.name = f"large_constant_{len(aside)}"
            memory = hlo.literal_of(inst).transpose(inst.shape.layout[::-1])
            aside[inst.name] = _RAW[inst.dtype], memory.tobytes()
            inst.set_attrs(literal=hlo.ELIDED)

    def put_back(instruction: wire.Data) -> wire.Data:
        parts = wire.contents(instruction)
        if not (values := aside.pop(str(parts[_NAME], "utf-8"), None)):
            return instruction
        literal = wire.delimited(_LITERAL_SHAPE, parts[_SHAPE]) + wire.delimited(*values)
        return wire.without(instruction, _LITERAL) + wire.delimited(_LITERAL, literal)

    if jaxlib.version.__version_info__ < (0, 12):
        _spell_out_source_lines(module)
    proto = _xla.hlo_module_from_text(str(module)).as_serialized_hlo_module_proto()
    proto = _edit_instructions(proto, put_back)
    if aside:  # XLA's parser makes up the values of an elided constant.
        raise hloom.HloomError(f"XLA's parser renamed {', '.join(aside)}, whose values are lost")
    return b"".join([proto, *(x.encoded for x in wire.fields(former) if x.number in _NOT_IN_TEXT)])


def _edit_instructions(module: bytes, edit: Callable[[wire.Data], wire.Data]) -> bytes:
    return wire.edited(module, _COMPUTATIONS, lambda each: wire.edited(each, _INSTRUCTIONS, edit))


def _spell_out_source_lines(module: hlo.Module) -> None:
    """Older XLA renumbers a returned module's stack frames, yet keeps its former table of them."""
    for inst in module.post_order():
        if (old := inst.metadata) and "stack_frame_id" in old.fields:
            fields = {k: v for k, v in old.fields.items() if k in ("op_type", "op_name")}
            fields |= {"source_file": old.source_file, "source_line": old.source_line}
            inst.metadata = hlo.Metadata.of(**fields)


def _float_environment() -> ctypes.Array[ctypes.c_char]:
    environment = ctypes.create_string_buffer(256)  # More than any `fenv_t`.
    _libc.fegetenv(environment)
    return environment


_PYTHONS = _float_environment()


@contextlib.contextmanager
def denormals_kept() -> Iterator[None]:
    """XLA's own threads flush denormals, which would turn a constant's into zeros on the way."""
    theirs = _float_environment()
    _libc.fesetenv(_PYTHONS)
    try:
        yield
    finally:
        _libc.fesetenv(theirs)
