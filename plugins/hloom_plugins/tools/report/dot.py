"""A module in Graphviz's language."""

from __future__ import annotations

from hloom import hlo
from hloom_plugins.tools.diagnosis import diffs
from hloom_plugins.tools.report import boxes

_COLOURS = {
    "parameter": "#fdf0c8",
    "product": "#d3e4fd",
    "reduction": "#e8dcfa",
    "control": "#fbdcec",
    "fusion": "#d3f0de",
    "copy": "#fddcd0",
    "view": "#f1f2f4",
}


def dot_text(module: hlo.Module) -> str:
    """Each computation is a cluster, with a dashed arrow to its caller. Reducers are left out."""

    def bodies(inst: hlo.Instruction) -> list[hlo.Computation]:
        is_shown = inst.opcode in ("fusion", "call", "while", "conditional")
        return inst.called_computations if is_shown else []

    shown = hlo.post_order([module.entry], lambda c: (b for x in c.post_order() for b in bodies(x)))
    drawn = [x for c in shown for x in c.post_order() if boxes.is_drawn(x)]
    ids = {inst: f"n{number}" for number, inst in enumerate(drawn)}
    titles = diffs.titles(module)
    lines = [
        f"digraph {_quoted(module.name)} {{",
        '  graph [fontname="monospace", fontsize=10, color=gray, labeljust=l];',
        '  node [shape=box, style="filled,rounded", fontname="monospace", fontsize=10];',
    ]
    for number, computation in enumerate(shown):
        lines.append(f"  subgraph cluster_{number} {{")
        lines.append(f"    label={_quoted(titles[computation])};")
        for inst in filter(boxes.is_drawn, computation.post_order()):
            kind, label = boxes.box(inst)
            colour = _COLOURS.get(kind, "white")
            lines.append(f'    {ids[inst]} [label={_quoted(*label)}, fillcolor="{colour}"];')
        lines.append("  }")
    for inst in drawn:
        for position, x in enumerate(inst.operands):
            if x in ids:
                order = f" [headlabel={position}, fontsize=8]" * (len(inst.operands) > 1)
                lines.append(f"  {ids[x]} -> {ids[inst]}{order};")
        waits = (x for x in inst.control_predecessors if x in ids)
        lines += (f"  {ids[x]} -> {ids[inst]} [style=dotted];" for x in waits)
        lines += (f"  {ids[body.root]} -> {ids[inst]} [style=dashed];" for body in bodies(inst))
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    """Graphviz reads HTML's entities in any label, as well as backslashes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
