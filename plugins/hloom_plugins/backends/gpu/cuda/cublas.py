"""Matrix products by cuBLASLt, through its C interface. The numbers are those of cublasLt.h."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import hloom
from hloom.hlo import DType
from hloom_plugins.backends.gpu.cuda import libraries
from hloom_plugins.backends.gpu.device import Memory, Routine
from hloom_plugins.backends.gpu.matmuls import Matmul, Matrices
from hloom_plugins.backends.gpu.threads import ALIGNMENT

_TYPES = {DType.F32: 0, DType.F64: 1, DType.F16: 2, DType.BF16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_NO_EPILOGUE, _RELU, _BIAS = 1, 2, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _MIN_ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_REDUCE_IN_COMPUTE_TYPE = 2  # Split sums are then neither rounded early nor added by atomics.
_INVALID_VALUE, _NOT_SUPPORTED = 7, 15
_MOST_ROUTINES = 8


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int32),
        ("waves", ctypes.c_float),
        ("reserved", c_int32 * 4),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = libraries.shared_library("cublasLt")
    library.cublasLtGetStatusString.restype = ctypes.c_char_p
    return library


def version() -> str:
    number = _library().cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _call(name: str, *arguments: Any, tolerating: Sequence[int] = ()) -> None:
    status = getattr(_library(), f"cublasLt{name}")(*arguments)
    if status and status not in tolerating:
        reason = _library().cublasLtGetStatusString(status).decode()
        raise hloom.HloomError(f"cublasLt{name} failed: {reason}")


def _create(kind: str, *arguments: Any) -> c_void_p:
    _call(f"{kind}Create", byref(handle := c_void_p()), *arguments)
    return handle


def _set(kind: str, handle: c_void_p, attribute: int, value: Any) -> None:
    _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


class Descriptors:
    """One product in the library's own objects, which need no device."""

    def __init__(self, matmul: Matmul) -> None:
        is_double = matmul.dtype is DType.F64
        is_tf32 = matmul.dtype is DType.F32 and matmul.allows_tf32
        compute = _COMPUTE_64F if is_double else _COMPUTE_TF32 if is_tf32 else _COMPUTE_32F
        self.operation = _create(
            "MatmulDesc", compute, _TYPES[DType.F64 if is_double else DType.F32]
        )
        *_, side, bias = matmul.operands
        epilogue = _RELU * matmul.relu | _BIAS * (bias is not None)
        _set("MatmulDesc", self.operation, _EPILOGUE, c_uint32(epilogue or _NO_EPILOGUE))
        _set("MatmulDesc", self.operation, _TRANSPOSE_A, c_int32(matmul.a.is_transposed))
        _set("MatmulDesc", self.operation, _TRANSPOSE_B, c_int32(matmul.b.is_transposed))
        self.a, self.b = (_layout(x, matmul.dtype, matmul.batch) for x in (matmul.a, matmul.b))
        self.d = _layout(matmul.d, matmul.result_type, matmul.batch)
        scalar = ctypes.c_double if is_double else ctypes.c_float
        self.alpha, self.beta = scalar(1), scalar(side is not None)
        self.preference = preference = _create("MatmulPreference")
        _set("MatmulPreference", preference, _MAX_WORKSPACE, c_uint64(Cublas.WORKSPACE_BYTES))
        _set("MatmulPreference", preference, _REDUCTION_SCHEMES, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
        for attribute in _MIN_ALIGNMENTS:
            _set("MatmulPreference", preference, attribute, c_uint32(_alignment(matmul)))


def _layout(matrices: Matrices, dtype: DType, batch: int) -> c_void_p:
    sizes = c_uint64(matrices.rows), c_uint64(matrices.columns), c_int64(matrices.column_stride)
    layout = _create("MatrixLayout", _TYPES[dtype], *sizes)
    _set("MatrixLayout", layout, _BATCH_COUNT, c_int32(batch))
    _set("MatrixLayout", layout, _BATCH_STRIDE, c_int64(matrices.batch_stride))
    return layout


def _alignment(matmul: Matmul) -> int:
    """That of every matrix in the batches."""
    strides = (x.batch_stride * matmul.dtype.itemsize for x in (matmul.a, matmul.b, matmul.d))
    return math.gcd(ALIGNMENT, *strides)


class Cublas:
    """Products run one after another, so they all share a workspace."""

    WORKSPACE_BYTES = 32 << 20

    def __init__(self, stream: int, workspace: Memory) -> None:
        self._handle, self._stream, self._workspace = _create(""), c_void_p(stream), workspace
        self._known: dict[Matmul, list[Routine]] = {}

    def routines(self, matmul: Matmul) -> list[Routine]:
        if matmul not in self._known:
            self._known[matmul] = self._ask(matmul)
        return self._known[matmul]

    def _ask(self, matmul: Matmul) -> list[Routine]:
        desc, found, count = Descriptors(matmul), (_Heuristic * _MOST_ROUTINES)(), c_int32()
        if matmul.operands[3] is not None:  # The heuristics look at the bias's alignment.
            aligned_like_any = c_void_p(self._workspace.address + ALIGNMENT)
            _set("MatmulDesc", desc.operation, _BIAS_POINTER, aligned_like_any)
        _call(
            "MatmulAlgoGetHeuristic",
            *(self._handle, desc.operation, desc.a, desc.b, desc.d, desc.d, desc.preference),
            *(_MOST_ROUTINES, found, byref(count)),
            tolerating=(_INVALID_VALUE, _NOT_SUPPORTED),
        )
        return [
            Routine(f"heuristic {rank}", functools.partial(self._run, matmul, desc, heuristic))
            for rank, heuristic in enumerate(found[: count.value])
            if not heuristic.state
        ]

    def _run(
        self, matmul: Matmul, desc: Descriptors, heuristic: _Heuristic, addresses: Sequence[int]
    ) -> None:
        result = c_void_p(addresses[-2])
        a, b, side, bias = (None if i is None else c_void_p(addresses[i]) for i in matmul.operands)
        if bias is not None:
            _set("MatmulDesc", desc.operation, _BIAS_POINTER, bias)
        _call(
            "Matmul",
            *(self._handle, desc.operation, byref(desc.alpha), a, desc.a, b, desc.b),
            *(byref(desc.beta), side or result, desc.d, result, desc.d, byref(heuristic)),
            *(c_void_p(self._workspace.address), c_size_t(self.WORKSPACE_BYTES), self._stream),
        )
