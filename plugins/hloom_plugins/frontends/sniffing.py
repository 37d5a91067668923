"""Tell formats apart by their first bytes, with no protobuf library."""

from pathlib import Path

_HEAD_BYTES = 1 << 16
_WRAPPERS = 2  # An HloSnapshot begins with an HloProto, and that with an HloModuleProto.


def head_of(path: Path) -> bytes:
    """The start of a file. Looking at a pipe would use it up, and its reader reports errors."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


def hlo_module_proto(data: bytes) -> memoryview | None:
    """Find a message that begins with two names and a computation, which begins with a name."""
    message = memoryview(data)
    for _ in range(_WRAPPERS + 1):
        first, rest = leading_field(message, 1)
        computation, _ = leading_field(leading_field(rest, 2)[1], 3)
        if leading_field(computation, 1)[0]:
            return message
        message = first
    return None


def leading_field(message: memoryview, number: int) -> tuple[memoryview, memoryview]:
    """Split off a leading string or message field. If it is another, both parts are empty."""
    length = 0
    for count, byte in enumerate(message[1:11] if message[:1] == bytes([number << 3 | 2]) else ()):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return message[count + 2 :][:length], message[count + 2 + length :]
    return message[:0], message[:0]
