"""What a lowering is told about its node, and what it may ask for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import hloom
from hloom import hlo
from hloom.hlo import DType, Instruction
from hloom_plugins.frontends.tensorflow import protos
from hloom_plugins.frontends.tensorflow.graph import REQUIRED, Node
from hloom_plugins.frontends.tensorflow.protos import Array, Proto
from hloom_plugins.frontends.tensorflow.values import Resource, Value, described

if TYPE_CHECKING:
    from hloom_plugins.frontends.tensorflow.lowering import Scope


class Context:
    def __init__(self, scope: Scope, node: Node, slots: Mapping[str, Proto]) -> None:
        self.scope, self.node, self._slots = scope, node, slots
        self.type = node.op
        """The name of the op, such as "Conv2D"."""

    def attr(self, name: str, default: Any = REQUIRED) -> Any:
        """An attribute as a Python value. Graphs may leave out those that have a default."""
        if name not in self.node.attributes:
            return self.node.attr(name, default)
        return protos.attribute(self._filled(self.node.attributes[name]))

    def dtype(self, name: str, default: DType = REQUIRED) -> DType:
        """An attribute that is a type."""
        value = self.attr(name, default)
        return value if isinstance(value, DType) else protos.dtype_named(value)

    def filled(self, attributes: Mapping[str, Proto]) -> dict[str, Proto]:
        return {name: self._filled(value) for name, value in attributes.items()}

    def _filled(self, value: Proto) -> Proto:
        return self._slots[value.placeholder] if value.placeholder else value

    def is_constant(self, x: Instruction) -> bool:
        return self.scope.constants.obstacle(x) is None

    def constant(self, x: Value) -> Array:
        """The value of a tensor that must be known at compile time."""
        x = self.tensor(x)
        if obstacle := self.scope.constants.obstacle(x):
            raise hloom.UnsupportedError(
                f"its input {_origin(x)} must be known at compile time, but depends on "
                f"{_origin(obstacle)}. To fix an input's value, use constants= or --tf_constants"
            )
        value: Array = self.scope.constants.value(x)
        return value

    def ints(self, x: Value) -> list[int]:
        """A constant's elements."""
        return [int(element) for element in self.constant(x).ravel()]

    def int(self, x: Value) -> int:
        (value,) = self.ints(x)
        return value

    def tensor(self, value: Value) -> Instruction:
        """Require a plain tensor. An old-style variable gives its present value."""
        if not isinstance(value := self.dereferenced(value), Instruction):
            raise hloom.UnsupportedError(f"it needs a tensor of numbers, not {described(value)}")
        return value

    def dereferenced(self, value: Value) -> Value:
        return self.read(value) if isinstance(value, Resource) and value.is_reference else value

    def read(self, resource: Value) -> Value:
        return self.scope.state[_resource(resource)]

    def write(self, resource: Value, value: Value) -> None:
        self.scope.state[_resource(resource)] = value

    def call(
        self, function: Proto, arguments: Sequence[Value], scope: Scope | None = None
    ) -> list[Value]:
        """Call the function that an attribute names."""
        return (scope or self.scope).call(function.name, arguments, self.filled(function.attr))

    def sign(self, results: Iterable[Instruction]) -> None:
        """Put the node's name on these instructions and all behind them that has none yet."""
        metadata = hlo.Metadata.of(op_type=self.type, op_name=self.node.name)
        pending = list(results)
        while pending:
            inst = pending.pop()
            if inst.metadata is None and inst.opcode != "parameter":
                inst.metadata = metadata
                pending += inst.operands


def _resource(value: Value) -> Resource:
    if not isinstance(value, Resource):
        raise hloom.HloomError(f"it needs a resource, not {described(value)}")
    return value


def _origin(inst: Instruction) -> str:
    if inst.metadata:
        return f"'{inst.metadata.op_name}'"
    is_state = inst.opcode == "parameter" and inst.shape.is_tuple
    return "a value that changes in a loop" if is_state else "from the caller"
