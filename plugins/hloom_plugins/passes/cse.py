"""Common subexpression elimination."""

import functools
import hashlib
import weakref
from collections.abc import Callable, Container, Hashable

import hloom
from hloom import hlo
from hloom.hlo import Instruction, match
from hloom_plugins.passes.opcodes import check_opcodes

_SAMPLES = 64

_digests: dict[int, bytes] = {}
"""By the array's id, for as long as it lives: literals are read-only, and may be gigabytes."""


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "cse_skip_ops", default=(), check=check_opcodes, help="Opcodes that cse never merges."
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("cse", merge_duplicates)


def merge_duplicates(
    module: hlo.Module, flags: hloom.Flags, *, layout_sensitive: bool = False
) -> None:
    """Merge instructions that compute the same value."""
    skipped = frozenset(flags.cse_skip_ops)
    structure = functools.cache(hlo.structure_key)  # Callees come first, so they are final.
    for computation in module.computations:
        first: dict[Hashable, Instruction] = {}
        for inst in computation.post_order():
            if not _is_mergeable(inst, skipped):
                continue
            key = _outline(inst)
            twin = first.setdefault(key, inst)
            if twin is not inst and (content := _content(inst, structure)):
                first.setdefault((key, _content(twin, structure)), twin)
                key = key, content
                twin = first.setdefault(key, inst)
            if twin.shape != inst.shape and (layout_sensitive or _layout_matters(inst)):
                twin = first.setdefault((key, inst.shape), inst)
            if twin is not inst:
                inst.replace_with(twin)


def _is_mergeable(inst: Instruction, skipped: Container[str]) -> bool:
    if inst.opcode in skipped or inst.control_predecessors or inst.control_successors:
        return False
    if inst.opcode == "constant":
        return inst.shape.is_array and inst.attr("literal") is not hlo.ELIDED
    return (bool(inst.operands) or inst.opcode == "iota") and not inst.has_side_effects


def _layout_matters(inst: Instruction) -> bool:
    return inst.opcode == "bitcast" or match.is_read_as_bytes(inst)


def _outline(inst: Instruction) -> Hashable:
    """A cheap key that duplicates share. It leaves out an array's layout, and the `_content`."""
    shape, attrs = inst.shape, inst.attrs
    details: Hashable = None
    if inst.opcode == "constant":
        # Bytes, since `==` would merge 0 with -0 and keep NaN apart from itself.
        details = attrs["literal"].flat[:: shape.size // _SAMPLES + 1].tobytes()
    elif attrs:
        details = frozenset(item for item in attrs.items() if not _callees(item[1]))
    operands = frozenset(inst.operands) if inst.opcode in match.COMMUTATIVE else inst.operands
    kind = shape if shape.elements or shape.dynamic_dims else (shape.dtype, shape.dims)
    return inst.opcode, kind, operands, details


def _content(inst: Instruction, structure: Callable[[hlo.Computation], bytes]) -> Hashable:
    """What is only worth reading once outlines agree: a large constant, or called computations."""
    if inst.opcode == "constant":
        return _digest(inst) if inst.shape.size >= _SAMPLES else None
    return frozenset(
        (name, position, structure(callee))
        for name, value in inst.attrs.items()
        for position, callee in enumerate(_callees(value))
    )


def _callees(attribute: object) -> tuple[hlo.Computation, ...]:
    parts = attribute if isinstance(attribute, tuple) else (attribute,)
    return parts if parts and isinstance(parts[0], hlo.Computation) else ()


def _digest(constant: Instruction) -> bytes:
    array = constant.attr("literal")
    if id(array) not in _digests:
        _digests[id(array)] = hashlib.sha256(array.view("u1")).digest()
        weakref.finalize(array, _digests.pop, id(array), None)
    return _digests[id(array)]
