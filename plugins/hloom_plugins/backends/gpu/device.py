"""All that the back end asks of a GPU. The real one and the emulator both implement it."""

from __future__ import annotations

import abc
import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import hloom

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hloom_plugins.backends.gpu.matmuls import Matmul
    from hloom_plugins.convolution import ConvCall

Operation = Callable[[Sequence[int]], None]
"""Queues work on the buffers at these addresses: operands, then results, then scratch."""
Work = Callable[[], None]
"""Queues operations on addresses that it knows."""


class NoDeviceError(hloom.HloomError):
    """Something that a GPU needs is not there. The message gives the remedy."""


class Launch(NamedTuple):
    kernel: str
    blocks: int
    threads: int
    arguments: int


class Routine(NamedTuple):
    """One of a library's ways to run a call. Its last address is that of its scratch memory."""

    name: str
    run: Operation
    scratch_bytes: int = 0


class Memory:
    """A block on the device, which is freed some time after this object."""

    def __init__(self, address: int) -> None:
        self.address = address


class Graph:
    """Recorded work. Native code queues it with `int32 launcher(handle, stream)`."""

    def __init__(self, replay: Work, launcher: Any, handle: int) -> None:
        self.replay, self.handle = replay, handle
        self.launcher = ctypes.cast(launcher, ctypes.c_void_p).value or 0
        self._keeps_alive = launcher


class Turn(ctypes.Structure):
    """A reentrant lock. Native code takes it as the `pthread_mutex_t` that lies at its address."""

    _fields_ = (("_mutex", ctypes.c_uint64 * 8),)

    def __init__(self) -> None:
        self._lock, self._libc, self.depth = threading.RLock(), ctypes.CDLL(None), 0
        self._libc.pthread_mutex_init(ctypes.byref(self), None)

    def __enter__(self) -> None:
        self._lock.acquire()
        self.depth += 1
        if self.depth == 1:
            self._libc.pthread_mutex_lock(ctypes.byref(self))

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self._libc.pthread_mutex_unlock(ctypes.byref(self))
        self._lock.release()


class Device(abc.ABC):
    """Work runs in the order in which it is queued. Use the methods only inside `active`."""

    name: str
    """Tells apart the devices on which timings may differ."""
    platform: str
    """What JAX calls the memory that addresses refer to."""
    capability: float | None = None
    stream: int | None = None
    """The CUDA stream that others must wait for before they read a result."""

    def __init__(self) -> None:
        self.turn = Turn()
        """Held while the device is active."""
        self.last_stream = ctypes.c_uint64()
        """The stream that holds the end of all the work queued so far."""

    @abc.abstractmethod
    def active(self, stream: int | None = None) -> AbstractContextManager[None]:
        """Take the device for this thread. If given, `stream` is waited for, and waits in turn."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for all the work on the device, whoever queued it."""

    @abc.abstractmethod
    def allocate(self, size: int) -> Memory:
        """Reserve so many bytes, at an address that 256 divides."""

    @abc.abstractmethod
    def holds(self, address: int) -> bool:
        """Whether an address lies in this device's memory."""

    @abc.abstractmethod
    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Copy a contiguous array to the device."""

    @abc.abstractmethod
    def download(self, address: int, array: NDArray[Any]) -> None:
        """Fill a contiguous array from the device, once the queued work is done."""

    @abc.abstractmethod
    def copier(self, size: int) -> Operation:
        """Copies so many bytes from its first address to its second."""

    @abc.abstractmethod
    def load(self, ir: str, compilation: hloom.Compilation) -> Callable[[Launch], Operation]:
        """Compile and load the kernels in some LLVM IR."""

    @abc.abstractmethod
    def convolutions(
        self, call: ConvCall, *, deterministic: bool, named: str | None = None
    ) -> Iterator[Routine]:
        """Yield the ways to run a call, the most promising first. Each may take time to build."""

    @abc.abstractmethod
    def products(self, matmul: Matmul) -> list[Routine]:
        """The ways to multiply, the most promising first."""

    @abc.abstractmethod
    def perform(self, work: Work) -> None:
        """Queue the work, one operation at a time."""

    @abc.abstractmethod
    def record(self, work: Work) -> Graph:
        """Return a quicker way to queue the same work, which has been performed before."""

    @abc.abstractmethod
    def seconds(self, work: Work) -> float:
        """How long the work takes, which has been performed before."""
