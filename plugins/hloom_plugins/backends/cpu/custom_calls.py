"""Calls from the schedule to a plugin's native kernel or Python function."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo, runtime
from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import Buffer
from hloom.codegen.native import Target
from hloom.codegen.values import POINTER, Value
from hloom_plugins.backends.cpu import float_mode
from hloom_plugins.backends.cpu.image import Unbound


class ExternalCall:
    def __init__(self, inst: hlo.Instruction, callee: Unbound | runtime.HostCall) -> None:
        self.callee = callee
        self.entry = runtime.Buffer(16, "constant")
        """Gets the function's address and its context on loading, so the code holds neither."""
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
        function, context = (Buffer(entry, POINTER)[word] for word in range(2))
        status = k.call(function, table.pointer, context, result=hlo.DType.S32)
        float_mode.write(k, target, mode)
        return status.differs(0)
