"""The time, for generated code."""

import time

from hloom.codegen.kernel import INDEX, Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.values import Value
from hloom.hlo import DType


def nanoseconds(k: Kernel) -> Value:
    timespec = Buffer.on_stack(k, INDEX, 2)
    k.call("clock_gettime", k.constant(time.CLOCK_MONOTONIC, DType.S32), timespec.pointer)
    return timespec[0] * 10**9 + timespec[1]
