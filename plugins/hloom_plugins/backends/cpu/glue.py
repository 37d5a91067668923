"""Native code that knows CPython.

`int32 call(function, context, arrays)` calls a `NativeEntry` on a tuple of contiguous NumPy arrays.

`int32 poll()` runs Python's signal handlers, and returns 1 if one raised an exception. Python
raises that again as soon as it runs. As in Python, only the main thread gets signals.
"""

from __future__ import annotations

import functools

from hloom.codegen import native
from hloom.codegen.kernel import INDEX, Code, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import POINTER
from hloom.hlo import DType
from hloom_plugins.backends.cpu import clock

_MAIN_THREAD, _LAST_POLL, _EXCEPTION = range(3)  # The words of the state. An exception takes three.
_POLL_NANOSECONDS = 50_000_000  # Python's lock can take 5 ms to get.

# In words. A tuple's length and a NumPy array's address both come first after the object's header.
_FIRST_FIELD, _FIRST_ITEM = object.__basicsize__ // 8, tuple.__basicsize__ // 8


@functools.cache
def object_code() -> bytes:
    return native.compile_object(_emit(), native.host())


def _emit() -> Code:
    code = Code("glue")
    memory = code.data((_EXCEPTION + 3) * 8)
    with code.function("call", [POINTER] * 3, DType.S32, exported=True) as k:
        _emit_call(k)
    with code.function("set_main_thread", [INDEX], exported=True) as k:
        Buffer(k.address_of(memory), INDEX)[_MAIN_THREAD] = k.arguments[0]
    with code.function("raise_again", [POINTER], DType.S32) as k:
        exception = Buffer(k.arguments[0], POINTER)
        k.call("PyErr_Restore", *(exception[i] for i in range(3)))
        exception[0] = k.constant(0, POINTER)
        k.finish(k.constant(-1, DType.S32))
    with code.function("poll", [], DType.S32, exported=True) as k:
        _emit_poll(k, Buffer(k.address_of(memory), INDEX))
    return code


def _emit_call(k: Kernel) -> None:
    function, context, arrays = k.arguments
    count, status = Buffer(arrays, INDEX)[_FIRST_FIELD], k.variable(k.constant(1, DType.S32))
    addresses = k.call("calloc", count + 2, k.constant(8), result=POINTER)
    with k.when(addresses.differs(0)):
        with k.loop(k.bind(count, 0, 1 << 32)) as i:
            array = Buffer(arrays, POINTER)[i + _FIRST_ITEM]
            Buffer(addresses, POINTER)[i] = Buffer(array, POINTER)[_FIRST_FIELD]
        status.value = k.call(function, context, addresses, result=DType.S32)
        k.call("free", addresses)
    k.finish(status.value)


def _emit_poll(k: Kernel, state: Buffer) -> None:
    raised = k.variable(k.constant(0, DType.PRED))
    with k.when(k.call("pthread_self", result=INDEX).equals(state[_MAIN_THREAD])):
        now = clock.nanoseconds(k)
        raised.value = state[_EXCEPTION].differs(0)  # Python has not run since the last one.
        with k.when(~raised.value & (now - state[_LAST_POLL] > _POLL_NANOSECONDS)):
            state[_LAST_POLL] = now
            lock = k.call("PyGILState_Ensure", result=DType.S32)
            raised.value = k.call("PyErr_CheckSignals", result=DType.S32).differs(0)
            with k.when(raised.value):
                # The caller may be XLA, which would not expect an exception to be set.
                k.call("PyErr_Fetch", *(state.address(_EXCEPTION + i) for i in range(3)))
                k.call("Py_AddPendingCall", k.address_of("raise_again"), state.address(_EXCEPTION))
            k.call("PyGILState_Release", lock)
    k.finish(raised.value.to(DType.S32))
