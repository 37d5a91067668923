"""The emulated device. Its memory is the host's, and NumPy stands in for the libraries."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom import hlo
from hloom.codegen import native
from hloom_plugins.backends.gpu import discovery, toolchain
from hloom_plugins.backends.gpu.device import (
    Device,
    Graph,
    Launch,
    Memory,
    NoDeviceError,
    Operation,
    Routine,
    Work,
)
from hloom_plugins.backends.gpu.emulator import scheduler, translation
from hloom_plugins.backends.gpu.matmuls import Matmul, Matrices
from hloom_plugins.convolution import ConvCall

_LAUNCH = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
_REPLAY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_ALIGNMENT = 256
_POISON = 0xFF  # A NaN in the usual float types, so that a read of fresh memory shows.
_LARGEST_ALLOCATION = 4 << 30


@native.once
def emulated_device() -> EmulatedDevice:
    """There is only one, since the scheduler's state is global."""
    return EmulatedDevice()


class EmulatedDevice(Device):
    name = "the emulator"
    platform = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    @contextlib.contextmanager
    def active(self, stream: int | None = None) -> Iterator[None]:
        with self.turn:
            yield

    def synchronize(self) -> None:
        """Work is done as soon as it is queued."""

    def allocate(self, size: int) -> Memory:
        if size > _LARGEST_ALLOCATION:
            raise hloom.HloomError(f"out of memory: {size} bytes are too many for the emulator")
        block = np.full(size + _ALIGNMENT, _POISON, np.uint8)
        memory = Memory(block.ctypes.data + -block.ctypes.data % _ALIGNMENT)
        self._blocks[block.ctypes.data] = block
        weakref.finalize(memory, self._blocks.pop, block.ctypes.data).atexit = False
        return memory

    def holds(self, address: int) -> bool:
        return any(0 <= address - start < x.size for start, x in self._blocks.copy().items())

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def copier(self, size: int) -> Operation:
        def copy(addresses: Sequence[int]) -> None:
            ctypes.memmove(addresses[1], addresses[0], size)

        return copy

    def load(self, ir: str, compilation: hloom.Compilation) -> Callable[[Launch], Operation]:
        if compilation.wants_artifacts:
            flags = compilation.flags
            with contextlib.suppress(NoDeviceError):  # The emulator itself needs no libdevice.
                compilation.emit("ptx", toolchain.to_ptx(ir, discovery.capability(flags), flags))
        text = translation.for_host(ir, scheduler.library().address)
        kernels = native.Library(native.compile_object(text, native.host(), opt_level=2))
        return lambda launch: functools.partial(_launch, kernels, _entries(kernels, launch), launch)

    def convolutions(
        self, call: ConvCall, *, deterministic: bool, named: str | None = None
    ) -> Iterator[Routine]:
        if named in (None, "default"):
            alone = call._replace(operands=tuple(call.parameters()))
            yield Routine("default", functools.partial(_convolve, alone))

    def products(self, matmul: Matmul) -> list[Routine]:
        return [Routine("default", functools.partial(_multiply, matmul))]

    def perform(self, work: Work) -> None:
        work()

    def record(self, work: Work) -> Graph:
        def launch(_handle: int, _stream: int) -> bool:
            try:
                work()
            except BaseException:  # noqa: BLE001  (The caller then tries again through Python.)
                return True
            return False

        return Graph(work, _REPLAY(launch), 0)

    def seconds(self, work: Work) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def _entries(kernels: native.Library, launch: Launch) -> tuple[int, int]:
    return kernels.address(launch.kernel), kernels.address(translation.RESUME)


@functools.cache
def _scheduler() -> Any:
    return _LAUNCH(scheduler.library().address("launch"))


def _launch(
    _kernels: native.Library, entries: tuple[int, int], launch: Launch, addresses: Sequence[int]
) -> None:
    arguments = (ctypes.c_void_p * launch.arguments)(*addresses)
    if fault := _scheduler()(*entries, arguments, launch.blocks, launch.threads):
        deed = scheduler.Fault(fault).name.lower().replace("_", " ")
        raise hloom.HloomError(f"the kernel {launch.kernel} {deed}")


def _view(address: int, dtype: hlo.DType, dims: Sequence[int], strides: Sequence[int]) -> Any:
    last = sum((size - 1) * stride for size, stride in zip(dims, strides, strict=True))
    memory: Any = (ctypes.c_char * max((last + 1) * dtype.itemsize, 0)).from_address(address)
    return np.ndarray(dims, dtype.numpy, memory, 0, [stride * dtype.itemsize for stride in strides])


def _convolve(call: ConvCall, addresses: Sequence[int]) -> None:
    shapes = [*(x.shape for x in call.operands), call.result]
    *operands, result = (
        _view(address, shape.dtype, shape.dims, shape.strides)
        for address, shape in zip(addresses[:-1], shapes, strict=True)
    )
    result[...] = call.evaluate(*operands)


def _multiply(matmul: Matmul, addresses: Sequence[int]) -> None:
    """Follow the description as cuBLASLt would, so that a wrong one gives a wrong result."""

    def view(number: int, matrices: Matrices, dtype: hlo.DType) -> Any:
        rows, columns, column_stride, batch_stride, is_transposed = matrices
        assert column_stride >= rows
        dims, strides = (matmul.batch, rows, columns), (batch_stride, 1, column_stride)
        array = _view(addresses[number], dtype, dims, strides)
        return array.swapaxes(1, 2) if is_transposed else array

    a, b, side, bias = matmul.operands
    dtype, result_type = matmul.dtype, matmul.result_type
    wide = np.float64 if dtype is hlo.DType.F64 else np.float32
    with np.errstate(all="ignore"):
        total = view(a, matmul.a, dtype).astype(wide) @ view(b, matmul.b, dtype).astype(wide)
        if side is not None:
            total += view(side, matmul.d, result_type).astype(wide)
        if bias is not None:
            total += _view(addresses[bias], result_type, (matmul.d.rows, 1), (1, 1)).astype(wide)
        view(-2, matmul.d, result_type)[...] = np.maximum(total, 0) if matmul.relu else total
