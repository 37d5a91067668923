"""Check that a module obeys HLO's rules. Layouts must be well formed but need not agree."""

from __future__ import annotations

import functools

from hloom.errors import InvalidHloError, suggestion
from hloom.hlo.attribute_kinds import KINDS
from hloom.hlo.attributes import Verbatim
from hloom.hlo.graph import Computation, Instruction
from hloom.hlo.inference.checks import UNKNOWN, call_result, expect, require
from hloom.hlo.module import Module
from hloom.hlo.ops import OPS, REQUIRED, Op
from hloom.hlo.shapes import MAX_NESTING, MAX_RANK, Shape

MAX_CALL_DEPTH = 100
_MAX_ELEMENTS = 2**63 - 1


def verify(module: Module) -> None:
    """Raise `InvalidHloError`, naming the instruction at fault, unless the module is valid."""
    for computation in module.computations:
        verify_computation(computation)
    check_module(module)


def verify_computation(computation: Computation) -> None:
    """Like `verify`, for one computation without those that it calls."""
    for inst in computation.post_order():
        # By identity first, or each reader of a wide tuple would compare all of its elements.
        facts = inst.shape, [(id(x.shape), x.shape) for x in inst.operands], dict(inst.attrs)
        if facts == inst.verified_as:
            continue
        try:
            checked_shape(inst)
        except InvalidHloError as error:
            message = f"{inst.name} in {computation.name}: {error}\n  {inst}"
            raise InvalidHloError(message) from None
        # A callee may change behind its caller's back, and arrays do not compare as values.
        if "literal" not in facts[2] and not inst.called_computations:
            inst.verified_as = facts
    check_parameters(computation)


def checked_shape(inst: Instruction) -> Shape:
    """Check one instruction. Return its shape, which is inferred if it is still unknown."""
    shape, op = inst.shape, OPS.get(inst.opcode)
    _check_shape(shape)
    if op is None:
        if shape is UNKNOWN:
            hint = suggestion(inst.opcode, OPS)
            raise InvalidHloError(f"the op is unknown, so its shape must be given{hint}")
        return shape
    count = len(inst.operands)
    if count != op.arity and not (op.variadic and count > op.arity):
        amount = f"{'at least ' * op.variadic}{op.arity} operand{'s' * (op.arity != 1)}"
        raise InvalidHloError(f"{inst.opcode} takes {amount}, not {count}")
    if op.attributes:
        _check_attributes(inst, op)
    inferred = op.infer(inst)
    if shape is UNKNOWN:
        _check_shape(inferred)
        return inferred
    if not shape.is_compatible(inferred):
        require(False, "the shape is given as {}, but must be {}", shape, inferred)
    return shape


def check_parameters(computation: Computation) -> None:
    for expected, parameter in enumerate(computation.parameters):
        number = parameter.attr("number")
        message = "{} in {}: parameters are numbered from 0 on, so this must be {}, not {}"
        require(number == expected, message, parameter.name, computation.name, expected, number)


def check_module(module: Module) -> None:
    """The rules that span computations."""
    depths: dict[Computation, int] = {}
    for computation in module.computations:
        require(module.entry not in computation.callees, "{} calls the entry", computation.name)
        depth = depths[computation] = max((depths[c] + 1 for c in computation.callees), default=0)
        message = "{}: calls are nested more than {} deep"
        require(depth <= MAX_CALL_DEPTH, message, computation.name, MAX_CALL_DEPTH)
    if layout := module.entry_layout:
        for shape in *layout.parameters, layout.result:
            _check_shape(shape)
        entry, what = module.entry.signature, "entry_computation_layout"
        expect(f"the result of {what}", call_result(what, layout, entry.parameters), entry.result)


def _check_attributes(inst: Instruction, op: Op) -> None:
    given = inst.attrs
    for name, default in op.attributes.items():
        if name not in given:
            if default is REQUIRED:
                raise InvalidHloError(f"{inst.opcode} needs the attribute {name}")
        elif isinstance(given[name], Verbatim):
            wanted = KINDS[name].description if name in KINDS else "an array"
            raise InvalidHloError(f"{name} must be {wanted}, not text")


@functools.lru_cache(maxsize=4096)
def _check_shape(shape: Shape, depth: int = 0) -> None:
    require(depth <= MAX_NESTING, "tuples are nested more than {} deep", MAX_NESTING)
    for element in shape.elements:
        _check_shape(element, depth + 1)
    require(shape.rank <= MAX_RANK, "an array has more than {} dimensions", MAX_RANK)
    require(shape.is_array or not shape.dims, "{} cannot have dimensions", shape.dtype)
    require(min(shape.dims, default=0) >= 0, "{} has a negative size", shape)
    require(shape.is_tuple or shape.size <= _MAX_ELEMENTS, "{} has too many elements", shape)
    is_permutation = sorted(shape.layout) == list(range(shape.rank))
    require(is_permutation, "layout {} must list each dimension of {} once", shape.layout, shape)
