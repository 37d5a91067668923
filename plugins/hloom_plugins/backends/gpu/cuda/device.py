"""The first GPU. PyCUDA owns its context, memory, stream, modules and launches.

PyCUDA knows neither graphs nor other libraries' streams, so those go through NVIDIA's bindings.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hloom
from hloom_plugins.backends.gpu import toolchain
from hloom_plugins.backends.gpu.cuda import libraries
from hloom_plugins.backends.gpu.cuda.cublas import Cublas
from hloom_plugins.backends.gpu.cuda.cudnn import Cudnn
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
from hloom_plugins.backends.gpu.matmuls import Matmul
from hloom_plugins.convolution import ConvCall

_NON_BLOCKING = 1
_TIMED_REPEATS = 4
_NO_MEMORY = (
    "the GPU is out of memory; free some, or use smaller arrays. "
    "JAX takes three quarters of it unless XLA_PYTHON_CLIENT_PREALLOCATE=false"
)

_opening = threading.Lock()


def cuda_device() -> CudaDevice:
    with _opening:
        return _open()


@functools.cache
def _open() -> CudaDevice:
    cuda, driver = libraries.module("pycuda.driver"), libraries.module("cuda.bindings.driver")
    try:
        (status,) = driver.cuInit(0)  # PyCUDA's own crashes on a toolkit's stub of the driver.
        if not status:
            return CudaDevice(cuda, driver)
        reason = status.name
    except (cuda.Error, RuntimeError, hloom.HloomError) as error:
        reason = str(error)
    raise NoDeviceError(
        f"there is no usable GPU ({reason}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    )


class CudaDevice(Device):
    platform = "cuda"
    capability: float
    stream: int

    def __init__(self, cuda: Any, driver: Any) -> None:
        super().__init__()
        self._cuda, self._driver, gpu = cuda, driver, cuda.Device(0)
        self.capability = float("{}.{}".format(*gpu.compute_capability()))
        self.name = f"{gpu.name()}, compute capability {self.capability}"
        self._context = gpu.retain_primary_context()  # The one that JAX and the libraries use.
        self._graph_launcher = ctypes.CDLL("libcuda.so.1").cuGraphLaunch
        self._garbage: list[Callable[[], object]] = []
        self._context.push()
        try:
            self._stream = cuda.Stream(_NON_BLOCKING)
            self._event = _checked(
                driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            )
        finally:
            cuda.Context.pop()
        self.stream = self.last_stream.value = self._stream.handle
        self._own = self._current_handle = driver.CUstream(self.stream)

    @contextlib.contextmanager
    def active(self, stream: int | None = None) -> Iterator[None]:
        with self.turn:
            if is_outermost := self.turn.depth == 1:
                self._context.push()
            try:
                if self._garbage and is_outermost:
                    self._collect()
                if stream:
                    self._switch(stream)
                yield
                if stream:
                    self._switch(stream)
                    if not is_outermost:  # That stream is only a guest, and may not last.
                        self._switch(self.stream)
            except self._cuda.MemoryError:
                raise hloom.HloomError(_NO_MEMORY) from None
            except self._cuda.Error as error:
                raise hloom.HloomError(f"the GPU failed: {error}") from None
            finally:
                if is_outermost:
                    self._cuda.Context.pop()

    def _switch(self, stream: int) -> None:
        """Go on in another stream. Programs reuse their arena, so all their work is one chain."""
        if stream != self.last_stream.value:
            handle = self._driver.CUstream(stream)
            _checked(self._driver.cuEventRecord(self._event, self._current_handle))
            _checked(self._driver.cuStreamWaitEvent(handle, self._event, 0))
            self.last_stream.value, self._current_handle = stream, handle

    def _free_after(self, owner: object, free: Callable[[], object]) -> None:
        """Python collects garbage in any thread, where the context may not be current."""
        weakref.finalize(owner, self._garbage.append, free).atexit = False

    def _collect(self) -> None:
        count = len(self._garbage)
        self.synchronize()  # Queued work may still be using it.
        for _ in range(count):
            self._garbage.pop(0)()

    def synchronize(self) -> None:
        self._cuda.Context.synchronize()

    def allocate(self, size: int) -> Memory:
        allocation = self._cuda.mem_alloc(max(size, 1))
        memory = Memory(int(allocation))
        self._free_after(memory, allocation.free)
        return memory

    def holds(self, address: int) -> bool:
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self._driver.cuPointerGetAttribute(attribute, address)
        return not status and not int(ordinal)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        if array.size:
            self._switch(self.stream)
            self._cuda.memcpy_htod_async(address, _as_bytes(array), self._stream)
            self._stream.synchronize()  # The array may be gone after this call.

    def download(self, address: int, array: NDArray[Any]) -> None:
        if array.size:
            self._switch(self.stream)
            self._cuda.memcpy_dtoh_async(_as_bytes(array), address, self._stream)
            self._stream.synchronize()

    def copier(self, size: int) -> Operation:
        def copy(addresses: Sequence[int]) -> None:
            self._cuda.memcpy_dtod_async(addresses[1], addresses[0], size, self._stream)

        return copy

    def load(self, ir: str, compilation: hloom.Compilation) -> Callable[[Launch], Operation]:
        module = None
        if "ptx_kernel" in ir:
            ptx = toolchain.to_ptx(ir, self.capability, compilation.flags)
            compilation.emit("ptx", ptx)
            cubin = toolchain.to_cubin(ptx, self.capability, compilation.flags)
            module = self._cuda.module_from_buffer(cubin.image)

        def launcher(launch: Launch) -> Operation:
            assert module is not None
            function = module.get_function(launch.kernel).prepare("P" * launch.arguments)
            grid, block = (launch.blocks, 1, 1), (launch.threads, 1, 1)

            def run(addresses: Sequence[int]) -> None:
                function.prepared_async_call(grid, block, self._stream, *addresses)

            self._free_after(run, lambda: module)  # It is unloaded with the last that holds it.
            return run

        return launcher

    @functools.cached_property
    def _cudnn(self) -> Cudnn:
        return Cudnn.on_stream(self.stream)

    @functools.cached_property
    def _cublas(self) -> Cublas:
        return Cublas(self.stream, self.allocate(Cublas.WORKSPACE_BYTES))

    def convolutions(
        self, call: ConvCall, *, deterministic: bool, named: str | None = None
    ) -> Iterator[Routine]:
        return self._cudnn.routines(call, deterministic=deterministic, named=named)

    def products(self, matmul: Matmul) -> list[Routine]:
        return self._cublas.routines(matmul)

    def perform(self, work: Work) -> None:
        self._switch(self.stream)
        work()

    def record(self, work: Work) -> Graph:
        driver = self._driver
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(driver.cuStreamBeginCapture(self._own, mode))
        try:
            work()
        finally:
            ended = driver.cuStreamEndCapture(self._own)
        graph = _checked(ended)
        try:
            ready = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            _checked(driver.cuGraphDestroy(graph))

        def replay() -> None:
            _checked(driver.cuGraphLaunch(ready, self._current_handle))

        self._free_after(replay, lambda: _checked(driver.cuGraphExecDestroy(ready)))
        return Graph(replay, self._graph_launcher, int(ready))

    def seconds(self, work: Work) -> float:
        """A graph leaves Python's own time out of it."""

        def repeated() -> None:
            for _ in range(_TIMED_REPEATS):
                work()

        self._switch(self.stream)
        replay, start, end = self.record(repeated).replay, self._cuda.Event(), self._cuda.Event()
        replay()
        start.record(self._stream)
        replay()
        end.record(self._stream).synchronize()
        return float(end.time_since(start)) / 1e3 / _TIMED_REPEATS


def _checked(returned: tuple[Any, ...]) -> Any:
    """NVIDIA's bindings return a status, followed by any result."""
    status = returned[0]
    if status:
        is_full = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        raise hloom.HloomError(_NO_MEMORY if is_full else f"the GPU failed: {status.name}")
    return returned[-1]


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)  # Types such as bfloat16 have no buffer format.
