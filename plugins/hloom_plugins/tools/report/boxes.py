"""What a drawing shows of each instruction."""

from __future__ import annotations

import collections
import contextlib
from typing import NamedTuple

import hloom
from hloom import hlo
from hloom_plugins.convolution import Activation, ConvCall
from hloom_plugins.tools.diagnosis.cases import is_fixed

_WIDEST = 60  # Characters.
_MOST_OPERANDS = 4
_KINDS = {
    "parameter": "parameter constant iota",
    "product": "dot convolution custom-call",
    "reduction": "reduce reduce-window select-and-scatter sort topk",
    "control": "while conditional call",
    "view": "tuple get-tuple-element bitcast",
    "copy": "copy transpose",
    "fusion": "fusion",
}
_KIND_OF = {opcode: kind for kind, opcodes in _KINDS.items() for opcode in opcodes.split()}


class Box(NamedTuple):
    kind: str
    """A family of ops, which decides the colour."""
    lines: list[str]
    """The name, what it does, its shape, then the operands that have no arrow."""


def is_drawn(inst: hlo.Instruction) -> bool:
    """Constants are only listed in their readers' boxes, or they would crowd out all else."""
    return inst.is_root or not inst.users or not is_fixed(inst)


def box(inst: hlo.Instruction, far: frozenset[hlo.Instruction] = frozenset()) -> Box:
    """`far` holds the operands that are drawn too far away for an arrow."""
    listed = [
        f"{position}: {f'↑ {x.name}' if x in far else _constant(x)}"
        for position, x in enumerate(inst.operands)
        if x in far or not is_drawn(x)
    ]
    if len(listed) > _MOST_OPERANDS + 1:
        listed[_MOST_OPERANDS:] = [f"and {len(listed) - _MOST_OPERANDS} more"]
    lines = [inst.name, _operation(inst), str(inst.shape), *listed]
    return Box(_kind(inst), [_shortened(line) for line in lines])


def _kind(inst: hlo.Instruction) -> str:
    inside = inst.attr("calls").instructions if inst.opcode == "fusion" else ()
    if any(_KIND_OF.get(x.opcode) == "product" for x in inside):
        return "product"
    return _KIND_OF.get(inst.opcode, "elementwise" if inst.is_elementwise else "movement")


def _operation(inst: hlo.Instruction) -> str:
    if inst.opcode == "fusion":
        body = (x for x in inst.attr("calls").post_order() if is_drawn(x) and x.operands)
        counts = collections.Counter(
            _operation(x) if x.opcode == "custom-call" else x.opcode
            for x in body
            if _KIND_OF.get(x.opcode) != "view"
        )
        return "fusion: " + ", ".join(f"{n} {op}" if n > 1 else op for op, n in counts.items())
    if inst.opcode == "custom-call":
        with contextlib.suppress(hloom.InvalidHloError):  # A faulty call is worth drawing too.
            if call := ConvCall.of(inst):
                return _convolution(call)
        return str(inst.attr("custom_call_target"))
    details = (inst.attrs.get(name) for name in ("number", "index", "direction"))
    return " ".join([inst.opcode, *(str(x) for x in details if x is not None)])


def _convolution(call: ConvCall) -> str:
    name = "conv" if call.kind.is_forward else call.kind.value
    window = "x".join(str(dim.size) for dim in call.window)
    config = call.config
    extras = [*config.addends, *["relu"] * (config.activation_mode is Activation.RELU)]
    return " + ".join([f"{name} {window} {config.algorithm or ''}".rstrip(), *extras])


def _constant(inst: hlo.Instruction) -> str:
    source = inst
    while source.operands:
        source = source.operands[0]
    literal = source.attrs.get("literal", hlo.ELIDED)
    if source.shape.is_array and source.shape.size == 1 and literal is not hlo.ELIDED:
        return f"{literal.flat[0]!s}"
    return f"{source.opcode} {source.shape}"


def _shortened(line: str) -> str:
    line = line if len(line) <= _WIDEST else f"{line[: _WIDEST - 1]}…"
    return "".join(letter if letter.isprintable() else "?" for letter in line)
