"""A module's computations, laid out, as data for the page."""

from __future__ import annotations

from typing import Any

from hloom import hlo
from hloom_plugins.tools.diagnosis import diffs
from hloom_plugins.tools.report import boxes, layout

Json = dict[str, Any]

# In pixels, as graph.js draws text.
_LETTER, _LINE, _PADDING = 6.7, 14, 8


class Graph:
    def __init__(self, module: hlo.Module) -> None:
        self._titles = diffs.titles(module)
        self._numbers = {computation: number for number, computation in enumerate(self._titles)}
        self.places = {
            inst: (number, position)
            for computation, number in self._numbers.items()
            for position, inst in enumerate(computation.post_order())
        }
        """How the page refers to an instruction: by its computation, and its place in that."""

    def data(self, stage: str) -> Json:
        return {"stage": stage, "computations": [*map(self._computation, self._titles)]}

    def _computation(self, computation: hlo.Computation) -> Json:
        nodes = {inst: self._node(inst) for inst in computation.post_order()}
        drawn = list(filter(boxes.is_drawn, nodes))
        numbers = {inst: number for number, inst in enumerate(drawn)}
        inputs = [
            [numbers[x] for x in dict.fromkeys(y.predecessors) if x in numbers] for y in drawn
        ]
        layers = layout.layers_of(inputs)
        sizes = []
        for number, inst in enumerate(drawn):
            far = {n for n in inputs[number] if layers[number] - layers[n] > layout.LONGEST_ARROW}
            inputs[number] = [n for n in inputs[number] if n not in far]
            kind, lines = boxes.box(inst, frozenset(drawn[n] for n in far))
            nodes[inst] |= {"kind": kind, "lines": lines}
            width = round(max(map(len, lines)) * _LETTER)
            sizes.append((width + 2 * _PADDING, len(lines) * _LINE + _PADDING))
        drawing = layout.draw(inputs, layers, sizes)
        for inst, corner, size in zip(drawn, drawing.corners, sizes, strict=True):
            nodes[inst]["box"] = [*corner, *size]
        arrows = [
            [self.places[drawn[source]][1], self.places[drawn[target]][1], points]
            for (source, target), points in drawing.arrows.items()
        ]
        return {
            "title": self._titles[computation],
            "nodes": list(nodes.values()),
            "root": self.places[computation.root][1],
            "arrows": arrows,
            "size": drawing.size,
        }

    def _node(self, inst: hlo.Instruction) -> Json:
        node: Json = {
            "name": inst.name,
            "text": diffs.text_of(inst),
            "shape": str(inst.shape),
            "operands": [self.places[x][1] for x in inst.operands],
        }
        if not all(leaf.is_row_major for _, leaf in inst.shape.leaves()):
            node["permuted"] = True
        if inst.called_computations:
            node["calls"] = [self._numbers[callee] for callee in inst.called_computations]
        if metadata := inst.metadata:
            file = metadata.source_file and f"{metadata.source_file}:{metadata.source_line}"
            node["source"] = list(filter(None, (metadata.op_name, file)))
        return node
