"""What a GPU thread can do besides computing: know its place, share memory, wait and exchange."""

from __future__ import annotations

import functools
from collections.abc import Callable

from llvmlite import ir

from hloom.codegen.index import Index
from hloom.codegen.kernel import Kernel
from hloom.codegen.memory import Buffer, from_bits, register_type, to_bits
from hloom.codegen.values import POINTER, UNSIGNED, Value, concatenate, llvm_type
from hloom.hlo import DType

WARP = 32
ALIGNMENT = 16
"""Of every buffer, in bytes. It is also the widest load."""
SHARED_BYTES = 48 << 10

_SHARED_SPACE = 3
_RELAXED = 'syncscope("device") monotonic'
_LIBDEVICE = {
    **{name: name for name in ("acos", "acosh", "asin", "asinh", "atan2", "atanh", "cbrt", "cosh")},
    **{name: name for name in ("erf", "exp2", "log", "log2", "rsqrt", "sinh", "tan", "tanh")},
    "cosine": "cos",
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "power": "pow",
    "remainder": "fmod",
    "sine": "sin",
}


def _libdevice(name: str, *operands: Value) -> Value:
    x = operands[0]
    symbol = f"__nv_{name}{'f' if x.dtype is DType.F32 else ''}"
    lanes = ([operand.lane(i) for operand in operands] for i in range(x.lanes))
    return concatenate([x.kernel.pure_call(symbol, x.dtype, 1, lane) for lane in lanes])


def _logistic(x: Value) -> Value:
    small = _libdevice("exp", -abs(x))  # It cannot overflow, so tiny results stay accurate.
    return x.kernel.select(x < 0, small, 1) / (1 + small)


FLOAT_OPS: dict[str, Callable[..., Value]] = {
    "logistic": _logistic,
    **{opcode: functools.partial(_libdevice, name) for opcode, name in _LIBDEVICE.items()},
}


class DeviceBuffer(Buffer):
    """A GPU moves a vector at once only if it is aligned, and has no masked loads."""

    def load(self, offset: Index, guard: Value | None = None) -> Value:
        k = self.pointer.kernel
        if offset.low >= 0 and offset.high < self.size:
            guard = None
        elif guard is not None and offset.lanes == 1:
            guard = guard.any()
        pieces = self._pieces(offset, may_be_wide=guard is None or guard.lanes == 1)
        loaded = []
        for number, (start, count) in enumerate(pieces):
            safe = start if guard is None else k.select(guard.lane(number), start, 0)
            address = self.address(safe)
            details = ["", count * self.dtype.itemsize, llvm_type(self.stored, count)]
            loaded.append(
                k.pure("load", self.stored, count, [address, *details])
                if self.readonly
                else k.wrap(k.builder.load(address.ir, *details), self.stored, count)
            )
        return from_bits(concatenate(loaded), self.dtype)

    def __setitem__(self, offset: Index | int, value: Value) -> None:
        offset, done = Index.of(offset), 0
        stored = to_bits(value, self.dtype).splat(offset.lanes)
        for start, count in self._pieces(offset, may_be_wide=True):
            part, address = stored.shuffle(range(done, done + count)), self.address(start)
            value.kernel.builder.store(part.ir, address.ir, count * self.dtype.itemsize)
            done += count

    def apply_atomically(self, operation: str, offset: Index, value: Value) -> None:
        """Apply one of LLVM's `atomicrmw` operations."""
        value.kernel.builder.atomic_rmw(operation, self.address(offset).ir, value.ir, _RELAXED)

    def change_atomically(self, offset: Index, change: Callable[[Value], Value]) -> None:
        """Replace an element by a function of itself, trying until no other thread interferes."""
        k, address, bits = self.pointer.kernel, self.address(offset), UNSIGNED[self.dtype.bits]
        seen = k.variable(to_bits(self[offset], self.dtype).view(bits))
        with k.repeat() as continue_if:
            old = seen.value
            new = to_bits(change(from_bits(old, self.dtype)), self.dtype).view(bits)
            outcome = k.builder.cmpxchg(address.ir, old.ir, new.ir, _RELAXED, "monotonic")
            seen.value = found = k.wrap(k.builder.extract_value(outcome, 0), bits)
            continue_if(found.differs(old))

    def _pieces(self, offset: Index, *, may_be_wide: bool) -> list[tuple[Value, int]]:
        """The start and length of each access."""
        k, split = self.pointer.kernel, offset.split_lanes()
        if split is None:
            return [(k.value(offset).lane(i), 1) for i in range(offset.lanes)]
        base, own = split
        width = min(len(own), ALIGNMENT // self.dtype.itemsize)
        is_wide = (
            may_be_wide
            and own == tuple(range(len(own)))
            and len(own).bit_count() == 1
            and len(own) <= self.size
            and base % width == Index(0)
        )
        width = width if is_wide else 1
        return [(k.value(base + place), width) for place in own[::width]]


class Threads:
    """One thread's view of a launch of `blocks` blocks of `count` threads each."""

    def __init__(self, k: Kernel, blocks: int, count: int) -> None:
        self.k, self.count, self.has_barrier = k, count, False
        self.scope = k.scope
        """Where all the threads run, under no condition."""
        self.block = self._register("ctaid", blocks)
        self.thread = self._register("tid", count)
        self.number = self.block * count + self.thread
        """Its place in the whole launch."""

    def shared(self, dtype: DType, size: int) -> DeviceBuffer:
        """Reserve memory that a block's threads have in common, for values in registers."""
        k, dtype = self.k, register_type(dtype)
        module, layout = k.code.module, ir.ArrayType(ir.IntType(8), size * dtype.itemsize)
        data = ir.GlobalVariable(module, layout, f"shared{len(module.globals)}", _SHARED_SPACE)
        data.linkage, data.align = "internal", ALIGNMENT
        with k.within(k.outermost):
            pointer = k.wrap(k.builder.addrspacecast(data, llvm_type(POINTER)), POINTER)
        return DeviceBuffer(pointer, dtype, size)

    def barrier(self) -> None:
        """Wait for the whole block. Each of its threads must come here."""
        self.has_barrier = True
        self.k.call("llvm.nvvm.barrier0")

    def shuffle(self, value: Value, source: Value) -> Value:
        """What another thread of this warp passes. Each of the warp's threads must come here."""
        k, dtype = self.k, value.dtype
        if value.lanes > 1:
            return concatenate([self.shuffle(value.lane(i), source) for i in range(value.lanes)])
        bits = to_bits(value, dtype).view(UNSIGNED[dtype.bits])
        result = k.constant(0, bits.dtype)
        everyone, last = k.constant(-1, DType.U32), k.constant(WARP - 1, DType.U32)
        for shift in range(0, dtype.bits, 32):
            word, lane = (bits >> shift).to(DType.U32), source.to(DType.U32) & last
            word = k.call(
                "llvm.nvvm.shfl.sync.idx.i32", everyone, word, lane, last, result=word.dtype
            )
            result |= word.to(bits.dtype) << shift
        return from_bits(result, dtype)

    def _register(self, name: str, limit: int) -> Index:
        value = self.k.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", result=DType.U32)
        # The mask tells LLVM the range, which lets it compute most addresses in 32 bits.
        return self.k.bind(value & (1 << (limit - 1).bit_length()) - 1, 0, limit - 1)
