"""Where an instruction came from in the user's program."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from types import MappingProxyType

import attrs

from hloom.framework.logging import keep_out_of_caches
from hloom.hlo.scanner import STRING, quote, unquote

_FIELD = re.compile(rf"\b(\w++)\s*=\s*({STRING}|\{{[^{{}}]*+\}}|[\w.+-]+)")
_ROW = re.compile(rf"([A-Za-z]++)|\b(\d{{1,18}})\s*({STRING}|\{{[^{{}}]*+\}})")
_INTEGER = re.compile(r"-?[0-9]{1,19}")

Fields = Mapping[str, str | int]


@attrs.frozen
class Metadata:
    """The `metadata` of an instruction. Most is never looked at, so it is read on demand."""

    text: str
    """What stands between the braces."""
    debug_tables: str = attrs.field(default="", repr=False, eq=False)
    """The module's tables, in which `stack_frame_id` is looked up."""

    @staticmethod
    def of(**fields: str | int) -> Metadata:
        """Build metadata from XLA's fields, such as `op_name`, `source_file` and `source_line`."""
        texts = (f"{k}={quote(v) if isinstance(v, str) else v}" for k, v in fields.items())
        return Metadata(" ".join(texts))

    @property
    def fields(self) -> Fields:
        return _fields(self.text)

    @property
    def op_name(self) -> str:
        return str(self.fields.get("op_name", ""))

    @property
    def source_file(self) -> str:
        """The file of the innermost stack frame, or nothing where it is not known."""
        keep_out_of_caches()  # Their keys leave out where the source is.
        if "source_file" in self.fields:
            return str(self.fields["source_file"])
        return unquote(self._row("FileNames", self._location().get("file_name_id")))

    @property
    def source_line(self) -> int:
        """The line in `source_file`, or 0 where it is not known."""
        keep_out_of_caches()
        line = self.fields.get("source_line") or self._location().get("line")
        return line if isinstance(line, int) else 0

    def _location(self) -> Fields:
        frame = _fields(self._row("StackFrames", self.fields.get("stack_frame_id")))
        return _fields(self._row("FileLocations", frame.get("file_location_id")))

    def _row(self, table: str, number: object) -> str:
        return _rows(self.debug_tables).get((table, number), "")


@functools.lru_cache(maxsize=1024)
def _fields(text: str) -> Fields:
    def value(text: str) -> str | int:
        if text[0] == '"':
            return unquote(text)
        return int(text) if _INTEGER.fullmatch(text) else text

    return MappingProxyType({name: value(text) for name, text in _FIELD.findall(text)})


@functools.lru_cache(maxsize=4)
def _rows(tables: str) -> dict[tuple[str, object], str]:
    rows: dict[tuple[str, object], str] = {}
    table = ""
    for title, number, row in _ROW.findall(tables):
        if title:
            table = title
        else:
            rows[table, int(number)] = row
    return rows
