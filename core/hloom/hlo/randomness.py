"""What the random-number ops mean, in plain integer HLO.

The generators are Threefry-2x32-20 and Philox-4x32-10 (Salmon et al., 2011). Counters and output
words are arranged as XLA arranges them, so that the bits are the same.
"""

from __future__ import annotations

import math

from hloom.errors import UnsupportedError
from hloom.hlo import builders
from hloom.hlo.dtypes import DType
from hloom.hlo.graph import Instruction
from hloom.hlo.shapes import Shape
from hloom.hlo.terms import Term

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def expand_rng(inst: Instruction, operands: list[Instruction]) -> Instruction:
    """Spell out an `rng` or an `rng-bit-generator` on the given operands."""
    if inst.opcode == "rng":
        return _distributed(inst, *map(Term, operands)).inst
    (state,) = operands
    bits = inst.shape.elements[-1] if inst.shape.is_tuple else inst.shape
    if state.dtype is not DType.U64 or state.shape.dims not in ((2,), (3,)):
        raise UnsupportedError(
            f"{inst.name}: the state must be u64[2] or u64[3], not {state.shape}"
        )
    if not (bits.dtype.is_integer or bits.dtype.is_float):
        raise UnsupportedError(f"{inst.name}: random bits cannot have the type {bits.dtype}")
    generator = _threefry if inst.attr("algorithm") == "rng_three_fry" else _philox
    words, values = generator(Term(state).unstacked(), bits.dims, bits.dtype.bits == 64)
    result = values.to(DType[f"U{bits.dtype.bits}"]).view(bits.dtype).inst
    return builders.tuple(Term.stack(words).inst, result) if inst.shape.is_tuple else result


def _distributed(inst: Instruction, a: Term, b: Term) -> Term:
    dims, dtype, is_normal = inst.shape.dims, inst.dtype, inst.attr("distribution") == "rng_normal"
    if dtype.is_complex or (is_normal and not dtype.is_float):
        raise UnsupportedError(
            f"{inst.name}: {inst.attr('distribution')} is not defined on {dtype}"
        )
    shape, delta = Shape.array(DType.U64, [2]), inst.shape.size
    low, high = Term(
        builders.make("rng-get-and-update-state", shape=shape, delta=delta)
    ).unstacked()
    first, second = _philox([high, low], (*dims, 2), True)[1].unstacked()
    if not dtype.is_float:
        low, high = a.to(DType.U64), b.to(DType.U64)
        return (low + first % (high - low).apply("maximum", 1)).to(dtype)
    u, v = ((x >> 11).to(DType.F64) * 2.0**-53 for x in (first, second))
    wide_a, wide_b = a.to(DType.F64), b.to(DType.F64)
    if is_normal:
        radius = (-2 * (1 - u).apply("log")).apply("sqrt")
        return (wide_a + wide_b * radius * (v * math.tau).apply("cosine")).to(dtype)
    value = (wide_a + (wide_b - wide_a) * u).to(dtype)
    return (value < b).select(value, a)  # Rounding may reach the end that is excluded.


def _threefry(state: list[Term], dims: tuple[int, ...], is_wide: bool) -> tuple[list[Term], Term]:
    # Two 32-bit words lie side by side along the first even dimension, or else the longest.
    padded = list(dims or (1,))
    even = (d for d, size in enumerate(padded) if size % 2 == 0)
    axis = next(even, padded.index(max(padded)))
    halved = list(padded)
    if not is_wide:
        halved[axis] = -(-padded[axis] // 2)
        padded[axis] = 2 * halved[axis]
    count = math.prod(halved)
    x, y = _halves(state[1] + Term(builders.reshape(_counting(count).inst, halved)))
    keys = _halves(state[0])
    keys.append(keys[0] ^ keys[1] ^ _KEY_PARITY)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = (y << distance | y >> 32 - distance) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    values = _joined(x, y) if is_wide else Term.stack([x, y], axis + 1)
    return [state[0], state[1] + count, *state[2:]], _cropped(values, padded, dims or (1,), dims)


def _philox(state: list[Term], dims: tuple[int, ...], is_wide: bool) -> tuple[list[Term], Term]:
    key, low, high = state if len(state) == 3 else (*state, state[0])
    size, per_block = math.prod(dims), 2 if is_wide else 4
    count = -(-size // per_block)

    def advanced(steps: Term | int) -> list[Term]:
        total = low + steps
        return [total, high + (total < low).to(DType.U64)]

    x = [half for word in advanced(_counting(count)) for half in _halves(word)]
    keys = _halves(key)
    for _ in range(10):
        (low0, high0), (low1, high1) = (
            _halves(word.to(DType.U64) * factor)
            for word, factor in zip(x[::2], _MULTIPLIERS, strict=True)
        )
        x = [high1 ^ x[1] ^ keys[0], low1, high0 ^ x[3] ^ keys[1], low0]
        keys = [word + step for word, step in zip(keys, _KEY_STEPS, strict=True)]
    values = Term.stack([_joined(*x[:2]), _joined(*x[2:])] if is_wide else x)
    following = [key, *advanced(count)][: len(state)]
    return following, _cropped(values, [count * per_block], (size,), dims)


def _counting(count: int) -> Term:
    return Term(builders.iota(Shape.array(DType.U64, [count])))


def _halves(word: Term) -> list[Term]:
    return [word.to(DType.U32), (word >> 32).to(DType.U32)]


def _joined(low: Term, high: Term) -> Term:
    return low.to(DType.U64) | high.to(DType.U64) << 32


def _cropped(x: Term, padded: list[int], kept: tuple[int, ...], dims: tuple[int, ...]) -> Term:
    part = builders.slice(builders.reshape(x.inst, padded), [(0, size) for size in kept])
    return Term(builders.reshape(part, dims))
