"""Print HLO text that both hloom and XLA read back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hloom.hlo.attribute_kinds import CALLEE, CALLEES, KINDS, PADDING
from hloom.hlo.attributes import Verbatim
from hloom.hlo.dtypes import DType
from hloom.hlo.graph import Computation, Instruction
from hloom.hlo.literals import ELIDED, Elided, Literal
from hloom.hlo.module import Module
from hloom.hlo.names import Names

LARGE_CONSTANT = 16
"""Eliding leaves out the values of the constants that have more elements than this."""

_ILLEGAL = re.compile(r"^(?![A-Za-z_])|[^A-Za-z0-9_.\-]")
_KEYWORDS = """ENTRY ROOT HloModule FileNames FunctionNames FileLocations StackFrames true false inf
    nan maximal replicated manual unknown unreduced last_tile_dim_replicate shard_as shard_like
    s1 u1 f6e2m3fn f6e3m2fn buffer"""
_RESERVED = {*_KEYWORDS.split(), *(str(dtype) for dtype in DType if dtype is not DType.TUPLE)}

Labels = Mapping[Any, str]
"""The names to print for instructions or computations, where they are not their own."""


def module_text(module: Module, *, elide_constants: bool = False) -> str:
    header = dict(module.attrs)
    if layout := module.entry_layout:
        parameters = ", ".join(map(str, layout.parameters))
        header["entry_computation_layout"] = f"{{({parameters})->{layout.result}}}"
    computations = module.computations
    labels = _labels(reversed(computations))
    parts = [f"HloModule {_legal(module.name)}{_trailing(header)}", module.debug_tables]
    for computation in computations:
        prefix = "ENTRY " if computation is module.entry else ""
        parts.append(prefix + _computation_text(computation, labels, elide_constants))
    return "\n\n".join(filter(None, parts)) + "\n"


def computation_text(computation: Computation, *, elide_constants: bool = False) -> str:
    return _computation_text(computation, {}, elide_constants)


def instruction_text(inst: Instruction, *, elide_constants: bool = True) -> str:
    return _instruction_text(inst, {}, {}, elide_constants)


def _computation_text(computation: Computation, callees: Labels, elide: bool) -> str:
    labels = _labels(computation.instructions)
    lines = [f"{callees.get(computation, computation.name)} {{"]
    for inst in computation.post_order():
        prefix = "  ROOT " if inst is computation.root else "  "
        lines.append(prefix + _instruction_text(inst, labels, callees, elide))
    lines.append("}" + _trailing(computation.attrs))
    return "\n".join(lines)


def _instruction_text(inst: Instruction, labels: Labels, callees: Labels, elide: bool) -> str:
    attrs = dict(inst.attrs)
    if inst.opcode == "parameter":
        inside = attrs.pop("number", "")
    elif inst.opcode == "constant":
        inside = _literal_text(attrs.pop("literal", ELIDED), elide)
    else:
        inside = ", ".join([labels.get(x, x.name) for x in inst.operands])
    if _has_two_way_choice(inst):
        attrs["true_computation"], attrs["false_computation"] = attrs.pop("branch_computations")
    texts = dict(_attribute_texts(attrs, callees))
    if inst.control_predecessors:
        names = [labels.get(x, x.name) for x in inst.control_predecessors]
        texts["control-predecessors"] = CALLEES.write(names)
    if inst.metadata:
        texts["metadata"] = f"{{{inst.metadata.text}}}"
    return f"{labels.get(inst, inst.name)} = {inst.shape} {inst.opcode}({inside}){_trailing(texts)}"


def _has_two_way_choice(inst: Instruction) -> bool:
    return (
        inst.opcode == "conditional"
        and len(inst.attrs.get("branch_computations", ())) == 2
        and any(x.dtype is DType.PRED for x in inst.operands[:1])
    )


def _literal_text(literal: Literal | Elided, elide: bool) -> str:
    if literal is ELIDED:
        return ELIDED.value
    from hloom.hlo.literal_text import literal_text

    return literal_text(literal, LARGE_CONSTANT if elide else None)


def _attribute_texts(attrs: Mapping[str, Any], callees: Labels) -> Iterator[tuple[str, str]]:
    for name, value in attrs.items():
        kind = KINDS.get(name)
        if kind is None or isinstance(value, Verbatim):
            yield name, str(value)
        elif kind is CALLEE:
            yield name, callees.get(value, value.name)
        elif kind is CALLEES:
            yield name, kind.write([callees.get(c, c.name) for c in value])
        elif value or kind is not PADDING:  # The padding of a scalar has no spelling.
            yield name, kind.write(value)


def _trailing(attrs: Mapping[str, str]) -> str:
    return "".join([f", {name}={text}" for name, text in attrs.items()])


def _legal(name: str) -> str:
    name = _ILLEGAL.sub("_", name)
    return f"{name}_" if name in _RESERVED else name


def _labels(named: Iterable[Instruction | Computation]) -> Labels:
    """Names that are legal and distinct. Those that already are stay as they are."""
    names: Names[Instruction | Computation] = Names()
    renamed = []
    for x in named:
        if x.name in names or _legal(x.name) != x.name:
            renamed.append(x)
        else:
            names[x.name] = x
    return {x: names.claim(_legal(x.name), x) for x in renamed}
