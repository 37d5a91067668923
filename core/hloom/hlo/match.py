"""Patterns over instructions.

    x, order = match.variables("x order")
    (match.transpose(x, dimensions=order) * 2).match(inst)  # {"x": ..., "order": (1, 0)} or None

A variable captures an operand or an attribute, and must see the same one wherever it appears.
A number stands for a constant that holds it in every element. The operands of commutative ops
match in either order.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hloom.errors import HloomError, suggestion
from hloom.hlo.graph import Instruction
from hloom.hlo.ops import OPS

Captures = dict[str, Any]
Opcodes = tuple[str, ...] | None

COMMUTATIVE = frozenset(opcode for opcode, traits in OPS.items() if traits.commutative)
_ON_ANY_OP = "backend_config", "frontend_attributes", "sharding"


def _operator(opcode: str, *, reflected: bool = False) -> Callable[[Pattern, Operand], Pattern]:
    return lambda a, b: op(opcode, b, a) if reflected else op(opcode, a, b)


class Pattern(abc.ABC):
    """Describes a set of instructions."""

    names: frozenset[str] = frozenset()
    """What every match captures."""

    @abc.abstractmethod
    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        """List each way to match `value` that agrees with `captures`, which is left as it was."""

    def admits(self, opcode: str, operands: Opcodes = None) -> bool:
        """False if an instruction's opcode, or those of its operands, rule out a match."""
        return True

    def match(self, inst: Instruction) -> Captures | None:
        """Return the captures of the first match, which may be empty, or None."""
        return next(iter(self.bind(inst, {})), None)

    def named(self, variable: Variable) -> Pattern:
        """Also capture the instruction that this pattern matches."""
        return _Both(self, variable)

    def where(self, condition: Callable[[Any], bool]) -> Pattern:
        """Match only what also meets a condition."""
        return _Both(self, _Condition(condition))

    def used_once(self) -> Pattern:
        """Match only an instruction that goes away when its user does."""
        return self.where(lambda inst: len(inst.users) == 1 and not inst.is_root)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)

    def __neg__(self) -> Pattern:
        return op("negate", self)

    def __invert__(self) -> Pattern:
        return op("not", self)


Operand = Pattern | float


class Variable(Pattern):
    """Matches anything, and captures it under a name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.names = frozenset([name])

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        if self.name in captures:
            return (captures,) if captures[self.name] == value else ()
        return ({**captures, self.name: value},)


class _Condition(Pattern):
    def __init__(self, holds: Callable[[Any], bool]) -> None:
        self._holds = holds

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        return (captures,) if self._holds(value) else ()


class _Both(Pattern):
    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._first, self._second = first, second
        self.names = first.names | second.names

    def admits(self, opcode: str, operands: Opcodes = None) -> bool:
        return self._first.admits(opcode, operands)

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        return _extend(self._first.bind(value, captures), self._second, value)


class _Either(Pattern):
    def __init__(self, choices: Sequence[Pattern]) -> None:
        self._choices = choices
        self.names = frozenset.intersection(*(choice.names for choice in choices))

    def admits(self, opcode: str, operands: Opcodes = None) -> bool:
        return any(choice.admits(opcode, operands) for choice in self._choices)

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        return [found for choice in self._choices for found in choice.bind(value, captures)]


class _Splat(Pattern):
    def __init__(self, element: Pattern) -> None:
        self._element = element
        self.names = element.names

    def admits(self, opcode: str, operands: Opcodes = None) -> bool:
        return opcode in ("constant", "broadcast")

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        element = splat_value(value)
        return () if element is None else self._element.bind(element, captures)


class _Op(Pattern):
    def __init__(
        self, opcodes: Iterable[str], operands: Sequence[Pattern], attrs: dict[str, Pattern]
    ) -> None:
        self._opcodes = frozenset(opcodes)
        self.names = frozenset().union(*(p.names for p in (*operands, *attrs.values())))
        self._operands = operands
        self._attrs = attrs

    def admits(self, opcode: str, operands: Opcodes = None) -> bool:
        if opcode not in self._opcodes or operands is None or not self._operands:
            return opcode in self._opcodes
        orders = (operands, operands[::-1]) if opcode in COMMUTATIVE else (operands,)
        return len(operands) == len(self._operands) and any(
            all(pattern.admits(name) for pattern, name in zip(self._operands, order, strict=True))
            for order in orders
        )

    def bind(self, value: Any, captures: Captures) -> Sequence[Captures]:
        if value.opcode not in self._opcodes:
            return ()
        matches: Sequence[Captures] = (captures,)
        if self._operands:
            operands = value.operands
            if len(operands) != len(self._operands):
                return ()
            matches = self._bind_operands(operands, captures)
            if value.opcode in COMMUTATIVE and operands[0] is not operands[1]:
                matches = (*matches, *self._bind_operands(operands[::-1], captures))
        if matches:
            for name, pattern in self._attrs.items():
                matches = _extend(matches, pattern, value.attr(name))
        return matches

    def _bind_operands(self, values: Sequence[Any], captures: Captures) -> Sequence[Captures]:
        matches: Sequence[Captures] = (captures,)
        for position, pattern in enumerate(self._operands):
            matches = _extend(matches, pattern, values[position])
            if not matches:
                break
        return matches


def _extend(matches: Sequence[Captures], pattern: Pattern, value: Any) -> Sequence[Captures]:
    if len(matches) == 1:  # Nearly always, and this is the matcher's innermost step.
        return pattern.bind(value, matches[0])
    return [found for captures in matches for found in pattern.bind(value, captures)]


def _operand_pattern(operand: Operand) -> Pattern:
    return operand if isinstance(operand, Pattern) else splat(operand)


def _attribute_pattern(wanted: object) -> Pattern:
    if isinstance(wanted, Pattern):
        return wanted
    frozen = tuple(wanted) if isinstance(wanted, list) else wanted
    return _Condition(lambda value: bool(value == frozen))


def variables(names: str) -> tuple[Variable, ...]:
    """Make a variable for each of the names, which spaces separate."""
    return tuple(map(Variable, names.split()))


def op(opcode: str | Iterable[str], /, *operands: Operand, **attrs: object) -> Pattern:
    """Match an opcode, or any of several. With no `operands` given, any operands match.

    An attribute is given as the value that it must have, or as a pattern.
    """
    opcodes = [opcode] if isinstance(opcode, str) else list(opcode)
    _refuse_what_cannot_match(opcodes, len(operands), attrs)
    return _Op(
        opcodes,
        [_operand_pattern(operand) for operand in operands],
        {name: _attribute_pattern(wanted) for name, wanted in attrs.items()},
    )


def _refuse_what_cannot_match(opcodes: list[str], count: int, attrs: Iterable[str]) -> None:
    for opcode in opcodes:
        if opcode not in OPS:
            raise HloomError(f"unknown opcode '{opcode}'{suggestion(opcode, OPS)}")
    ops = [OPS[opcode] for opcode in opcodes]
    if count and not any(count == x.arity or (x.variadic and count > x.arity) for x in ops):
        raise HloomError(f"a pattern gives {' or '.join(opcodes)} a wrong number of operands")
    known = {name for x in ops for name in x.attributes}.union(_ON_ANY_OP)
    for name in attrs:
        if name not in known:
            hint = suggestion(name, known)
            raise HloomError(f"{' or '.join(opcodes)} has no attribute '{name}'{hint}")


def either(first: Operand, *others: Operand) -> Pattern:
    """Match what any of the patterns matches."""
    return _Either([_operand_pattern(choice) for choice in (first, *others)])


def where(condition: Callable[[Any], bool]) -> Pattern:
    """Match any instruction, or attribute, that meets a condition."""
    return _Condition(condition)


anything = where(lambda value: True)


def splat(element: Operand = anything) -> Pattern:
    """Match a constant, broadcast or not, whose elements are all the same.

    `element` is the number that they equal, or a pattern for the NumPy scalar. The number 0
    matches zeros of both signs.
    """
    if isinstance(element, Pattern):
        return _Splat(element)
    if isinstance(element, float):  # NumPy rounds it to the constant's type.
        return _Splat(where(lambda value: bool(value == element)))
    return _Splat(where(lambda value: bool(value.item() == element)))


def splat_value(inst: Instruction) -> Any:
    """Return the NumPy scalar that fills a constant or its broadcast bit for bit, or None."""
    if inst.opcode == "broadcast":
        inst = inst.operands[0]
    if inst.opcode != "constant":
        return None
    array = inst.attr("literal")
    size = getattr(array, "size", 0)  # Tuples and elided constants have none.
    if size > 1:
        first = array.flat[:1].tobytes()
        sample = array.flat[:: size // 32 + 1]  # Rules out real weights without reading them all.
        if sample.tobytes() != first * sample.size or array.tobytes() != first * size:
            return None
    return array.flat[0] if size else None


def is_read_as_bytes(inst: Instruction) -> bool:
    """Whether a `bitcast` reads this, so that another layout would change the program's values."""
    return any(user.opcode == "bitcast" for user in inst.users)


def _named_op(opcode: str) -> Callable[..., Pattern]:
    return functools.partial(op, opcode)


bitcast = _named_op("bitcast")
broadcast = _named_op("broadcast")
compare = _named_op("compare")
concatenate = _named_op("concatenate")
constant = _named_op("constant")
convert = _named_op("convert")
convolution = _named_op("convolution")
copy = _named_op("copy")
custom_call = _named_op("custom-call")
dot = _named_op("dot")
exponential = _named_op("exponential")
get_tuple_element = _named_op("get-tuple-element")
iota = _named_op("iota")
log = _named_op("log")
maximum = _named_op("maximum")
minimum = _named_op("minimum")
pad = _named_op("pad")
parameter = _named_op("parameter")
reduce = _named_op("reduce")
reduce_window = _named_op("reduce-window")
reshape = _named_op("reshape")
reverse = _named_op("reverse")
select = _named_op("select")
slice = _named_op("slice")
sqrt = _named_op("sqrt")
transpose = _named_op("transpose")
