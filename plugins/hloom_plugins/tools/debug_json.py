"""A compiled program's graph, schedule and buffer assignment, under HloProto's field names."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import hloom
from hloom import hlo
from hloom.runtime import Buffer

Json = dict[str, Any]

_LARGEST_LITERAL = 256
_LITERAL_FIELDS = {"pred", "s32", "s64", "u32", "u64", "f32", "f64"}
"""The element types for which LiteralProto has a list of plain numbers."""


def debug_json(executable: hloom.Executable, module_id: int) -> str:
    return json.dumps(_Writer(executable).hlo_proto(module_id), indent=2, allow_nan=False)


class _Writer:
    def __init__(self, executable: hloom.Executable) -> None:
        self._executable = executable
        module = executable.module
        everything = (*module.computations, *module.post_order())
        self._ids = {node: number for number, node in enumerate(everything, start=1)}
        fusions = (inst for inst in module.post_order() if inst.opcode == "fusion")
        self._fused = {inst.attr("calls") for inst in fusions}

    def hlo_proto(self, module_id: int) -> Json:
        module, plan = self._executable.module, self._executable.plan
        proto = {
            "name": module.name,
            "id": module_id,
            "entry_computation_name": module.entry.name,
            "entry_computation_id": self._ids[module.entry],
            "host_program_shape": _program_shape(module.entry, self._executable.signature),
            "computations": [self._computation(c) for c in module.computations],
        }
        if plan is None:
            return {"hlo_module": proto}
        sequences = {
            self._ids[computation]: {"instruction_ids": [self._ids[inst] for inst in order]}
            for computation, order in plan.schedule.items()
        }
        return {
            "hlo_module": proto | {"schedule": {"sequences": sequences}},
            "buffer_assignment": self._buffer_assignment(plan.buffers, plan.arena_size),
        }

    def _computation(self, computation: hlo.Computation) -> Json:
        return {
            "name": computation.name,
            "id": self._ids[computation],
            "root_id": self._ids[computation.root],
            "is_fusion_computation": computation in self._fused,
            "program_shape": _program_shape(computation, computation.signature),
            "instructions": [self._instruction(inst) for inst in computation.post_order()],
        }

    def _instruction(self, inst: hlo.Instruction) -> Json:
        called = inst.called_computations
        if inst.opcode == "while":
            called = [inst.attr("body"), inst.attr("condition")]
        elif inst.opcode == "select-and-scatter":
            called = [inst.attr("select"), inst.attr("scatter")]
        return {
            "name": inst.name,
            "id": self._ids[inst],
            "opcode": inst.opcode,
            "shape": _shape(inst.shape),
            "operand_ids": [self._ids[x] for x in inst.operands],
            "control_predecessor_ids": [self._ids[x] for x in inst.control_predecessors],
            "called_computation_ids": [self._ids[c] for c in called],
            "metadata": _metadata(inst.metadata) if inst.metadata else {},
            "backend_config": inst.attrs.get("backend_config", ""),
            **_attributes(inst),
        }

    def _buffer_assignment(self, buffers: list[Buffer], arena_size: int) -> Json:
        """Each buffer is a logical one. Temporaries share one allocation, the arena, at the end."""
        parameters = self._executable.signature.parameters
        parameter_leaves = [
            {"parameter_number": number, "parameter_shape_index": index}
            for number, shape in enumerate(parameters)
            for index, leaf in shape.leaves()
            if leaf.is_array
        ]
        logical: list[Json] = []
        aliases: list[Json] = []
        allocations: list[Json] = []
        in_arena: list[Json] = []
        for number, buffer in enumerate(buffers):
            places = [
                {"instruction_id": self._ids[inst], "shape_index": index}
                for inst, index in buffer.values
                if inst in self._ids
            ]
            logical.append({"id": number, "size": buffer.size})
            if places:  # A kernel's scratch holds no instruction's value.
                logical[-1]["defined_at"] = places[0]
            aliases += [{"source_buffer_id": number, "location": place} for place in places[1:]]
            assigned = {"logical_buffer_id": number, "offset": 0, "size": buffer.size}
            if buffer.kind == "temporary":
                in_arena.append(assigned | {"offset": buffer.offset})
            else:
                allocation = _allocation(len(allocations), buffer.size, buffer.kind, [assigned])
                if buffer.kind == "parameter":
                    allocation |= parameter_leaves[buffer.number]
                allocations.append(allocation)
        if in_arena:
            allocations.append(_allocation(len(allocations), arena_size, "temporary", in_arena))
        return {
            "logical_buffers": logical,
            "buffer_aliases": aliases,
            "buffer_allocations": allocations,
        }


def _allocation(index: int, size: int, kind: str, assigned: list[Json]) -> Json:
    return {
        "index": index,
        "size": size,
        "is_entry_computation_parameter": kind == "parameter",
        "is_constant": kind == "constant",
        "maybe_live_out": kind == "result",
        "assigned": assigned,
    }


def _shape(shape: hlo.Shape) -> Json:
    element_type = "OPAQUE_TYPE" if shape.dtype is hlo.DType.OPAQUE else shape.dtype.name
    if shape.is_tuple:
        return {"element_type": element_type, "tuple_shapes": [*map(_shape, shape.elements)]}
    return {
        "element_type": element_type,
        "dimensions": shape.dims,
        "layout": {"minor_to_major": shape.layout},
    }


def _program_shape(computation: hlo.Computation, signature: hlo.Signature) -> Json:
    return {
        "parameters": [_shape(shape) for shape in signature.parameters],
        "result": _shape(signature.result),
        "parameter_names": [parameter.name for parameter in computation.parameters],
    }


def _metadata(metadata: hlo.Metadata) -> Json:
    fields = {
        "op_type": metadata.fields.get("op_type"),
        "op_name": metadata.op_name,
        "source_file": metadata.source_file,
        "source_line": metadata.source_line,
    }
    return {name: value for name, value in fields.items() if value}


def _attributes(inst: hlo.Instruction) -> Json:
    fields: Json = {}
    for name, value in inst.attrs.items():
        path = _FIELDS.get(f"{inst.opcode} {name}") or _FIELDS.get(name)
        if path and not isinstance(value, hlo.Verbatim):
            message, _, field = path.rpartition(".")
            holder = fields.setdefault(message, {}) if message else fields
            holder[field] = _CONVERTERS[name](value) if name in _CONVERTERS else value
    if inst.opcode == "constant":
        fields["literal"] = _literal(inst)
    return fields


def _literal(inst: hlo.Instruction) -> Json:
    literal, shape = inst.attr("literal"), inst.shape
    fields = {"shape": _shape(shape)}
    if str(shape.dtype) not in _LITERAL_FIELDS or shape.size > _LARGEST_LITERAL:
        return fields
    numbers = literal.transpose(shape.layout[::-1]).ravel().tolist()
    # Protobuf's JSON spells NaN and the infinities as Python's does, but in quotes.
    return fields | {f"{shape.dtype}s": [x if math.isfinite(x) else json.dumps(x) for x in numbers]}


def _records(*names: str) -> Callable[[Any], list[Json]]:
    return lambda records: [dict(zip(names, record, strict=True)) for record in records]


def _conv_dimensions(dims: hlo.ConvDims) -> Json:
    return {
        "input_batch_dimension": dims.input_batch,
        "input_feature_dimension": dims.input_feature,
        "input_spatial_dimensions": dims.input_spatial,
        "kernel_input_feature_dimension": dims.kernel_input,
        "kernel_output_feature_dimension": dims.kernel_output,
        "kernel_spatial_dimensions": dims.kernel_spatial,
        "output_batch_dimension": dims.output_batch,
        "output_feature_dimension": dims.output_feature,
        "output_spatial_dimensions": dims.output_spatial,
    }


def _same_names(prefix: str, names: str) -> dict[str, str]:
    return {name: prefix + name for name in names.split()}


_FIELDS = {
    **_same_names("", "dimensions feature_group_count batch_group_count dynamic_slice_sizes"),
    **_same_names("", "is_stable custom_call_target epsilon feature_index indices_are_sorted"),
    **_same_names("", "unique_indices k largest exponent_bits mantissa_bits"),
    **_same_names("gather_dimension_numbers.", "offset_dims collapsed_slice_dims start_index_map"),
    **_same_names("gather_dimension_numbers.", "operand_batching_dims start_indices_batching_dims"),
    **_same_names("scatter_dimension_numbers.", "update_window_dims inserted_window_dims"),
    **_same_names("scatter_dimension_numbers.", "scatter_dims_to_operand_dims input_batching_dims"),
    **_same_names("scatter_dimension_numbers.", "scatter_indices_batching_dims"),
    "gather index_vector_dim": "gather_dimension_numbers.index_vector_dim",
    "scatter index_vector_dim": "scatter_dimension_numbers.index_vector_dim",
    "lhs_batch_dims": "dot_dimension_numbers.lhs_batch_dimensions",
    "rhs_batch_dims": "dot_dimension_numbers.rhs_batch_dimensions",
    "lhs_contracting_dims": "dot_dimension_numbers.lhs_contracting_dimensions",
    "rhs_contracting_dims": "dot_dimension_numbers.rhs_contracting_dimensions",
    "dim_labels": "convolution_dimension_numbers",
    "direction": "comparison_direction",
    "compare type": "comparison_type",
    "fusion kind": "fusion_kind",
    "get-tuple-element index": "tuple_index",
    "iota_dimension": "dimensions",
    "number": "parameter_number",
    "operand_precision": "precision_config.operand_precision",
    "padding": "padding_config.dimensions",
    "slice": "slice_dimensions",
    "slice_sizes": "gather_slice_sizes",
    "window": "window.dimensions",
}
"""Where HloInstructionProto keeps each attribute, by its name in text, or by opcode and name."""

_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "dim_labels": _conv_dimensions,
    "iota_dimension": lambda dimension: [dimension],
    "operand_precision": lambda precisions: [precision.upper() for precision in precisions],
    "padding": _records("edge_padding_low", "edge_padding_high", "interior_padding"),
    "slice": _records("start", "limit", "stride"),
    "window": _records(
        "size", "stride", "padding_low", "padding_high",
        "base_dilation", "window_dilation", "window_reversal",
    ),
}  # fmt: skip
