"""The op table: each op's operand count, attributes, traits and shape rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final

import attrs

from hloom.errors import InvalidHloError, suggestion
from hloom.hlo.attribute_kinds import KINDS
from hloom.hlo.attributes import Verbatim
from hloom.hlo.dtypes import DType
from hloom.hlo.inference import arithmetic, elementwise, movement, structure
from hloom.hlo.inference.checks import declared
from hloom.hlo.inference.elementwise import ANY, FLOATS, INEXACT, INTEGERS, NUMBERS, PREDS, on
from hloom.hlo.literals import ELIDED, frozen
from hloom.hlo.shapes import Shape

if TYPE_CHECKING:
    from hloom.hlo.graph import Instruction

REQUIRED: Final = object()
"""In place of a default: the attribute must be given."""


@attrs.frozen
class Op:
    arity: int
    """The number of operands; the least number if `variadic`."""
    infer: Callable[[Instruction], Shape]
    attributes: Mapping[str, Any] = attrs.field(factory=dict)
    """The attributes that hloom interprets, each with its default or `REQUIRED`."""
    variadic: bool = False
    elementwise: bool = False
    commutative: bool = False
    side_effects: bool = False


def _each(names: str, op: Op) -> dict[str, Op]:
    return dict.fromkeys(names.split(), op)


def _required(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), REQUIRED)


def _empty(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), ())


def _pointwise(arity: int, infer: Callable[[Instruction], Shape], **attributes: Any) -> Op:
    return Op(arity, infer, attributes, elementwise=True)


def _symmetric(accepted: frozenset[DType]) -> Op:
    return Op(2, on(accepted), elementwise=True, commutative=True)


def _collective(infer: Callable[[Instruction], Shape], **attributes: Any) -> Op:
    channel = {"channel_id": None, "use_global_device_ids": False, "replica_groups": ()}
    return Op(1, infer, channel | attributes, variadic=True, side_effects=True)


_DIMENSIONS = _required("dimensions")
_CONVOLUTION = _empty("window operand_precision") | {
    "dim_labels": None,
    "feature_group_count": 1,
    "batch_group_count": 1,
}
_BATCH_NORM = _required("epsilon feature_index")

OPS: Final[Mapping[str, Op]] = {
    # Sources
    "parameter": Op(0, declared, _required("number")),
    "constant": Op(0, structure.constant, _required("literal")),
    "iota": Op(0, movement.iota, _required("iota_dimension")),
    # Elementwise
    **_each(
        """acos acosh asin asinh atanh cbrt cosh cosine exp2 exponential exponential-minus-one log
        log-plus-one log2 logistic rsqrt sine sinh sqrt tan tanh""",
        _pointwise(1, on(INEXACT)),
    ),
    **_each("ceil erf floor round-nearest-afz round-nearest-even", _pointwise(1, on(FLOATS))),
    **_each("count-leading-zeros popcnt", _pointwise(1, on(INTEGERS))),
    **_each("negate sign", _pointwise(1, on(NUMBERS))),
    "not": _pointwise(1, on(INTEGERS | PREDS)),
    "abs": _pointwise(1, on(NUMBERS, lambda dtype: dtype.real)),
    **_each("real imag", _pointwise(1, on(INEXACT, lambda dtype: dtype.real))),
    "is-finite": _pointwise(1, on(FLOATS, lambda _: DType.PRED)),
    "copy": _pointwise(1, structure.first_operand),
    "convert": _pointwise(1, elementwise.convert),
    "bitcast-convert": _pointwise(1, elementwise.bitcast_convert),
    "reduce-precision": _pointwise(
        1, elementwise.reduce_precision, exponent_bits=REQUIRED, mantissa_bits=REQUIRED
    ),
    **_each("add multiply maximum minimum", _symmetric(ANY)),
    **_each("and or xor", _symmetric(INTEGERS | PREDS)),
    "mulhi": _symmetric(INTEGERS),
    **_each("subtract divide power", _pointwise(2, on(NUMBERS))),
    "remainder": _pointwise(2, on(INTEGERS | FLOATS)),
    "atan2": _pointwise(2, on(INEXACT)),
    **_each("shift-left shift-right-arithmetic shift-right-logical", _pointwise(2, on(INTEGERS))),
    "compare": _pointwise(2, elementwise.compare, direction=REQUIRED, type=None, order=None),
    "complex": _pointwise(2, elementwise.complex_),
    "stochastic-convert": _pointwise(2, elementwise.stochastic_convert),
    "fma": _pointwise(3, on(NUMBERS)),
    "select": _pointwise(3, elementwise.select),
    "clamp": _pointwise(3, elementwise.clamp),
    # Moving elements
    "broadcast": Op(1, movement.broadcast, _empty("dimensions")),
    "reshape": Op(1, movement.reshape),
    "bitcast": Op(1, movement.bitcast),
    "transpose": Op(1, movement.transpose, _DIMENSIONS),
    "reverse": Op(1, movement.reverse, _DIMENSIONS),
    "concatenate": Op(1, movement.concatenate, _DIMENSIONS, variadic=True),
    "slice": Op(1, movement.slice_, _required("slice")),
    "pad": Op(2, movement.pad, _empty("padding")),
    "dynamic-slice": Op(1, movement.dynamic_slice, _required("dynamic_slice_sizes"), variadic=True),
    "dynamic-update-slice": Op(2, movement.dynamic_update_slice, variadic=True),
    "gather": Op(
        2,
        movement.gather,
        _required("offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes")
        | _empty("operand_batching_dims start_indices_batching_dims")
        | {"indices_are_sorted": False},
    ),
    "scatter": Op(
        3,
        movement.scatter,
        _required("update_window_dims inserted_window_dims scatter_dims_to_operand_dims")
        | _required("index_vector_dim to_apply")
        | _empty("input_batching_dims scatter_indices_batching_dims")
        | {"indices_are_sorted": False, "unique_indices": False},
        variadic=True,
    ),
    "dynamic-reshape": Op(1, movement.reshape, variadic=True),
    "get-dimension-size": Op(1, movement.get_dimension_size, _DIMENSIONS),
    "set-dimension-size": Op(2, movement.set_dimension_size, _DIMENSIONS),
    # Combining elements
    "dot": Op(
        2,
        arithmetic.dot,
        _empty("lhs_batch_dims lhs_contracting_dims rhs_batch_dims rhs_contracting_dims")
        | {"operand_precision": (), "algorithm": None},
    ),
    "convolution": Op(2, arithmetic.convolution, _CONVOLUTION | _required("dim_labels")),
    "reduce": Op(2, arithmetic.reduce, _required("dimensions to_apply"), variadic=True),
    "reduce-window": Op(
        2, arithmetic.reduce_window, _empty("window") | _required("to_apply"), variadic=True
    ),
    "select-and-scatter": Op(
        3, arithmetic.select_and_scatter, _empty("window") | _required("select scatter")
    ),
    "map": Op(1, elementwise.map_, _empty("dimensions") | _required("to_apply"), variadic=True),
    "sort": Op(
        1, arithmetic.sort, _required("dimensions to_apply") | {"is_stable": False}, variadic=True
    ),
    "topk": Op(1, arithmetic.topk, {"k": REQUIRED, "largest": True, "is_stable": True}),
    "fft": Op(1, arithmetic.fft, _required("fft_type fft_length")),
    "cholesky": Op(1, arithmetic.cholesky, {"lower": False}),
    "triangular-solve": Op(
        2,
        arithmetic.triangular_solve,
        {"left_side": False, "lower": False, "unit_diagonal": False, "transpose_a": "NO_TRANSPOSE"},
    ),
    "batch-norm-training": Op(3, arithmetic.batch_norm, _BATCH_NORM),
    **_each("batch-norm-inference batch-norm-grad", Op(5, arithmetic.batch_norm, _BATCH_NORM)),
    # Random numbers
    "rng": Op(2, arithmetic.rng, _required("distribution"), side_effects=True),
    "rng-bit-generator": Op(1, arithmetic.rng_bit_generator, _required("algorithm")),
    "rng-get-and-update-state": Op(0, declared, _required("delta"), side_effects=True),
    # Tuples, tokens and control flow
    "tuple": Op(0, structure.tuple_, variadic=True),
    "get-tuple-element": Op(1, structure.get_tuple_element, _required("index")),
    "after-all": Op(0, structure.after_all, variadic=True),
    "add-dependency": Op(2, structure.add_dependency),
    **_each("opt-barrier domain", Op(1, structure.first_operand)),
    "copy-start": Op(1, structure.copy_start),
    "copy-done": Op(1, structure.copy_done),
    "call": Op(0, structure.call, _required("to_apply"), variadic=True),
    "fusion": Op(0, structure.fusion, _required("kind calls"), variadic=True),
    "while": Op(1, structure.while_, _required("condition body")),
    "conditional": Op(2, structure.conditional, _required("branch_computations"), variadic=True),
    "custom-call": Op(
        0,
        declared,
        _CONVOLUTION
        | {"custom_call_target": REQUIRED, "custom_call_has_side_effect": False}
        | {"api_version": None, "called_computations": (), "to_apply": None},
        variadic=True,
    ),
    # Other devices and the host
    **_each("replica-id partition-id", Op(0, structure.device_id)),
    "all-reduce": _collective(structure.all_reduce, to_apply=REQUIRED),
    "all-gather": _collective(structure.all_gather, dimensions=REQUIRED),
    "reduce-scatter": _collective(structure.reduce_scatter, dimensions=REQUIRED, to_apply=REQUIRED),
    "all-to-all": _collective(structure.all_to_all, dimensions=()),
    "collective-permute": _collective(structure.collective_permute, source_target_pairs=()),
    "collective-broadcast": _collective(structure.all_operands),
    **_each(
        "infeed outfeed send send-done recv recv-done",
        Op(1, declared, {"channel_id": None}, variadic=True, side_effects=True),
    ),
}


def default(opcode: str, name: str) -> Any:
    """The value of an attribute that is not set: None unless the table gives another."""
    value = OPS[opcode].attributes.get(name) if opcode in OPS else None
    if value is REQUIRED:
        raise InvalidHloError(f"{opcode} needs the attribute {name}")
    return value


def normalized(name: str, value: Any) -> Any:
    """Put an attribute's value in its one immutable form, so that equal values compare equal."""
    if isinstance(value, Verbatim) or value is ELIDED:
        return value
    if name == "literal":
        return frozen(value)
    if name not in KINDS:
        if not isinstance(value, str):
            hint = suggestion(name, KINDS)
            raise InvalidHloError(f"{name} is an unknown attribute, so it can only hold text{hint}")
        return Verbatim(value)
    try:
        return KINDS[name].coerce(value)
    except (TypeError, ValueError):
        raise InvalidHloError(f"{name} must be {KINDS[name].description}, not {value!r}") from None


def is_elementwise(inst: Instruction) -> bool:
    op = OPS.get(inst.opcode)
    if op is None or not op.elementwise or not inst.shape.is_array:
        return False
    # A select or clamp may have scalar operands, and a bitcast-convert may change the rank.
    return all(x.shape.dims == inst.shape.dims for x in inst.operands)


def comparison_order(compare: Instruction) -> str:
    """PARTIAL as in IEEE 754; TOTAL, by sign and bits; or WEAK, with zeros alike and NaNs last."""
    by_type = {"TOTALORDER": "TOTAL", "WEAKORDER": "WEAK"}.get(compare.attr("type"), "PARTIAL")
    return str(compare.attr("order") or by_type)


def has_own_side_effects(inst: Instruction) -> bool:
    """Whether the op itself, leaving aside what it calls, must be neither dropped nor merged."""
    if inst.opcode == "custom-call":
        return bool(inst.attr("custom_call_has_side_effect"))
    op = OPS.get(inst.opcode)
    return op is None or op.side_effects
