"""The commonest LAPACK calls without Python, which takes far longer than a small matrix does.

Fortran takes every argument by address, so one native loop serves all routines. A table tells it
where each argument lies for the first matrix, and how far it moves for each further one.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy.linalg import cython_blas, cython_lapack

from hloom import hlo, runtime
from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom_plugins.libraries.lapack import settings_of

_MOST_ARGUMENTS = 13
_BLOCK = 64  # Workspace for so many columns lets LAPACK take its blocked algorithms.
_FUNCTION, _MATRICES, _SCRATCH_BYTES, _SOURCE, _TARGET, _COPIED_BYTES, _ARGUMENTS = range(7)
_IN_TABLE, _IN_SCRATCH = -1, -2  # Any other base is the number of one of the call's buffers.
_CONSTANTS = _ARGUMENTS + 3 * _MOST_ARGUMENTS


class _Array(NamedTuple):
    """One of the call's operands or results."""

    number: int
    shape: hlo.Shape


class _Scratch(NamedTuple):
    size: int


_Argument = _Array | _Scratch | bytes | str | int
_Call = tuple[_Array, _Array, Sequence[_Argument]]
"""An operand, the result in which the routine works on its copy, and the routine's arguments."""

_INFO = _Scratch(4)  # Of routines that fail only on invalid arguments.


def _work(a: _Array, count: int) -> tuple[_Scratch, int]:
    return _Scratch(count * a.shape.dtype.itemsize), count


def _potrf(a: _Array, factor: _Array, info: _Array, *, uplo: str) -> _Call:
    n = a.shape.dims[-1]
    return a, factor, (uplo, n, factor, n, info)


def _getrf(a: _Array, lu: _Array, pivots: _Array, info: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return a, lu, (m, n, lu, m, pivots, info)


def _geqrf(a: _Array, qr: _Array, taus: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return a, qr, (m, n, qr, m, taus, *_work(a, _BLOCK * n), _INFO)


def _orgqr(a: _Array, taus: _Array, q: _Array) -> _Call:
    m, n = a.shape.dims[-2:]
    return a, q, (m, n, taus.shape.dims[-1], q, m, taus, *_work(a, _BLOCK * n), _INFO)


def _syevd(a: _Array, q: _Array, values: _Array, info: _Array, *, mode: str, uplo: str) -> _Call:
    n = a.shape.dims[-1]
    floats = 2 * n * n + _BLOCK * n
    reals = _work(values, floats) if a.shape.dtype.is_complex else ()
    work: list[_Argument] = [*_work(a, floats), *reals, *_work(info, 5 * n + 3)]
    return a, q, (mode, uplo, n, q, n, values, *work, info)


def _trsm(
    a: _Array, b: _Array, x: _Array, *, side: str, uplo: str, trans_x: str, diag: str
) -> _Call:
    (m, n), one = b.shape.dims[-2:], a.shape.dtype.numpy.type(1).tobytes()
    return b, x, (side, uplo, trans_x, diag, m, n, one, a, a.shape.dims[-1], x, m)


_CALLS: dict[str, Callable[..., _Call]] = {
    each.__name__[1:]: each for each in (_potrf, _getrf, _geqrf, _orgqr, _syevd, _trsm)
}


def kernel_for(routine: str, name: str, inst: hlo.Instruction) -> tuple[int, Any] | None:
    """The native loop and its table, for a call of `name`, which is `routine` for one type."""
    shapes = [*(x.shape for x in inst.operands), *(leaf for _, leaf in inst.shape.leaves())]
    batch = shapes[0].dims[:-2]
    if routine not in _CALLS or not all(_is_for_fortran(shape, len(batch)) for shape in shapes):
        return None
    arrays = (_Array(*pair) for pair in enumerate(shapes))
    source, target, arguments = _CALLS[routine](*arrays, **settings_of(inst))

    table = (ctypes.c_int64 * (_CONSTANTS + 2 * _MOST_ARGUMENTS))()
    table[_FUNCTION], table[_MATRICES] = _address(name), math.prod(batch)
    table[_SOURCE], table[_TARGET] = source.number, target.number
    table[_COPIED_BYTES] = source.shape.byte_size
    for number, argument in enumerate([*arguments, *[0] * (_MOST_ARGUMENTS - len(arguments))]):
        if isinstance(argument, _Array):
            place = argument.number, 0, argument.shape.byte_size // math.prod(batch)
        elif isinstance(argument, _Scratch):
            place = _IN_SCRATCH, table[_SCRATCH_BYTES], 0
            table[_SCRATCH_BYTES] += runtime.aligned(argument.size)
        else:
            place, data = (_IN_TABLE, 8 * (_CONSTANTS + 2 * number), 0), _as_bytes(argument)
            ctypes.memmove(ctypes.addressof(table) + place[1], data, len(data))
        for field, value in enumerate(place):
            table[_ARGUMENTS + 3 * number + field] = value
    return _loop(), table


def _is_for_fortran(shape: hlo.Shape, batch_rank: int) -> bool:
    """Whether matrices lie one after another by columns, with sizes that a 32-bit index reaches."""
    layout = (*range(batch_rank, shape.rank), *reversed(range(batch_rank)))
    is_in_order = shape.strides == shape.with_layout(layout).strides
    return is_in_order and shape.size > 0 and math.prod(shape.dims[batch_rank:]) < 1 << 29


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

    def buffer(word: int) -> Any:
        return buffers[k.bind(k.maximum(table[word], 0), 0, _MOST_ARGUMENTS)]

    with k.when(scratch.differs(0)):
        k.call("memmove", buffer(_TARGET), buffer(_SOURCE), table[_COPIED_BYTES])
        with k.loop(k.bind(table[_MATRICES], 1, 1 << 62)) as matrix:
            arguments = []
            for word in range(_ARGUMENTS, _CONSTANTS, 3):
                own = k.select(table[word].equals(_IN_TABLE), table.pointer, scratch)
                base = Buffer(k.select(table[word] < 0, own, buffer(word)), hlo.DType.U8)
                arguments.append(base.address(table[word + 1] + table[word + 2] * k.value(matrix)))
            k.call(Buffer(table.pointer, POINTER)[_FUNCTION], *arguments)
        k.call("free", scratch)
    k.finish(scratch.equals(0).to(hlo.DType.S32))
