"""Refuse what the GPU back end cannot run, before any code is generated."""

from __future__ import annotations

import re

import hloom
from hloom import hlo
from hloom_plugins.convolution import ConvCall
from hloom_plugins.libraries import LIBRARY_OPS
from hloom_plugins.passes.remedies import remedy

_SPARSE = re.compile(r"\bD\([^)]*[CSH]")
_PLANNED = frozenset({
    "add-dependency", "after-all", "bitcast", "bitcast-convert", "call", "conditional", "constant",
    "copy", "fusion", "get-tuple-element", "opt-barrier", "parameter", "tuple", "while",
})  # fmt: skip
_OWN_KERNELS = frozenset({"reduce-window", "scatter", "select-and-scatter", "sort"})


def check_support(module: hlo.Module, *, shapes_only: bool = False) -> None:
    """Refuse sparse layouts, collectives, and ops that have no GPU kernel."""
    for inst in module.post_order():
        problem = _shape_problem(inst.shape) or _collective_problem(inst)
        if problem := problem or (None if shapes_only else _op_problem(inst)):
            raise hloom.UnsupportedError(
                f"the gpu back end cannot run {inst.name}, of shape {inst.shape}: {problem}"
            )


def _shape_problem(shape: hlo.Shape) -> str | None:
    is_sparse = any(_SPARSE.search(leaf.layout_details) for _, leaf in shape.leaves())
    return "sparse layouts are not supported" if is_sparse else None


def _collective_problem(inst: hlo.Instruction) -> str | None:
    if inst.opcode.removesuffix("-start") not in hlo.COLLECTIVES:
        return None
    return f"collectives such as {inst.opcode} do not run on the GPU yet; use the cpu back end"


def _op_problem(inst: hlo.Instruction) -> str | None:
    from hloom.codegen import indexing

    if not inst.shape.size and not inst.has_side_effects:
        return None
    if inst.opcode == "custom-call":
        target = inst.attr("custom_call_target")
        return None if ConvCall.of(inst) else f"there is no kernel for the custom call '{target}'"
    if inst.opcode in _PLANNED | _OWN_KERNELS or indexing.has_element_function(inst):
        return None
    is_linear_algebra = inst.opcode in LIBRARY_OPS
    hint = "; the cpu back end has one" if is_linear_algebra else remedy(inst)
    return f"there is no kernel for {inst.opcode}{hint}"
