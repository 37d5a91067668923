"""Compute top-k by sorting."""

from __future__ import annotations

from hloom import hlo


def expand_top_k(module: hlo.Module) -> None:
    """Turn each top-k into a stable sort, and slices of its results."""
    for computation in module.executed_computations:
        for inst in [x for x in computation.post_order() if x.opcode == "topk"]:
            (x,), (_, indices) = inst.operands, inst.shape.elements
            axis = x.shape.rank - 1
            places = hlo.iota(x.shape.with_dtype(indices.dtype), axis)
            comparator = _comparator(x.dtype, indices.dtype, largest=inst.attr("largest"))
            both = hlo.make(
                "sort", x, places, dimensions=[axis], is_stable=True, to_apply=comparator
            )
            spans = [(0, size) for size in indices.dims]
            parts = (hlo.slice(hlo.get_tuple_element(both, i), spans) for i in range(2))
            inst.replace_with(hlo.tuple(*parts))


def _comparator(key: hlo.DType, index: hlo.DType, *, largest: bool) -> hlo.Computation:
    parameters = [hlo.parameter(i, hlo.Shape(t)) for i, t in enumerate([key, key, index, index])]
    root = hlo.make(
        "compare",
        *parameters[:2],
        direction="GT" if largest else "LT",
        type="TOTALORDER" if key.is_float else None,
    )
    return hlo.Computation("top_k_order", root, parameters)
