"""Order any acyclic graph: of instructions, of computations, or of a plugin's own nodes."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from hloom.errors import InvalidHloError

Node = TypeVar("Node")


def post_order(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """List all that `roots` reach, inputs first, without recursion."""
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(inputs(root)))]
        while stack:
            node, pending = stack[-1]
            for other in pending:
                if other not in finished:
                    finished[other] = False
                    stack.append((other, iter(inputs(other))))
                    break
                if not finished[other]:
                    raise InvalidHloError(f"{getattr(other, 'name', other)} depends on itself")
            else:
                finished[node] = True
                order.append(node)
                stack.pop()
    return order
