"""The XLA FFI handler that runs native programs on JAX's own buffers.

XLA never forgets a handler, so one serves all programs and finds them in a table. A program's key
is its content hash with the low bits replaced by its slot. A call that has outlived its program,
say by being serialized, therefore fails instead of running another.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from typing import Any

import jax

import hloom
from hloom import runtime
from hloom.codegen import native

TARGET = "hloom"
SLOTS = 1 << 16

_NOT_FOUND, _RESOURCE_EXHAUSTED, _INTERNAL = 5, 8, 13
_TOKEN = 17
_CALL_FAILED = 2
_INTERRUPTED = 3  # No error for XLA, which would hide the exception that Python is about to raise.
_MISSING = "hloom: this process has not compiled the program that was called"
_NO_MEMORY = "hloom: out of memory"

# The types mirror xla/ffi/api/c_api.h, version 0.3, as far as the handler reads them.
_HANDLER = f"""
%Version = type {{ i64, ptr, i32, i32 }}
%Metadata = type {{ i64, %Version }}
%Extension = type {{ i64, i32, ptr, ptr }}
%Api = type {{ i64, ptr, %Version, ptr, ptr, ptr, ptr, ptr, ptr }}
%StreamArgs = type {{ i64, ptr, ptr, ptr }}
%ErrorArgs = type {{ i64, ptr, ptr, i32 }}
%Buffer = type {{ i64, ptr, i32, ptr }}
%Buffers = type {{ i64, ptr, i64, ptr, ptr }}
%Scalar = type {{ i32, ptr }}
%Attributes = type {{ i64, ptr, i64, ptr, ptr, ptr }}
%Frame = type {{ i64, ptr, ptr, ptr, i32, %Buffers, %Buffers, %Attributes }}
%Slot = type {{ i64, ptr, ptr }}

@table = global [{SLOTS} x %Slot] zeroinitializer
@report = global ptr null
@missing = private constant [{len(_MISSING) + 1} x i8] c"{_MISSING}\\00"
@no_memory = private constant [{len(_NO_MEMORY) + 1} x i8] c"{_NO_MEMORY}\\00"

define ptr @cpu(ptr %frame) {{
  %error = call ptr @handle(ptr %frame, i1 false)
  ret ptr %error
}}

define ptr @cuda(ptr %frame) {{
  %error = call ptr @handle(ptr %frame, i1 true)
  ret ptr %error
}}

define private ptr @handle(ptr %frame, i1 %has_stream) {{
entry:
  %extension.p = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.p
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %call, label %extended
extended:
  %type.p = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type.p
  %is_query = icmp eq i32 %type, 1
  br i1 %is_query, label %query, label %call
query:
  %metadata.p = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.p
  %version.p = getelementptr %Metadata, ptr %metadata, i32 0, i32 1
  store %Version {{ i64 24, ptr null, i32 0, i32 3 }}, ptr %version.p
  ret ptr null
call:
  br i1 %has_stream, label %ask, label %execute
ask:
  %frame.api.p = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %frame.context.p = getelementptr %Frame, ptr %frame, i32 0, i32 3
  %api = load ptr, ptr %frame.api.p
  %context = load ptr, ptr %frame.context.p
  %args = insertvalue %StreamArgs {{ i64 32, ptr null, ptr null, ptr null }}, ptr %context, 2
  %args.p = alloca %StreamArgs
  store %StreamArgs %args, ptr %args.p
  %get.p = getelementptr %Api, ptr %api, i32 0, i32 8
  %get = load ptr, ptr %get.p
  %refusal = call ptr %get(ptr %args.p)
  %given.p = getelementptr %StreamArgs, ptr %args.p, i32 0, i32 3
  %given = load ptr, ptr %given.p
  %is_given = icmp eq ptr %refusal, null
  br i1 %is_given, label %execute, label %refused
refused:
  ret ptr %refusal
execute:
  %stream = phi ptr [ null, %call ], [ %given, %ask ]
  %error = call ptr @execute(ptr %frame, ptr %stream)
  ret ptr %error
}}

define private ptr @execute(ptr %frame, ptr %stream) {{
entry:
  %attributes.p = getelementptr %Frame, ptr %frame, i32 0, i32 7, i32 5
  %attributes = load ptr, ptr %attributes.p
  %scalar = load ptr, ptr %attributes
  %key.pp = getelementptr %Scalar, ptr %scalar, i32 0, i32 1
  %key.p = load ptr, ptr %key.pp
  %key = load i64, ptr %key.p
  %index = and i64 %key, {SLOTS - 1}
  %slot.p = getelementptr %Slot, ptr @table, i64 %index
  %slot = load %Slot, ptr %slot.p
  %slot.key = extractvalue %Slot %slot, 0
  %is_found = icmp eq i64 %slot.key, %key
  br i1 %is_found, label %run, label %fail
run:
  %arguments.p = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %results.p = getelementptr %Frame, ptr %frame, i32 0, i32 6
  %arguments = load %Buffers, ptr %arguments.p
  %results = load %Buffers, ptr %results.p
  %arguments.size = extractvalue %Buffers %arguments, 2
  %results.size = extractvalue %Buffers %results, 2
  %size = add i64 %arguments.size, %results.size
  %words = add i64 %size, 1
  %addresses = alloca ptr, i64 %words
  %rest = call ptr @gather(%Buffers %arguments, ptr %addresses)
  %stream.p = call ptr @gather(%Buffers %results, ptr %rest)
  store ptr %stream, ptr %stream.p
  %function = extractvalue %Slot %slot, 1
  %context = extractvalue %Slot %slot, 2
  %status = call i32 %function(ptr %context, ptr %addresses)
  switch i32 %status, label %fail [
    i32 0, label %done
    i32 {_INTERRUPTED}, label %done
    i32 {_CALL_FAILED}, label %call_failed
  ]
call_failed:
  %report = load ptr, ptr @report
  %reported = call ptr %report(ptr @create_error, ptr %frame)
  ret ptr %reported
done:
  ret ptr null
fail:
  %message = phi ptr [ @missing, %entry ], [ @no_memory, %run ]
  %code = phi i32 [ {_NOT_FOUND}, %entry ], [ {_RESOURCE_EXHAUSTED}, %run ]
  %error = call ptr @create_error(ptr %frame, ptr %message, i32 %code)
  ret ptr %error
}}

; Lists the addresses of all but tokens, and returns the end of the list.
define private ptr @gather(%Buffers %list, ptr %addresses) {{
entry:
  %size = extractvalue %Buffers %list, 2
  %buffers = extractvalue %Buffers %list, 4
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %next, %body ]
  %address.p = phi ptr [ %addresses, %entry ], [ %following.p, %body ]
  %more = icmp slt i64 %i, %size
  br i1 %more, label %body, label %done
body:
  %buffer.p = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer.p
  %data.p = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.p
  store ptr %data, ptr %address.p
  %type.p = getelementptr %Buffer, ptr %buffer, i32 0, i32 2
  %type = load i32, ptr %type.p
  %is_array = icmp ne i32 %type, {_TOKEN}
  %step = zext i1 %is_array to i64
  %following.p = getelementptr ptr, ptr %address.p, i64 %step
  %next = add i64 %i, 1
  br label %test
done:
  ret ptr %address.p
}}

define private ptr @create_error(ptr %frame, ptr %message, i32 %code) {{
  %with_message = insertvalue %ErrorArgs {{ i64 28, ptr null, ptr null, i32 0 }}, ptr %message, 2
  %args = insertvalue %ErrorArgs %with_message, i32 %code, 3
  %args.p = alloca %ErrorArgs
  store %ErrorArgs %args, ptr %args.p
  %api.p = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.p
  %create.p = getelementptr %Api, ptr %api, i32 0, i32 4
  %create = load ptr, ptr %create.p
  %error = call ptr %create(ptr %args.p)
  ret ptr %error
}}
"""

_CREATE_ERROR = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32)

_lock = threading.Lock()


class _Slot(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_uint64),
        ("function", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
    )


class Program:
    """Makes a native executable callable by XLA under `key`, for as long as this object lives."""

    def __init__(self, executable: hloom.Executable, digest: bytes) -> None:
        assert executable.native is not None
        self._executable = executable
        content = int.from_bytes(digest[:7]) | SLOTS  # Never zero, which marks a free slot.
        with _lock:
            table = _table()
            indices = ((content + step) % SLOTS for step in range(SLOTS))
            index = next((i for i in indices if not table[i].key), None)
            if index is None:
                raise hloom.HloomError(f"hloom.jit cannot keep over {SLOTS} programs at once")
            self.key = content - content % SLOTS + index
            table[index] = _Slot(self.key, *executable.native[:2])
        weakref.finalize(self, setattr, table[index], "key", 0).atexit = False

    def __call__(self) -> None:
        """Never called: XLA only insists that what it holds is callable."""


def _report_failure(create_error: Any, frame: int) -> Any:
    """Hand XLA the error that a custom call has left on this thread."""
    error = runtime.take_failure()
    return create_error(
        frame, f"hloom: {str(error) or repr(error)}".encode(errors="replace"), _INTERNAL
    )


_REPORT = ctypes.CFUNCTYPE(ctypes.c_void_p, _CREATE_ERROR, ctypes.c_void_p)(_report_failure)


@functools.cache
def _table() -> ctypes.Array[_Slot]:
    """Register the handler, and return its table."""
    # Each process compiles this, even with a warm cache, and optimizing would save nanoseconds.
    library = native.load(_HANDLER, opt_level=0).kept_forever()
    report = ctypes.c_void_p.from_address(library.address("report"))
    report.value = ctypes.cast(_REPORT, ctypes.c_void_p).value
    for platform, name in ("cpu", "cpu"), ("cuda", "CUDA"):  # The second waits for JAX's plugin.
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.address(platform)), name)
    return (_Slot * SLOTS).from_address(library.address("table"))
