"""Read HLO protos, and StableHLO text and bytecode. jaxlib turns each into a checked proto."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hloom
from hloom import hlo
from hloom_plugins.frontends.sniffing import head_of, hlo_module_proto

_BYTECODE = b"ML\xefR"
_FUNCTION = re.compile(rb'(^|\{)\s*(func\.func |"func\.func"\()', re.MULTILINE)


@hloom.hookimpl
def hloom_add_frontends(frontends: hloom.Frontends) -> None:
    frontends.add(
        "hlo-proto", read_proto, accepts=lambda path: bool(hlo_module_proto(head_of(path)))
    )
    frontends.add("stablehlo", read_stablehlo, accepts=_is_stablehlo)


def read_proto(path: Path) -> hlo.Module:
    data = bytes(hlo_module_proto(path.read_bytes()) or b"")
    return _converted(
        path, "an HLO proto", lambda xla: xla.hlo.HloModule.from_serialized_hlo_module_proto(data)
    )


def read_stablehlo(path: Path) -> hlo.Module:
    code = path.read_bytes() if head_of(path).startswith(_BYTECODE) else hloom.read_text(path)

    def convert(xla: Any) -> Any:
        to_computation = xla._xla.mlir.mlir_module_to_xla_computation
        return to_computation(code, use_tuple_args=False, return_tuple=False).get_hlo_module()

    return _converted(path, "StableHLO", convert)


def _converted(path: Path, what: str, convert: Callable[[Any], Any]) -> hlo.Module:
    if not importlib.util.find_spec("jaxlib"):
        raise hloom.HloomError(f"{path}: reading {what} needs hloom's `jax` extra")
    from hloom_plugins.frontends import xla_protos  # Imports jaxlib.

    try:
        theirs = convert(importlib.import_module("jaxlib.xla_client"))
        return xla_protos.read(theirs.as_serialized_hlo_module_proto())
    except RuntimeError as error:
        reason = re.sub(r"^[A-Z_]+: (-:)?", "", str(error)).partition("\n")[0]
        raise hloom.HloomError(f"{path}: jaxlib cannot read this as {what}: {reason}") from None
    except hlo.ParseError as error:
        raise hloom.HloomError(f"{path}: {error}") from None


def _is_stablehlo(path: Path) -> bool:
    head = head_of(path)
    return path.suffix == ".mlir" or head.startswith(_BYTECODE) or bool(_FUNCTION.search(head))
