"""What flows along an edge of the graph while it is lowered."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

import attrs

from hloom import hlo
from hloom.hlo import DType, Instruction
from hloom_plugins.frontends.tensorflow.protos import Dims


@attrs.frozen(eq=False)
class Resource:
    """A handle to a variable or a TensorArray. Its present value is in the scope's state."""

    name: str
    is_reference: bool = False
    """Whether it is a variable of the old kind, which any op reads by taking it as an input."""


@attrs.frozen
class TensorList:
    """A list of equally shaped tensors, held as one array with a leading dimension."""

    dtype: DType
    capacity: int
    element: Dims | None
    buffer: Instruction | None = None
    """None until the shape of the elements is known."""
    length: Instruction | None = None
    """Only for a list that is pushed and popped. Any other is always full."""
    may_grow: bool = False
    pushed: frozenset[tuple[int, ...]] | None = None
    """All that it can hold, if only one known constant was ever pushed. A loop saves sizes so."""


@attrs.frozen
class Opaque:
    """A value that can be passed on but not used, such as the message of an assertion."""

    reason: str


Value: TypeAlias = "Instruction | Resource | TensorList | Opaque | None"
"""None is an empty optional, which stands in for what only another branch computes."""


def leaves(values: Iterable[Value]) -> list[Instruction]:
    """The instructions that the values are made of."""
    found: list[Instruction] = []
    for value in values:
        parts = (value.buffer, value.length) if isinstance(value, TensorList) else (value,)
        found += (part for part in parts if isinstance(part, Instruction))
    return found


def rebuilt(models: Iterable[Value], parts: Iterable[Instruction]) -> list[Value]:
    """The inverse of `leaves`: values like `models`, made of other instructions."""
    remaining = iter(parts)
    return [_rebuilt(model, remaining) for model in models]


def _rebuilt(model: Value, parts: Iterator[Instruction]) -> Value:
    if isinstance(model, TensorList):
        buffer, length = (None if x is None else next(parts) for x in (model.buffer, model.length))
        return attrs.evolve(model, buffer=buffer, length=length)
    return next(parts) if isinstance(model, Instruction) else model


def type_of(value: Value) -> Hashable:
    """Equal for values that one computation could take alike."""
    if isinstance(value, TensorList):
        parts = type_of(value.buffer), type_of(value.length)
        return value.dtype, value.capacity, value.element, value.may_grow, value.pushed, parts
    return (value.dtype, value.shape.dims) if isinstance(value, Instruction) else value


def is_blank(value: Value) -> bool:
    return value is None or (isinstance(value, TensorList) and value.buffer is None)


def also_holding(items: TensorList, others: frozenset[tuple[int, ...]] | None) -> TensorList:
    pushed = None if items.pushed is None or others is None else items.pushed | others
    return attrs.evolve(items, pushed=pushed if len(pushed or ()) <= 1 else None)


def completed(value: Value, model: Value) -> Value:
    """Make `value` fit where `model` may stand too. A blank one gets zeros for its contents."""
    if isinstance(value, TensorList) and isinstance(model, TensorList):
        value = also_holding(value, model.pushed)
    if not is_blank(value) or is_blank(model) or not leaves([model]):
        return value
    (zeros,) = rebuilt([model], map(hlo.zeros_like, leaves([model])))
    if isinstance(value, TensorList) and isinstance(zeros, TensorList):
        is_alike = value.capacity == zeros.capacity
        return (
            attrs.evolve(value, element=zeros.element, buffer=zeros.buffer) if is_alike else value
        )
    return zeros


def described(value: Value) -> str:
    match value:
        case Instruction():
            return value.shape.text(layouts=False)
        case TensorList():
            element = "tensors" if value.element is None else f"{value.dtype}{list(value.element)}"
            return f"a list of {value.capacity} {element}"
        case Resource():
            return f"the resource '{value.name}'"
        case Opaque():
            return value.reason
    return "an empty optional"
