"""Between XLA's serialized modules and hloom's, by way of jaxlib's printer and parser."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from collections.abc import Iterator

import jaxlib.version

from hloom import hlo

_NOT_IN_TEXT = range(12, 17)
"""Fields of `HloModuleProto` that HLO text lacks, such as the shardings of a partitioned module."""
_LENGTH_DELIMITED = 2

_xla = importlib.import_module("jaxlib.xla_client").hlo
_libc = ctypes.CDLL(None)


def read(proto: bytes) -> hlo.Module:
    module = _xla.HloModule.from_serialized_hlo_module_proto(proto)
    options = _xla.HloPrintOptions()
    options.print_large_constants = True
    return hlo.parse(module.to_string(options), source=f"XLA's module {module.name}")


def write(module: hlo.Module, former: bytes) -> bytes:
    """Serialize a module that takes the place of `former`."""
    if jaxlib.version.__version_info__ < (0, 12):
        _spell_out_source_lines(module)
    proto: bytes = _xla.hlo_module_from_text(str(module)).as_serialized_hlo_module_proto()
    return b"".join([proto, *(data for number, data in _fields(former) if number in _NOT_IN_TEXT)])


def _spell_out_source_lines(module: hlo.Module) -> None:
    """Older XLA renumbers a returned module's stack frames, yet keeps its former table of them."""
    for inst in module.post_order():
        if (old := inst.metadata) and "stack_frame_id" in old.fields:
            fields = {k: v for k, v in old.fields.items() if k in ("op_type", "op_name")}
            fields |= {"source_file": old.source_file, "source_line": old.source_line}
            inst.metadata = hlo.Metadata.of(**fields)


def _fields(message: bytes) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes. This message has only varints and delimited fields."""
    position = 0

    def varint() -> int:
        nonlocal position
        start = position
        while message[position] & 0x80:
            position += 1
        position += 1
        return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(message[start:position]))

    while (start := position) < len(message):
        tag, value = varint(), varint()
        position += value if tag & 7 == _LENGTH_DELIMITED else 0
        yield tag >> 3, memoryview(message)[start:position]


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
