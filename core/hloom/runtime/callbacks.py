"""Custom calls as C functions, `int32 kernel(void **buffers)`, and the errors that they leave."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hloom.errors import HloomError, PluginError
from hloom.framework.blame import blame

if TYPE_CHECKING:
    from hloom import hlo
    from hloom.evaluator.custom_calls import CustomCalls

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))

# Not a `threading.local`: on a thread that Python did not start, one lasts for a single callback.
_failures: dict[int, BaseException] = {}


class HostCall:
    """A custom call's native kernel, or else a callback into its Python function.

    `address`, and the `context` to pass after the buffers, are valid while this object lives.
    """

    def __init__(self, inst: hlo.Instruction, calls: CustomCalls) -> None:
        target = inst.attr("custom_call_target")
        with blame(f"the native kernel of the custom call '{target}'", prefix=False):
            native = calls.native[target](inst) if target in calls.native else None
            native, self._context = native if isinstance(native, tuple) else (native, None)
            self.context = 0 if self._context is None else ctypes.addressof(self._context)
            self._function = _callback(inst, calls) if native is None else native
            self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0
            if isinstance(native, str | bytes) or not self.address:
                raise PluginError(
                    f"the native kernel of the custom call '{target}': "
                    f"expected a ctypes function or an address, not {native!r}"
                )


def leave_failure(error: BaseException) -> None:
    """Keep an error that cannot travel through native code, for `take_failure`."""
    _failures[threading.get_ident()] = error


def take_failure() -> BaseException:
    """Why the program that this thread has just run reported that a custom call failed."""
    unknown = HloomError("the native kernel of a custom call reported a failure")
    return _failures.pop(threading.get_ident(), unknown)


def _callback(inst: hlo.Instruction, calls: CustomCalls) -> Any:
    import numpy as np

    def call(buffers: Any) -> int:
        addresses = (buffers[number] for number in range(1 << 62))
        try:
            # Copies, since a function or its traceback may hold on to them.
            operands = [_copied(_views(x.shape, addresses)) for x in inst.operands]
            with calls.active(), np.errstate(all="ignore"):
                _assign(_views(inst.shape, addresses), calls.evaluate(inst, operands))
        except BaseException as error:  # noqa: BLE001  (Raised again once native code returns.)
            leave_failure(error)
            return 1
        return 0

    return _KERNEL(call)


def _views(shape: hlo.Shape, addresses: Iterator[int]) -> Any:
    import numpy as np

    if shape.is_tuple:
        return tuple(_views(part, addresses) for part in shape.elements)
    if not shape.is_array:
        return np.zeros(0, bool)
    memory: Any = (ctypes.c_char * shape.byte_size).from_address(next(addresses) or 0)
    strides = [stride * shape.dtype.itemsize for stride in shape.strides]
    return np.ndarray(shape.dims, shape.dtype.numpy, memory if shape.size else None, 0, strides)


def _copied(value: Any) -> Any:
    return tuple(map(_copied, value)) if isinstance(value, tuple) else value.copy(order="K")


def _assign(target: Any, value: Any) -> None:
    if isinstance(target, tuple):
        for pair in zip(target, value, strict=True):
            _assign(*pair)
    else:
        target[...] = value
