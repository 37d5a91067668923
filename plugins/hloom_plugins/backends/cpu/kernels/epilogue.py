"""What a fusion does with a product's result before it is stored."""

from __future__ import annotations

from collections.abc import Sequence

from hloom import hlo
from hloom.codegen import elementwise, indexing
from hloom.codegen.accesses import Accesses, Reach
from hloom.codegen.elements import Elements
from hloom.codegen.index import Index, Position
from hloom.codegen.values import Value
from hloom_plugins.backends.cpu.kernels.operands import unknown
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import Frame, Site


class Epilogue:
    """Runs from a product to the fusion's root, each element of which needs one of the product."""

    def __init__(self, product: hlo.Instruction, accesses: Accesses) -> None:
        self.product, self.accesses = product, accesses
        self._path = [product]
        while self._path[-1] is not accesses.roots[0]:
            self._path.append(accesses.carrier[self._path[-1]])

    @staticmethod
    def find(site: Site, product: hlo.Instruction) -> Epilogue | None:
        root = [x for x in site.body.post_order() if x in site.results][-1]
        accesses = Accesses.of([root])
        fits = (
            accesses.reach[product] is Reach.EACH_ONCE
            and len(accesses.positions[product]) == 1
            and list(accesses.inner) == [product]
            and all(accesses.reach[x] >= Reach.ALL for x in site.results)
        )
        return Epilogue(product, accesses) if fits else None

    @property
    def strides(self) -> Sequence[int]:
        """How far apart the product's elements will be stored, along each of its dimensions."""
        variables = [unknown(extent) for extent in self.product.shape.dims]
        position = self._root_position(tuple(index for _, index in variables))
        offset = indexing.memory_offset(self._path[-1].shape, position)
        own = self.product.shape.strides
        return [offset.stride(var) or own[d] for d, (var, _) in enumerate(variables)]

    def store(self, elements: Elements, position: Position, total: Value) -> None:
        """Finish and store the results that depend on the product's sums at `position`."""
        elements.given[self.product] = elementwise.convert(total, self.product.dtype)
        elements.at(self._path[-1], self._root_position(position))
        del elements.given[self.product]

    def is_streamed(self, machine: Machine) -> bool:
        """Whether the result is too large for the cores' own caches."""
        return self.product.shape.byte_size > 2 * machine.cache_bytes * machine.threads

    def prefetch(self, frame: Frame, position: Position) -> None:
        """Ask for what will be stored at a position, and for the operands read in step with it."""
        root, accesses = self._path[-1], self.accesses
        own = [indexing.memory_offset(root.shape, accesses.position)]
        offset = indexing.memory_offset(root.shape, self._root_position(position))
        for x, buffer in (*frame.inputs.items(), *((x, b[0]) for x, b in frame.outputs.items())):
            if [indexing.memory_offset(x.shape, p) for p in accesses.positions.get(x, ())] == own:
                buffer.prefetch(offset)

    def _root_position(self, position: Sequence[Index]) -> Position:
        moved = tuple(position)
        for inst in self._path[1:]:
            moved = indexing.moved_position(inst, moved)
        return moved
