"""NumPy's conventions on top of HLO's builders, which have none of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction, Shape, Term

Ints = Sequence[int]


def require(condition: object, message: str) -> None:
    if not condition:
        raise hloom.HloomError(message)


def axis_of(axis: int, rank: int) -> int:
    """Count a negative axis from the end."""
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank} dimensions")
    return axis % rank


def reshaped(x: Instruction, dims: Iterable[int]) -> Instruction:
    dims = tuple(dims)
    return x if dims == x.shape.dims else hlo.reshape(x, dims)


def transposed(x: Instruction, order: Ints) -> Instruction:
    return x if list(order) == list(range(x.shape.rank)) else hlo.transpose(x, order)


def converted(x: Instruction, dtype: DType) -> Instruction:
    return Term(x).to(dtype).inst


def widened(x: Instruction) -> Instruction:
    """Formulas on narrow floats are worked in f32, as TensorFlow's kernels do."""
    return converted(x, DType.F32) if x.dtype.is_float and x.dtype.bits < 32 else x


def limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def expanded(x: Instruction, axis: int) -> Instruction:
    return hlo.reshape(x, (*x.shape.dims[:axis], 1, *x.shape.dims[axis:]))


def without(dims: Ints, axes: Iterable[int]) -> list[int]:
    dropped = set(axes)
    return [size for axis, size in enumerate(dims) if axis not in dropped]


def common_dims(*shapes: Ints) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        listed = " and ".join(str(list(dims)) for dims in shapes)
        raise hloom.HloomError(f"the shapes {listed} do not broadcast together") from None


def spread(x: Instruction, dims: Ints) -> Instruction:
    """Broadcast with the last dimensions aligned, and those of size 1 repeated."""
    if x.shape.dims == tuple(dims):
        return x
    require(common_dims(x.shape.dims, dims) == tuple(dims), f"{x.shape} does not fit {list(dims)}")
    kept = [(d, n) for d, n in enumerate(x.shape.dims, len(dims) - x.shape.rank) if n != 1]
    return hlo.broadcast(reshaped(x, (n for _, n in kept)), dims, [d for d, _ in kept])


def terms(*xs: Instruction) -> list[Term]:
    """The operands of an elementwise formula, broadcast together."""
    dims = common_dims(*(x.shape.dims for x in xs))
    return [Term(spread(x, dims)) for x in xs]


def along(x: Instruction | Term, dims: Ints, *axes: int) -> Term:
    """Broadcast to `dims`, among which the dimensions of `x` are `axes`."""
    return Term(hlo.broadcast(x.inst if isinstance(x, Term) else x, dims, axes))


def counting(dims: Ints, axis: int = 0, dtype: DType = DType.S32) -> Term:
    return Term(hlo.iota(Shape.array(dtype, dims), axis))


def cut(x: Instruction, spans: Mapping[int, Ints]) -> Instruction:
    """Slice some axes, each by (start, limit) or (start, limit, stride)."""
    return hlo.slice(x, [spans.get(axis, (0, size)) for axis, size in enumerate(x.shape.dims)])


def unstacked(x: Instruction, axis: int = 0) -> list[Instruction]:
    dims = without(x.shape.dims, [axis])
    return [hlo.reshape(cut(x, {axis: (i, i + 1)}), dims) for i in range(x.shape.dims[axis])]


def padded(x: Instruction, padding: Mapping[int, Ints], value: float = 0) -> Instruction:
    """Pad some axes, each by (low, high) or (low, high, interior)."""
    every = [padding.get(axis, (0, 0)) for axis in range(x.shape.rank)]
    return hlo.pad(x, hlo.constant(value, x.dtype), every)


def taken(x: Instruction, indices: Instruction, axis: int = 0, batch: int = 0) -> Instruction:
    """`numpy.take`, for each element of `batch` leading dimensions that both share."""
    dims, extra = x.shape.dims, indices.shape.rank - batch
    sizes = [min(n, 1) if d < batch or d == axis else n for d, n in enumerate(dims)]
    return hlo.make(
        "gather",
        x,
        indices,
        offset_dims=[*range(batch, axis), *range(axis + extra, len(dims) + extra - 1)],
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        index_vector_dim=indices.shape.rank,
        slice_sizes=sizes,
        operand_batching_dims=list(range(batch)) or None,
        start_indices_batching_dims=list(range(batch)) or None,
    )


def scattered(
    x: Instruction, indices: Instruction, updates: Instruction, opcode: str | None
) -> Instruction:
    """Combine updates into `x`, or without `opcode` replace. Indices end in a coordinate vector."""
    *positions, depth = indices.shape.dims
    updates = spread(updates, (*positions, *x.shape.dims[depth:]))
    combine = computation(
        opcode or "replace", [x.dtype] * 2, lambda a, b: a.apply(opcode, b) if opcode else b
    )
    return hlo.make(
        "scatter",
        x,
        indices,
        updates,
        update_window_dims=range(len(positions), updates.shape.rank),
        inserted_window_dims=range(depth),
        scatter_dims_to_operand_dims=range(depth),
        index_vector_dim=len(positions),
        to_apply=combine,
    )


def as_coordinates(indices: Instruction) -> Instruction:
    """Indices into the first dimension, in the form that `scattered` takes."""
    return expanded(indices, indices.shape.rank)


def computation(
    name: str, dtypes: Sequence[DType], formula: Callable[..., Term | list[Term]]
) -> hlo.Computation:
    """A formula on scalars, as reductions take."""
    parameters = [hlo.parameter(number, Shape(dtype)) for number, dtype in enumerate(dtypes)]
    result = formula(*map(Term, parameters))
    root = result.inst if isinstance(result, Term) else hlo.tuple(*(x.inst for x in result))
    return hlo.Computation(name, root, parameters)


def identity_of(opcode: str, dtype: DType) -> Instruction:
    """The value that a reduction with this op starts from."""
    value: float = opcode in ("multiply", "and", "minimum")
    if opcode in ("minimum", "maximum") and dtype.is_float:
        value = math.inf if value else -math.inf
    elif opcode in ("minimum", "maximum") and dtype.is_integer:
        value = np.iinfo(dtype.numpy).max if value else np.iinfo(dtype.numpy).min
    return hlo.constant(value, dtype)


def reduced(x: Instruction | Term, axes: Iterable[int], opcode: str = "add") -> Term:
    x = x.inst if isinstance(x, Term) else x
    return Term(hlo.reduce(x, identity_of(opcode, x.dtype), axes, opcode))


def windowed(x: Instruction, window: Sequence[hlo.WindowDim], opcode: str = "add") -> Term:
    start, combine = identity_of(opcode, x.dtype), hlo.scalar_computation(opcode, x.dtype)
    return Term(hlo.make("reduce-window", x, start, window=window, to_apply=combine))
