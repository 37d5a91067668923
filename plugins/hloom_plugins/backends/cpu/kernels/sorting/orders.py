"""What is sorted in place of the operands: *items*, which hold an element's keys and its index."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from hloom import hlo
from hloom.codegen import elementwise, reducers
from hloom.codegen.memory import register_type
from hloom.codegen.reducers import Values
from hloom.codegen.values import UNSIGNED, Value
from hloom.hlo import DType


class Order(abc.ABC):
    columns: list[DType]
    """The types of an item's parts."""
    cycles: float
    """Roughly what it takes to put two vectors of items in order."""

    @abc.abstractmethod
    def item(self, elements: Values, index: Value) -> Values:
        """Make an item from one element of each operand and their index, a u32."""

    @abc.abstractmethod
    def precedes(self, a: Values, b: Values) -> Value:
        """Compare two items. Their indices break ties."""

    def index(self, item: Values) -> Value:
        return item[-1].to(DType.U32)

    def in_order(self, a: Values, b: Values) -> tuple[Values, Values]:
        first = chosen(self.precedes(b, a), b, a)
        return first, list(map(_other, a, b, first))


def _other(a: Value, b: Value, one: Value) -> Value:
    # Given a second select, LLVM would write the pair back with a masked store, which is slow.
    bits = a.dtype if a.dtype is DType.PRED else UNSIGNED[a.dtype.bits]
    return (a.view(bits) ^ b.view(bits) ^ one.view(bits)).view(a.dtype)


def chosen(condition: Value, if_true: Values, if_false: Values) -> Values:
    return [condition.kernel.select(condition, *x) for x in zip(if_true, if_false, strict=True)]


class ByComparator(Order):
    """Any order at all. Items hold the operands that the comparator reads."""

    def __init__(self, comparator: hlo.Computation) -> None:
        self._comparator, parameters = comparator, comparator.parameters
        self._read = sorted({x.attr("number") // 2 for x in parameters if x.users or x.is_root})
        self.columns = [*(register_type(parameters[2 * i].dtype) for i in self._read), DType.U32]
        self.cycles = len(comparator) + 3 * len(self.columns)

    def item(self, elements: Values, index: Value) -> Values:
        return [*(elements[i] for i in self._read), index]

    def precedes(self, a: Values, b: Values) -> Value:
        is_first = a[-1] < b[-1]
        return is_first ^ self.overtakes(chosen(is_first, b, a), chosen(is_first, a, b))

    def overtakes(self, later: Values, earlier: Values) -> Value:
        k = later[0].kernel
        arguments = [k.undefined(register_type(x.dtype)) for x in self._comparator.parameters]
        for column, operand in enumerate(self._read):
            arguments[2 * operand : 2 * operand + 2] = later[column], earlier[column]
        return reducers.call(k, self._comparator, arguments)[0]


class Key(NamedTuple):
    """A value that elements are ranked by."""

    source: hlo.Computation
    """Computes it, given each operand's element twice over, as a comparator would be."""
    order: str
    descending: bool

    def rank(self, elements: Values) -> Value:
        """An unsigned integer to ascend by, as wide as the key's register."""
        k, dtype = elements[0].kernel, self.source.root.dtype
        (x,) = reducers.call(k, self.source, [x for x in elements for _ in range(2)])
        if dtype.is_float:
            # Unless it is total, an order ties the zeros, and either puts NaNs last or leaves
            # their place open.
            x = x if self.order == "TOTAL" else elementwise.canonical(x)
            x = elementwise.total_order(x)
        x = x.to(DType.U8) << 7 if dtype is DType.PRED else x
        if x.dtype.is_signed:
            x = x.view(UNSIGNED[x.dtype.bits]) ^ 1 << x.dtype.bits - 1
        return ~x if self.descending else x


class Field(NamedTuple):
    """The bits of one of an item's columns that decide its rank."""

    column: int
    low: int
    bits: int


class ByKeys(Order):
    """Items are unsigned integers to compare in turn. The last key may share one with the index."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        widths = [register_type(key.source.root.dtype).itemsize * 8 for key in keys]
        self._is_packed = widths[-1] <= 32
        self.columns = [UNSIGNED[width] for width in widths]
        self.columns[-1:] = [DType.U64] if self._is_packed else [DType.U64, DType.U32]
        self.cycles = 5 * len(self.columns) - 2.5
        self.fields: list[Field] = []
        """From the most significant to the least."""
        for column, (key, width) in enumerate(zip(keys, widths, strict=True)):
            bits = _SIGNIFICANT.get(key.source.root.dtype, width)
            shares = self._is_packed and column == len(keys) - 1
            self.fields.append(Field(column, width - bits + 32 * shares, bits))

    def item(self, elements: Values, index: Value) -> Values:
        *ranks, last = (key.rank(elements).splat(index.lanes) for key in self._keys)
        if self._is_packed:
            return [*ranks, last.to(DType.U64) << 32 | index.to(DType.U64)]
        return [*ranks, last, index]

    def outranks(self, elements: Values, item: Values) -> Value:
        """A quicker `precedes`, for a single key and elements that come later than `item`."""
        (rank,) = (key.rank(elements) for key in self._keys)
        return rank < (item[0] >> 32 * self._is_packed).to(rank.dtype)

    def precedes(self, a: Values, b: Values) -> Value:
        result = a[-1] < b[-1]
        for x, y in zip(a[-2::-1], b[-2::-1], strict=True):
            result = (x < y) | (x.equals(y) & result)
        return result


_SIGNIFICANT = {DType.PRED: 1, DType.BF16: 16, DType.F16: 19}
"""How many leading bits of a register tell these types' values apart."""


def of_top_k(inst: hlo.Instruction) -> ByKeys:
    element = hlo.parameter(0, hlo.Shape.array(inst.operands[0].dtype))
    return ByKeys([Key(hlo.Computation("key", element), "TOTAL", inst.attr("largest"))])


def of_comparator(comparator: hlo.Computation) -> Order:
    """Recognize `f(a) < f(b)`, and `f(a) < f(b) or (f(a) == f(b) and ...)` for several keys."""
    meanings = _meanings(comparator)

    def key_of(less: hlo.Instruction) -> Key | None:
        if less.opcode != "compare" or less.attr("direction") not in ("LT", "GT"):
            return None
        (ours, our_sides), (theirs, their_sides) = (meanings[x] for x in less.operands)
        if ours != theirs or {our_sides, their_sides} != {_LEFT, _RIGHT}:
            return None
        source = comparator.clone()
        source.root = source[less.operands[0].name]
        descending = (less.attr("direction") == "GT") == (our_sides == _LEFT)
        return Key(source, hlo.comparison_order(less), descending)

    def is_tie(equal: hlo.Instruction, less: hlo.Instruction) -> bool:
        return (
            equal.opcode == less.opcode == "compare"
            and equal.attr("direction") == "EQ"
            and hlo.comparison_order(equal) == hlo.comparison_order(less)
            and {meanings[x] for x in equal.operands} == {meanings[x] for x in less.operands}
        )

    tests, rest = [], comparator.root
    while rest.opcode == "or":
        readings = (
            (less, following)
            for less, both in itertools.permutations(rest.operands)
            if both.opcode == "and"
            for equal, following in itertools.permutations(both.operands)
            if is_tie(equal, less)
        )
        if (reading := next(readings, None)) is None:
            break
        tests.append(reading[0])
        rest = reading[1]
    keys = [key for test in (*tests, rest) if (key := key_of(test))]
    return ByKeys(keys) if len(keys) > len(tests) else ByComparator(comparator)


_LEFT, _RIGHT = 1, 2


def _meanings(comparator: hlo.Computation) -> dict[hlo.Instruction, tuple[int, int]]:
    """Number each value by its formula, whichever element it is of, and say which it reads."""
    numbers: dict[Hashable, int] = {}
    meanings: dict[hlo.Instruction, tuple[int, int]] = {}
    for inst in comparator.post_order():
        formula: Hashable
        sides = 0
        if inst.opcode == "parameter":
            formula, is_right = divmod(inst.attr("number"), 2)
            sides = _RIGHT if is_right else _LEFT
        elif inst.opcode == "constant" and inst.shape.is_array:
            formula = inst.shape, hlo.literal_of(inst).tobytes()
        else:
            operands = tuple(meanings[x][0] for x in inst.operands)
            settings = inst if inst.opcode == "constant" else frozenset(inst.attrs.items())
            formula = inst.opcode, inst.shape, operands, settings
            for x in inst.operands:
                sides |= meanings[x][1]
        meanings[inst] = numbers.setdefault(formula, len(numbers)), sides
    return meanings
