"""Read HLO protos, and StableHLO text and bytecode. jaxlib turns each into HLO text."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hloom
from hloom import hlo

_HEAD_BYTES = 1 << 16
_BYTECODE = b"ML\xefR"
_FUNCTION = re.compile(rb'(^|\{)\s*(func\.func |"func\.func"\()', re.MULTILINE)
_WRAPPERS = 2  # An HloSnapshot begins with an HloProto, and that with an HloModuleProto.


@hloom.hookimpl
def hloom_add_frontends(frontends: hloom.Frontends) -> None:
    frontends.add("hlo-proto", read_proto, accepts=lambda path: bool(_module_proto(_head(path))))
    frontends.add("stablehlo", read_stablehlo, accepts=_is_stablehlo)


def read_proto(path: Path) -> hlo.Module:
    data = bytes(_module_proto(path.read_bytes()) or b"")
    return _converted(
        path, "an HLO proto", lambda xla: xla.hlo.HloModule.from_serialized_hlo_module_proto(data)
    )


def read_stablehlo(path: Path) -> hlo.Module:
    code = path.read_bytes() if _head(path).startswith(_BYTECODE) else hloom.read_text(path)

    def convert(xla: Any) -> Any:
        to_computation = xla._xla.mlir.mlir_module_to_xla_computation
        return to_computation(code, use_tuple_args=False, return_tuple=False).get_hlo_module()

    return _converted(path, "StableHLO", convert)


def _converted(path: Path, what: str, convert: Callable[[Any], Any]) -> hlo.Module:
    if not importlib.util.find_spec("jaxlib"):
        raise hloom.HloomError(f"{path}: reading {what} needs hloom's `jax` extra")
    xla = importlib.import_module("jaxlib.xla_client")
    options = xla.hlo.HloPrintOptions()
    options.print_large_constants = True
    try:
        text = convert(xla).to_string(options)
    except RuntimeError as error:
        reason = re.sub(r"^[A-Z_]+: (-:)?", "", str(error)).partition("\n")[0]
        raise hloom.HloomError(f"{path}: jaxlib cannot read this as {what}: {reason}") from None
    return hlo.parse(text, source=f"{path} (as HLO text)")


def _head(path: Path) -> bytes:
    """The start of a file. Looking at a pipe would use it up, and its reader reports errors."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def _is_stablehlo(path: Path) -> bool:
    head = _head(path)
    return path.suffix == ".mlir" or head.startswith(_BYTECODE) or bool(_FUNCTION.search(head))


def _module_proto(data: bytes) -> memoryview | None:
    """Find a message that begins with two names and a computation, which begins with a name."""
    message = memoryview(data)
    for _ in range(_WRAPPERS + 1):
        first, rest = _field(message, 1)
        computation, _ = _field(_field(rest, 2)[1], 3)
        if _field(computation, 1)[0]:
            return message
        message = first
    return None


def _field(message: memoryview, number: int) -> tuple[memoryview, memoryview]:
    """Split off a leading string or message field. If it is another, both parts are empty."""
    length = 0
    for count, byte in enumerate(message[1:11] if message[:1] == bytes([number << 3 | 2]) else ()):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return message[count + 2 :][:length], message[count + 2 + length :]
    return message[:0], message[:0]
