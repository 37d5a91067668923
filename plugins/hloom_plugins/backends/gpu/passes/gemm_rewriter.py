"""Hand large dots to cuBLASLt, as fusions that also hold a side input, a bias and a ReLU."""

from __future__ import annotations

import math

import hloom
from hloom import hlo
from hloom.hlo import Instruction, match
from hloom_plugins.backends.gpu.matmuls import (
    FUSION_KIND,
    Axes,
    Matmul,
    Matrices,
    axes_of,
    has_library_types,
)

_SHORT_SUM = 16  # Up to here memory sets the pace, and a generated kernel can fuse more.


def rewrite_products(module: hlo.Module, flags: hloom.Flags) -> None:
    """Give large dots, with their bias and activation, to cuBLASLt."""
    for computation in module.executed_computations:
        for dot in [x for x in computation.post_order() if _is_large(x, flags)]:
            _fuse(_on_matrices(dot))


def _is_large(dot: Instruction, flags: hloom.Flags) -> bool:
    if not has_library_types(dot):
        return False
    length = math.prod(dot.operands[0].shape.dims[d] for d in dot.attr("lhs_contracting_dims"))
    threshold: int = flags.xla_gpu_gemm_rewrite_size_threshold
    return not threshold or (length > _SHORT_SUM and length * dot.shape.size >= threshold)


def _on_matrices(dot: Instruction) -> Instruction:
    """Put copies around a dot wherever an array is no batch of matrices."""

    def legal(shape: hlo.Shape, axes: Axes) -> hlo.Shape:
        if Matrices.of(shape, axes):
            return shape
        # A copy that keeps the fastest dimension is cheaper, and often serves several dots.
        return shape.with_layout((axes.transposed if shape.layout[0] in axes.rows else axes).layout)

    def copied(x: Instruction, shape: hlo.Shape) -> Instruction:
        return x if x.shape == shape else hlo.make("copy", x, shape=shape)

    *sides, result = axes_of(dot)
    operands = [
        copied(x, legal(x.shape, axes)) for x, axes in zip(dot.operands, sides, strict=True)
    ]
    new = dot.clone(operands, legal(dot.shape, result))
    dot.replace_with(copied(new, dot.shape))
    return new


def _fuse(dot: Instruction) -> None:
    """Take in the dot's users, one by one, for as long as the library can compute them."""
    last, operands = dot, list(dot.operands)
    parameters = [hlo.parameter(number, x.shape) for number, x in enumerate(operands)]
    body = hlo.Computation("gemm", dot.clone(parameters), parameters)
    while len(last.users) == 1 and not last.is_root:
        (user,) = last.users
        others = [x for x in user.operands if x is not last]
        is_free = not (user.control_predecessors or user.control_successors)
        if not is_free or len(others) != 1 or user.opcode not in ("add", "maximum"):
            break
        grown, more = _extended(body, user, others[0])
        if grown is None or not Matmul.of(grown):
            break
        last, body, operands = user, grown, operands + more
    fusion = hlo.make("fusion", *operands, shape=last.shape, kind=FUSION_KIND, calls=body)
    fusion.name, fusion.metadata = "cublas-gemm", dot.metadata
    last.replace_with(fusion)


def _extended(
    body: hlo.Computation, user: Instruction, other: Instruction
) -> tuple[hlo.Computation | None, list[Instruction]]:
    """The body with `user` at its end, and the operands that this adds."""
    body, sources = body.clone(), []
    if user.opcode == "maximum":
        if match.splat_value(other) != 0:
            return None, []
        inside = hlo.full(other.shape, 0)
    else:
        sources.append(other.operands[0] if other.opcode == "broadcast" else other)
        inside = hlo.parameter(len(body.parameters), sources[0].shape)
        inside = other.clone([inside]) if other.opcode == "broadcast" else inside
    body.root = body.add(user.clone([body.root, inside]))
    return body, sources
