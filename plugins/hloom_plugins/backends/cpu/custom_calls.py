"""Calls from the schedule to a plugin's native kernel or Python function."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import hloom
from hloom import hlo, runtime
from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.native import Target
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu import float_mode


class ExternalCall:
    def __init__(self, inst: hlo.Instruction, calls: hloom.CustomCalls) -> None:
        self._call = runtime.HostCall(inst, calls)
        address = np.array([self._call.address], np.uint64)
        self.entry = runtime.Buffer(address.nbytes, "constant", contents=address)
        """Holds the function's address, which thus stays out of the generated code."""
        shapes = (*(x.shape for x in inst.operands), inst.shape)
        self._is_array = [leaf.is_array for shape in shapes for _, leaf in shape.leaves()]

    def buffers(self, run: runtime.Run) -> list[runtime.Buffer]:
        pairs = zip([*run.operands, *run.results], self._is_array, strict=True)
        return [self.entry, *(buffer for buffer, is_array in pairs if is_array)]

    @staticmethod
    def emit(k: Kernel, target: Target, addresses: Sequence[Value]) -> Value:
        """Call with the addresses of `buffers`, and return whether the call failed."""
        entry, *arrays = addresses
        table = Buffer.on_stack(k, POINTER, max(len(arrays), 1))
        for number, address in enumerate(arrays):
            table[number] = address
        mode = float_mode.read(k, target)  # Other people's code expects denormals to work.
        float_mode.write(k, target, float_mode.flushing(target, mode, flush=False))
        status = k.call(Buffer(entry, POINTER)[0], table.pointer, result=hlo.DType.S32)
        float_mode.write(k, target, mode)
        return status.differs(0)
