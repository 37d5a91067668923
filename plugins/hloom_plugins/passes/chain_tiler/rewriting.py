"""Replace a chain with a loop over its blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hloom import hlo
from hloom.hlo import DType, Instruction
from hloom_plugins.passes.bitcasts import stand_in
from hloom_plugins.passes.chain_tiler.chains import Chain


def tile(chain: Chain) -> hlo.Computation:
    """Return the loop's body. Its state is a block's start, the outputs, and then the inputs."""
    outputs = chain.outputs
    sources = list(dict.fromkeys(_source(x) for x, _ in chain.inputs))
    carried = [x for x in sources if not _is_free(x)]
    initial = hlo.tuple(_index(0), *map(hlo.zeros_like, outputs), *carried)

    start, *state = _elements(hlo.parameter(0, initial.shape))
    results, unchanged = state[: len(outputs)], state[len(outputs) :]
    inside = {x: x.clone() for x in sources} | dict(zip(carried, unchanged, strict=True))
    results = _Block(chain, inside, start, chain.block).added_to(results)
    following = hlo.tuple(hlo.add(start, _index(chain.block)), *results, *unchanged)
    body = hlo.Computation("block", following)

    rest = chain.extent % chain.block
    position = hlo.get_tuple_element(hlo.parameter(0, initial.shape), 0)
    more = hlo.Computation("more_blocks", hlo.compare(position, _index(chain.extent - rest), "LT"))
    loop = hlo.make("while", initial, condition=more, body=body)
    results = _elements(loop)[1 : 1 + len(outputs)]
    if rest:
        last = _Block(chain, {x: x for x in sources}, _index(chain.extent - rest), rest)
        results = last.added_to(results)
    for output, result in reversed(list(zip(outputs, results, strict=True))):
        if output.is_attached:
            output.replace_with(stand_in(result, output))
    return body


class _Block:
    """The chain on `size` positions from `start`, reading the stand-ins for its `sources`."""

    def __init__(
        self,
        chain: Chain,
        sources: Mapping[Instruction, Instruction],
        start: Instruction,
        size: int,
    ) -> None:
        self._chain, self._sources, self._start, self._size = chain, sources, start, size
        self._zero = _index(0)
        self._parts = {(x, dim): self._input(x, dim) for x, dim in chain.inputs}
        for inst, cut in chain.members.items():
            reads = zip(inst.operands, cut.operands, strict=True)
            operands = [self._parts[read] for read in reads]
            self._parts[inst, cut.result] = self._resized(inst, cut.result, operands)

    def added_to(self, totals: Sequence[Instruction]) -> list[Instruction]:
        """The chain's outputs so far, with this block's share."""
        results = []
        for output, total in zip(self._chain.outputs, totals, strict=True):
            dim = self._chain.members[output].result
            part = self._parts[output, dim]
            if dim is None:
                results.append(hlo.add(total, part))
            else:
                results.append(hlo.dynamic_update_slice(total, part, self._starts(total, dim)))
        return results

    def _input(self, value: Instruction, dim: int | None) -> Instruction:
        if value.opcode != "broadcast":
            return self._sliced(self._sources[value], dim)
        source, spread = self._sources[value.operands[0]], value.attr("dimensions")
        inner = spread.index(dim) if dim in spread else None
        return self._resized(value, dim, [self._sliced(source, inner)])

    def _sliced(self, whole: Instruction, dim: int | None) -> Instruction:
        if dim is None or whole.shape.dims[dim] == 1:
            return whole
        return hlo.dynamic_slice(whole, self._starts(whole, dim), self._dims(whole, dim))

    def _resized(
        self, inst: Instruction, dim: int | None, operands: Sequence[Instruction]
    ) -> Instruction:
        shape = hlo.Shape.array(inst.dtype, self._dims(inst, dim), inst.shape.layout)
        part = inst.clone(operands, shape)
        if inst.opcode == "slice":
            spans = enumerate(inst.attr("slice"))
            part.set_attrs(slice=[(0, self._size) if d == dim else span for d, span in spans])
        return part

    def _dims(self, whole: Instruction, dim: int | None) -> list[int]:
        return [self._size if d == dim else size for d, size in enumerate(whole.shape.dims)]

    def _starts(self, whole: Instruction, dim: int) -> list[Instruction]:
        return [self._start if d == dim else self._zero for d in range(whole.shape.rank)]


def _source(value: Instruction) -> Instruction:
    """Each block repeats a broadcast for itself, so that it is never stored."""
    return value.operands[0] if value.opcode == "broadcast" else value


def _is_free(value: Instruction) -> bool:
    return value.opcode == "iota" or (value.opcode == "constant" and value.shape.size == 1)


def _index(value: int) -> Instruction:
    return hlo.constant(value, DType.S64)


def _elements(state: Instruction) -> list[Instruction]:
    return [hlo.get_tuple_element(state, i) for i in range(len(state.shape.elements))]
