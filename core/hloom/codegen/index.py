"""Symbolic integer arithmetic for array indices.

An `Index` is a constant plus multiples of atoms: variables, quotients and remainders. Every atom
knows its range, which lets most divisions and bounds checks vanish before any code is emitted.
Division rounds down, as in Python.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_serials = itertools.count()
_LANE_SERIAL = math.inf  # Sorts last, so that a sum is scalar for as long as it can be.


class Atom:
    """A term that is no sum. Its value lies between `low` and `high`, both included."""

    low: int
    high: int
    variables: frozenset[Var]
    key: tuple[Any, ...]
    """Identifies the atom, and sorts outer loops' counters before inner ones."""


class Var(Atom):
    """An integer known only at run time. `value` is whatever its maker wants to attach."""

    def __init__(self, low: int, high: int, value: Any = None, lanes: int = 1) -> None:
        self.low, self.high, self.value, self.lanes = low, high, value, lanes
        self.variables = frozenset([self])
        self.key = (next(_serials), 0)


class Lane(Var):
    """The position within a vector. An index that holds it stands for one index per lane."""

    def __init__(self, count: int) -> None:
        super().__init__(0, count - 1, lanes=count)
        self.key = (_LANE_SERIAL, 0, count)


class Division(Atom):
    """A quotient or a remainder. The dividend is never negative."""

    def __init__(self, dividend: Index, divisor: int, *, remainder: bool) -> None:
        self.dividend, self.divisor, self.remainder = dividend, divisor, remainder
        self.low = 0 if remainder else dividend.low // divisor
        self.high = divisor - 1 if remainder else dividend.high // divisor
        self.variables = dividend.variables
        self.key = (dividend.terms[-1][0].key[0], 1 + remainder, divisor, dividend.key)


class Index:
    """An immutable integer expression. Equal expressions compare equal."""

    __slots__ = ("_hash", "constant", "high", "key", "low", "terms")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.constant = constant
        self.terms = tuple(terms)
        """Each atom with its coefficient, outermost first."""
        low = high = constant
        for atom, factor in self.terms:
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high
        self.key = (constant, *[(atom.key, factor) for atom, factor in self.terms])
        self._hash = hash(self.key)

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, Atom):
            return Index(value.low) if value.low == value.high else Index(0, [(value, 1)])
        return Index(value)

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Var) for atom, _ in self.terms)

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @property
    def lanes(self) -> int:
        return max((var.lanes for atom, _ in self.terms for var in atom.variables), default=1)

    def stride(self, var: Var) -> int | None:
        """How much a step of `var` adds, or None where that varies."""
        stride = 0
        for atom, factor in self.terms:
            if atom is var:
                stride = factor
            elif var in atom.variables:
                return None
        return stride

    def substitute(self, values: Mapping[Var, Index | int]) -> Index:
        total = Index(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                parts = divmod(atom.dividend.substitute(values), atom.divisor)
                total += parts[atom.remainder] * factor
            else:
                assert isinstance(atom, Var)
                total += Index.of(values.get(atom, atom)) * factor
        return total

    def split_lanes(self) -> tuple[Index, tuple[int, ...]] | None:
        """Separate what all lanes share from each lane's own offset, if those are known now."""
        shared, own = [], []
        for term in self.terms:
            variables = term[0].variables
            if all(var.lanes == 1 for var in variables):
                shared.append(term)
            elif all(isinstance(var, Lane) for var in variables):
                own.append(term)
            else:
                return None
        return Index(self.constant, shared), _lane_values(Index(0, own))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        if not self.terms or not other.terms:
            return Index(self.constant + other.constant, self.terms or other.terms)
        merged = {atom.key: (atom, factor) for atom, factor in self.terms}
        for atom, factor in other.terms:
            merged[atom.key] = (atom, factor + merged.get(atom.key, (atom, 0))[1])
        terms = (merged[key] for key in sorted(merged))
        return Index(self.constant + other.constant, (term for term in terms if term[1]))

    __radd__ = __add__

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        terms = [(atom, f * factor) for atom, f in self.terms] if factor else []
        return Index(self.constant * factor, terms)

    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._extract(divisor)
        if rest.high < divisor:
            return whole, rest
        # In (8 * i + lane) // 64 the lane cannot matter: it never carries into a multiple of 8.
        for unit in sorted({math.gcd(divisor, f) for _, f in rest.terms} - {1}, reverse=True):
            units, small = rest._extract(unit)
            if small.high < unit:
                quotient, remainder = divmod(units, divisor // unit)
                return whole + quotient, remainder * unit + small
        quotient = Index.of(Division(rest, divisor, remainder=False))
        remainder = Index.of(Division(rest, divisor, remainder=True))
        match rest.terms:
            case [(Division() as inner, 1)] if not inner.remainder:
                shifted = inner.dividend + rest.constant * inner.divisor
                quotient = shifted // (inner.divisor * divisor)
            case [(Division() as inner, 1)] if not rest.constant and inner.divisor % divisor == 0:
                quotient, remainder = divmod(inner.dividend, divisor)
                quotient %= inner.divisor // divisor
        return whole + quotient, remainder

    def _extract(self, unit: int) -> tuple[Index, Index]:
        """Return (a, b) such that self == a * unit + b and 0 <= b.low < unit."""
        rest = Index(self.constant, (term for term in self.terms if term[1] % unit))
        carry = rest.low // unit
        whole = Index(carry, ((atom, f // unit) for atom, f in self.terms if f % unit == 0))
        return whole, rest - carry * unit

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        def name(atom: Atom) -> str:
            if isinstance(atom, Division):
                return f"(({atom.dividend}) {'%' if atom.remainder else '//'} {atom.divisor})"
            return "lane" if isinstance(atom, Lane) else f"v{atom.key[0]}"

        return " + ".join([*(f"{f}*{name(atom)}" for atom, f in self.terms), str(self.constant)])


Position = tuple[Index, ...]
"""One index for each dimension of an array."""

ZERO = Index()


@functools.cache
def lanes(count: int) -> Index:
    """The index that is 0 in a vector's first lane, 1 in its second, and so on."""
    return Index.of(Lane(count))


def offset(position: Sequence[Index], strides: Sequence[int]) -> Index:
    """The sum of each index times its stride, with `x // n * n + x % n` put back together."""
    total = sum((index * stride for index, stride in zip(position, strides, strict=True)), ZERO)
    while True:
        for atom, factor in total.terms:
            if isinstance(atom, Division) and atom.remainder:
                spelled_out = atom.dividend - atom.dividend // atom.divisor * atom.divisor
                candidate = total + (spelled_out - Index.of(atom)) * factor
                if _divisions(candidate) < _divisions(total):
                    total = candidate
                    break
        else:
            return total


def flatten(position: Sequence[Index], dims: Sequence[int]) -> Index:
    """The row-major rank of a position."""
    return offset(position, [math.prod(dims[d + 1 :]) for d in range(len(dims))])


def unflatten(index: Index, dims: Sequence[int]) -> Position:
    """The inverse of `flatten`."""
    position = []
    for size in reversed(dims[1:]):
        index, remainder = divmod(index, size)
        position.append(remainder)
    return (index, *reversed(position)) if dims else ()


def _divisions(index: Index) -> int:
    return sum(1 + _divisions(a.dividend) for a, _ in index.terms if isinstance(a, Division))


@functools.lru_cache(maxsize=1024)
def _lane_values(index: Index) -> tuple[int, ...]:
    return tuple(
        index.substitute(dict.fromkeys(index.variables, lane)).constant
        for lane in range(index.lanes)
    )
