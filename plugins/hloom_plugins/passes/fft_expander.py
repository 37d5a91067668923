"""Short Fourier transforms as products with constant matrices, which need no library."""

from __future__ import annotations

import hloom
from hloom import hlo
from hloom.hlo import Instruction, Term
from hloom_plugins.passes.bitcasts import stand_in

_FEW_PRODUCTS = 2_000_000  # They take no longer than starting a call to the library.
_LARGEST_CACHED = 512  # The side of a matrix that a core's own cache holds.


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("fft-expander", expand_transforms)


def expand_transforms(module: hlo.Module, longest: int = 64) -> None:
    """Turn short Fourier transforms into dots.

    Short is up to `longest` along each axis, or a little longer if there are few of them.
    """
    for inst in list(module.post_order()):
        if inst.opcode == "fft" and inst.shape.size and inst.operands[0].shape.size:
            lengths, (x,) = inst.attr("fft_length"), inst.operands
            sides = [n * (1 + (x.dtype.is_complex and inst.dtype.is_complex)) for n in lengths]
            products = (x.shape.size + inst.shape.size) * sum(sides)
            is_quick = products <= _FEW_PRODUCTS and max(sides) <= _LARGEST_CACHED
            if max(lengths) <= longest or is_quick:
                inst.replace_with(stand_in(_expanded(inst), inst))


def _expanded(fft: Instruction) -> Instruction:
    """Works on real arrays, whose last dimension holds a number's one or two parts."""
    kind, lengths, x = fft.attr("fft_type"), fft.attr("fft_length"), Term(fft.operands[0])
    parts = [x.apply("real"), x.apply("imag")] if x.dtype.is_complex else [x]
    value, rank = Term.stack(parts).inst, fft.shape.rank
    axes = list(enumerate(lengths, rank - len(lengths)))
    for axis, length in reversed(axes) if kind == "RFFT" else axes:
        is_last = axis == rank - 1
        matrix = _matrix(kind if is_last else kind.replace("R", ""), length, value.dtype)
        value = hlo.dot(value, matrix, [axis, rank], [0, 1], operand_precision=["highest"] * 2)
        value = hlo.transpose(value, [*range(axis), rank - 1, *range(axis, rank - 1), rank])
    real, *imaginary = Term(value).unstacked()
    return (real.apply("complex", *imaginary) if imaginary else real).inst


def _matrix(kind: str, length: int, dtype: hlo.DType) -> Instruction:
    """Indexed by an input and its part, then by an output and its part."""
    import numpy as np

    half = length // 2 + 1
    inputs, outputs = (np.arange(half if kind == each else length) for each in ("IRFFT", "RFFT"))
    roots = np.fft.fft(np.arange(length) == 1 % length)  # Exact where they lie on an axis.
    factors = roots[np.outer(inputs, outputs) % length]
    if kind.startswith("I"):
        factors = factors.conj() / length
    if kind == "IRFFT":  # An input also stands for its conjugate, unless that is itself.
        factors[2 * inputs % length > 0] *= 2
    of_parts = np.stack([factors] if kind == "RFFT" else [factors, 1j * factors], 1)
    parts = [of_parts.real] if kind == "IRFFT" else [of_parts.real, of_parts.imag]
    return hlo.constant(np.stack(parts, -1), dtype)
