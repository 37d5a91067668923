"""Loads and stores. A symbolic offset decides between scalar, vector, shuffle and gather."""

from __future__ import annotations

from collections.abc import Sequence

from hloom.codegen.index import Index
from hloom.codegen.kernel import Kernel
from hloom.codegen.minifloats import FORMATS
from hloom.codegen.values import POINTER, Value, concatenate, llvm_type, type_suffix
from hloom.hlo import DType

_STORED_AS = {DType.PRED: DType.U8, DType.BF16: DType.U16} | {
    dtype: DType.U8 for dtype in DType if 0 < dtype.bits < 8 or dtype in FORMATS
}
_LONGEST_SKIP = 4  # Loading a few elements that nobody wants is cheaper than a gather.


def register_type(dtype: DType) -> DType:
    """The type in which values of `dtype` are computed. Narrow floats are held as f32."""
    if dtype.is_integer and dtype.bits < 8:
        return DType.S8 if dtype.is_signed else DType.U8
    return DType.F32 if dtype.is_float and dtype.bits < 32 else dtype


def from_bits(stored: Value, dtype: DType) -> Value:
    """Turn the bits of a `dtype` value, held in any type of that width, into a register value."""
    if dtype is DType.BF16:
        return (stored.view(DType.U16).to(DType.U32) << 16).view(DType.F32)
    if dtype in FORMATS:
        return FORMATS[dtype].decode(stored.view(DType.U8))
    if 0 < dtype.bits < 8:
        return stored.view(register_type(dtype)) << 8 - dtype.bits >> 8 - dtype.bits
    return stored.to(dtype) if dtype is DType.PRED else stored.view(dtype).to(register_type(dtype))


def to_bits(value: Value, dtype: DType) -> Value:
    """The inverse of `from_bits`, for a value that `dtype` holds exactly."""
    if dtype is DType.BF16:
        return (value.view(DType.U32) >> 16).to(DType.U16)
    if dtype in FORMATS:
        return FORMATS[dtype].encode(value)
    if 0 < dtype.bits < 8:
        return value.view(DType.U8) & (1 << dtype.bits) - 1
    return value.to(_STORED_AS.get(dtype, dtype))


class Buffer:
    """Elements of one type in memory, addressed by flat offset.

    Loads from a `readonly` buffer are shared and hoisted out of loops. `size`, the number of
    elements, is needed only for guarded loads.
    """

    def __init__(
        self, pointer: Value, dtype: DType, size: int = 0, *, readonly: bool = False
    ) -> None:
        self.pointer, self.dtype, self.size, self.readonly = pointer, dtype, size, readonly
        self._kernel = pointer.kernel
        self.stored = _STORED_AS.get(dtype, dtype)
        self._alignment = 8 if dtype is POINTER else dtype.itemsize

    @staticmethod
    def on_stack(k: Kernel, dtype: DType, size: int) -> Buffer:
        return Buffer(k.stack(_STORED_AS.get(dtype, dtype), size), dtype, size)

    def address(self, offset: Index | Value | int) -> Value:
        """The address of an element, built so that a loop adds only the part that it changes."""
        k, pointer = self._kernel, self.pointer
        if isinstance(offset, Value):
            steps = [offset]
        else:
            offset = Index.of(offset)
            steps = [k.value(Index(0, offset.terms))] if offset.terms else []
            steps += [k.value(offset.constant)] if offset.constant else []
        for step in steps:
            operands = [pointer, step, llvm_type(self.stored)]
            pointer = k.pure("offset", POINTER, max(pointer.lanes, step.lanes), operands)
        return pointer

    def __getitem__(self, offset: Index | int) -> Value:
        return self.load(Index.of(offset))

    def __setitem__(self, offset: Index | int, value: Value) -> None:
        offset = Index.of(offset)
        if value.dtype is not register_type(self.dtype):
            raise TypeError(f"cannot store {value.dtype} in a buffer of {self.dtype}")
        stored = to_bits(value, self.dtype).splat(offset.lanes)
        if (split := offset.split_lanes()) is None:
            offsets = self._kernel.value(offset)
            for lane in range(offset.lanes):
                self._write(self.address(offsets.lane(lane)), stored.lane(lane))
            return
        base, own = split
        lane_at = {place: lane for lane, place in enumerate(own)}
        runs = _runs(own, 1)
        stored = _permute(stored, [lane_at[place] for run in runs for place in run])
        done = 0
        for run in runs:
            self._write(
                self.address(base + run.start), stored.shuffle(range(done, done + len(run)))
            )
            done += len(run)

    def load(self, offset: Index, guard: Value | None = None) -> Value:
        """Read elements. Where `guard` is false the offset may be wild, and gives garbage."""
        if offset.low >= 0 and offset.high < self.size:
            guard = None
        elif guard is not None and offset.lanes == 1:
            guard = guard.any()
        return from_bits(self._load(offset, guard), self.dtype)

    def load_atomic(self, offset: Index | int) -> Value:
        k, element = self._kernel, llvm_type(self.stored)
        code = k.builder.load_atomic(
            self.address(offset).ir, "seq_cst", self._alignment, typ=element
        )
        return k.wrap(code, self.dtype)

    def update_atomic(self, operation: str, offset: Index | int, value: Value | int) -> Value:
        """Apply one of LLVM's `atomicrmw` operations, such as "add", and return the old value."""
        k = self._kernel
        operand = value if isinstance(value, Value) else k.constant(value, self.dtype)
        code = k.builder.atomic_rmw(operation, self.address(offset).ir, operand.ir, "seq_cst")
        return k.wrap(code, self.dtype)

    def shifted(self, offset: Index | int) -> Buffer:
        """The part that begins at `offset`."""
        return Buffer(self.address(offset), self.dtype, readonly=self.readonly)

    def prefetch(self, offset: Index | int, *, locality: int = 2) -> None:
        """Ask for a cache line: locality 3 is the first-level cache, and 2 the second."""
        k = self._kernel
        hints = (k.constant(n, DType.S32) for n in (0, locality, 1))
        k.call("llvm.prefetch.p0", self.address(offset), *hints)

    def _load(self, offset: Index, guard: Value | None) -> Value:
        k, split = self._kernel, offset.split_lanes()
        if split is not None:
            base, own = split
            runs = _runs(own, _LONGEST_SKIP)
            if guard is None:
                runs = self._whole_records(base, own) or runs
                where = {p: i for i, p in enumerate(p for run in runs for p in run)}
                loaded = [self._read(self.address(base + run.start), len(run)) for run in runs]
                return _permute(concatenate(loaded), [where[place] for place in own])
            (run, *others), order = runs, [place - runs[0].start for place in own]
            if not others and guard.lanes == 1 and len(run) <= self.size:
                start = k.select(guard, k.value(base + run.start), 0)
                return self._read(self.address(start), len(run)).shuffle(order)
            if len(own) > 1 and own == tuple(run):
                return self._masked("load", self.address(base + run.start), guard.splat(len(own)))
        offsets = k.value(offset) if guard is None else k.select(guard, k.value(offset), 0)
        if offsets.lanes == 1:
            return self._read(self.address(offsets), 1)
        return self._masked(
            "gather", self.address(offsets), k.constant(1, DType.PRED, offsets.lanes)
        )

    def _whole_records(self, base: Index, own: Sequence[int]) -> list[range]:
        """Cover one field of short records by whole records, which LLVM picks apart well."""
        stride = own[-1] // max(len(own) - 1, 1)
        if not 1 < stride <= _LONGEST_SKIP or list(own) != list(
            range(0, stride * len(own), stride)
        ):
            return []
        run = range(-(base.constant % stride), stride * len(own) - base.constant % stride)
        return [run] if base.low + run.start >= 0 and base.high + run.stop <= self.size else []

    def _read(self, address: Value, lanes: int) -> Value:
        k, operands = self._kernel, ["", self._alignment, llvm_type(self.stored, lanes)]
        if self.readonly:
            return k.pure("load", self.stored, lanes, [address, *operands])
        return k.wrap(k.builder.load(address.ir, *operands), self.stored, lanes)

    def _write(self, address: Value, stored: Value) -> None:
        self._kernel.builder.store(stored.ir, address.ir, self._alignment)

    def _masked(self, kind: str, address: Value, mask: Value) -> Value:
        k, dtype, lanes = self._kernel, self.stored, mask.lanes
        name = (
            f"llvm.masked.{kind}.{type_suffix(dtype, lanes)}.{type_suffix(POINTER, address.lanes)}"
        )
        alignment = k.constant(self._alignment, DType.S32)
        arguments = [address, alignment, mask, k.constant(0, dtype, lanes)]
        if self.readonly:
            return k.pure_call(name, dtype, lanes, arguments)
        return k.call(name, *arguments, result=dtype, lanes=lanes)


def _runs(offsets: Sequence[int], longest_step: int) -> list[range]:
    """Cover the offsets with as few ranges as can be, given the longest step within one."""
    runs: list[range] = []
    for place in sorted(set(offsets)):
        if runs and place - runs[-1][-1] <= longest_step:
            runs[-1] = range(runs[-1].start, place + 1)
        else:
            runs.append(range(place, place + 1))
    return runs


def _permute(value: Value, order: list[int]) -> Value:
    """Shuffle, taking a square transposition in the log2(side) steps that LLVM does not find."""
    count = value.lanes
    side = round(count**0.5)
    if (
        side < 4
        or side & (side - 1)
        or order != [i % side * side + i // side for i in range(count)]
    ):
        return value.shuffle(order)
    rows = [value.shuffle(range(i * side, (i + 1) * side)) for i in range(side)]
    block = 1
    while block < side:
        # Swap the off-diagonal blocks of this size between each pair of rows.
        low = [i + side - block if i & block else i for i in range(side)]
        high = [i + block for i in low]
        for i in (i for i in range(side) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = a.shuffle(low, b), a.shuffle(high, b)
        block *= 2
    return concatenate(rows)
