"""The commonest LAPACK calls without Python, which takes far longer than a small matrix does.

Fortran takes every argument by address, so one native loop serves all routines. A table tells it
where each argument lies for the first matrix, and how far it moves for each further one.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from scipy.linalg import cython_blas, cython_lapack

from hloom import hlo, runtime
from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER, Value
from hloom_plugins.libraries.lapack import BAD_MATRIX
from hloom_plugins.libraries.signatures import settings_of

_MOST_COPIES, _MOST_ARGUMENTS = 4, 15
_MOST_ELEMENTS = 1 << 28  # Of a matrix or a workspace, since LAPACK indexes in 32 bits.
_BLOCK = 64  # Workspace for so many columns lets LAPACK take its blocked algorithms.

# The table's words. A copy is (source, target, bytes), and an argument (base, offset, stride).
_FUNCTION, _MATRICES, _SCRATCH_BYTES, _CHECKED_WORDS, _EXPONENT_MASKS = range(5)
_COPIES = _EXPONENT_MASKS + 1
_ARGUMENTS = _COPIES + 3 * _MOST_COPIES
_CONSTANTS = _ARGUMENTS + 3 * _MOST_ARGUMENTS
_IN_TABLE, _IN_SCRATCH = -1, -2  # Any other base is the number of one of the call's buffers.
_MASKS = {4: 0x7F800000_7F800000, 8: 0x7FF00000_00000000}  # For odd and even 32-bit words.


class _Array(NamedTuple):
    """One of the call's operands or results."""

    number: int
    shape: hlo.Shape
    skipped: int = 0
    """Elements at the start of each matrix."""


class _Scratch(NamedTuple):
    size: int


_Argument = _Array | _Scratch | bytes | str | int


class _Call(NamedTuple):
    copies: dict[_Array, _Array]
    """Routines work in place, so these operands are first copied to their results."""
    arguments: Sequence[_Argument]
    needs_finite: bool = False
    """Whether the first operand must be finite. The last argument reports one that is not."""


_INFO = _Scratch(4)  # Of routines that fail only on invalid arguments.


def _work(a: _Array, count: int) -> tuple[_Scratch, int]:
    return _Scratch(count * a.shape.dtype.itemsize), count


def _potrf(a: _Array, factor: _Array, info: _Array, *, uplo: str) -> _Call:
    n = a.shape.dims[-1]
    return _Call({a: factor}, (uplo, n, factor, n, info))


def _getrf(a: _Array, lu: _Array, pivots: _Array, info: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return _Call({a: lu}, (m, n, lu, m, pivots, info))


def _geqrf(a: _Array, qr: _Array, taus: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return _Call({a: qr}, (m, n, qr, m, taus, *_work(a, _BLOCK * n), _INFO))


def _orgqr(a: _Array, taus: _Array, q: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return _Call({a: q}, (m, n, taus.shape.dims[-1], q, m, taus, *_work(a, _BLOCK * n), _INFO))


def _syevd(a: _Array, q: _Array, values: _Array, info: _Array, *, mode: str, uplo: str) -> _Call:
    n = a.shape.dims[-1]
    floats = 2 * n * n + _BLOCK * n
    reals = _work(values, floats) if a.shape.dtype.is_complex else ()
    work: list[_Argument] = [*_work(a, floats), *reals, *_work(info, 5 * n + 3)]
    return _Call({a: q}, (mode, uplo, n, q, n, values, *work, info))


def _trsm(
    a: _Array, b: _Array, x: _Array, *, side: str, uplo: str, trans_x: str, diag: str
) -> _Call:
    (m, n), one = b.shape.dims[-2:], a.shape.dtype.numpy.type(1).tobytes()
    return _Call({b: x}, (side, uplo, trans_x, diag, m, n, one, a, a.shape.dims[-1], x, m))


def _gtsv(*arrays: _Array) -> _Call:
    below, diagonal, above, x, info = arrays[4:]
    (n, sides), bands = x.shape.dims[-2:], (below._replace(skipped=1), diagonal, above)
    return _Call(dict(zip(arrays[:4], arrays[4:8], strict=True)), (n, sides, *bands, x, n, info))


def _gesdd(
    a: _Array, x: _Array, s: _Array, u: _Array, vt: _Array, info: _Array, *, mode: str
) -> _Call:
    (m, n), k = a.shape.dims[-2:], s.shape.dims[-1]
    squares = 0 if mode == "N" else k * k
    work: list[_Argument] = [*_work(a, 4 * squares + _BLOCK * (m + n))]
    if a.shape.dtype.is_complex:
        work.append(_work(s, 5 * squares + 2 * m * n + 7 * k)[0])
    factors = s, u, m, vt, vt.shape.dims[-2]
    return _Call({a: x}, (mode, m, n, x, m, *factors, *work, _work(info, 8 * k)[0], info), True)


_CALLS: dict[str, Callable[..., _Call]] = {
    x.__name__[1:]: x for x in (_potrf, _getrf, _geqrf, _orgqr, _syevd, _trsm, _gtsv, _gesdd)
}


def kernel_for(routine: str, name: str, inst: hlo.Instruction) -> tuple[int, Any] | None:
    """The native loop and its table, for a call of `name`, which is `routine` for one type."""
    shapes = [*(x.shape for x in inst.operands), *(leaf for _, leaf in inst.shape.leaves())]
    batch = inst.operands[-1 if routine == "gtsv" else 0].shape.dims[:-2]
    if routine not in _CALLS or not all(_is_for_fortran(shape, len(batch)) for shape in shapes):
        return None
    call = _CALLS[routine](*(_Array(*pair) for pair in enumerate(shapes)), **settings_of(inst))
    if any(isinstance(x, int) and x >= _MOST_ELEMENTS for x in call.arguments):
        return None  # A very long row or column makes for such a workspace.
    return _loop(), _table(_address(name), math.prod(batch), call)


def _table(function: int, matrices: int, call: _Call) -> ctypes.Array[ctypes.c_int64]:
    table = (ctypes.c_int64 * (_CONSTANTS + 2 * _MOST_ARGUMENTS))()

    def put(start: int, triples: Iterable[tuple[int, int, int]]) -> None:
        for word, value in enumerate(itertools.chain(*triples), start):
            table[word] = value

    def place(number: int, argument: _Argument) -> tuple[int, int, int]:
        if isinstance(argument, _Array):
            buffer, shape, skipped = argument
            return buffer, skipped * shape.dtype.itemsize, shape.byte_size // matrices
        if isinstance(argument, _Scratch):
            table[_SCRATCH_BYTES] += (size := runtime.aligned(argument.size))
            return _IN_SCRATCH, table[_SCRATCH_BYTES] - size, 0
        offset, data = 8 * (_CONSTANTS + 2 * number), _as_bytes(argument)
        ctypes.memmove(ctypes.addressof(table) + offset, data, len(data))
        return _IN_TABLE, offset, 0

    table[_FUNCTION], table[_MATRICES] = function, matrices
    if call.needs_finite:
        shape = next(iter(call.copies)).shape
        table[_CHECKED_WORDS] = shape.byte_size // matrices // 4
        table[_EXPONENT_MASKS] = _MASKS[shape.dtype.itemsize >> shape.dtype.is_complex]
    put(_COPIES, ((a.number, b.number, a.shape.byte_size) for a, b in call.copies.items()))
    spares = [call.arguments[-1]] * (_MOST_ARGUMENTS - len(call.arguments))
    put(_ARGUMENTS, itertools.starmap(place, enumerate([*call.arguments, *spares])))
    return table


def _is_for_fortran(shape: hlo.Shape, batch_rank: int) -> bool:
    """Whether matrices lie one after another by columns, and are neither empty nor huge."""
    layout = (*range(batch_rank, shape.rank), *reversed(range(batch_rank)))
    is_in_order = shape.strides == shape.with_layout(layout).strides
    return is_in_order and shape.size > 0 and math.prod(shape.dims[batch_rank:]) < _MOST_ELEMENTS


def _as_bytes(constant: bytes | str | int) -> bytes:
    if isinstance(constant, int):
        return bytes(ctypes.c_int32(constant))
    return constant.encode() if isinstance(constant, str) else constant


def _address(name: str) -> int:
    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = label(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


@native.once
def _loop() -> int:
    code = Code("batches")
    with code.function("each_matrix", [POINTER, POINTER], hlo.DType.S32, exported=True) as k:
        _emit(k)
    return native.load(code).kept_forever().address("each_matrix")


def _emit(k: Kernel) -> None:
    buffers, table = Buffer(k.arguments[0], POINTER), Buffer(k.arguments[1], INDEX, readonly=True)
    scratch = k.call("malloc", table[_SCRATCH_BYTES] + 1, result=POINTER)

    def buffer(word: int) -> Value:
        return buffers[k.bind(k.maximum(table[word], 0), 0, _MOST_ARGUMENTS)]

    with k.when(scratch.differs(0)):
        for word in range(_COPIES, _ARGUMENTS, 3):
            k.call("memmove", buffer(word + 1), buffer(word), table[word + 2])
        with k.loop(k.bind(table[_MATRICES], 1, 1 << 62)) as matrix:
            arguments = []
            for word in range(_ARGUMENTS, _CONSTANTS, 3):
                own = k.select(table[word].equals(_IN_TABLE), table.pointer, scratch)
                base = Buffer(k.select(table[word] < 0, own, buffer(word)), hlo.DType.U8)
                arguments.append(base.address(table[word + 1] + table[word + 2] * k.value(matrix)))
            is_finite = _is_finite(table, buffer(_COPIES), k.value(matrix))
            with k.when(is_finite):
                k.call(Buffer(table.pointer, POINTER)[_FUNCTION], *arguments)
            with k.when(~is_finite):
                Buffer(arguments[-1], hlo.DType.S32)[0] = k.constant(BAD_MATRIX, hlo.DType.S32)
        k.call("free", scratch)
    k.finish(scratch.equals(0).to(hlo.DType.S32))


def _is_finite(table: Buffer, matrices: Value, number: Value) -> Value:
    k, count = number.kernel, table[_CHECKED_WORDS]
    words = Buffer(Buffer(matrices, hlo.DType.U32).address(number * count), hlo.DType.U32)
    is_finite = k.variable(k.constant(1, hlo.DType.PRED))
    with k.loop(k.bind(count, 0, 1 << 62)) as i:
        mask = (table[_EXPONENT_MASKS] >> k.value(i % 2 * 32)).to(hlo.DType.U32)
        is_finite.value &= mask.equals(0) | (words[i] & mask).differs(mask)
    return is_finite.value
