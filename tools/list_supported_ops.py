"""Rewrite the table of ops in docs/supported.md from the op table and those of the back ends."""

from __future__ import annotations

import collections
from pathlib import Path

import hloom.evaluator.ops  # noqa: F401  (Fills the evaluator's table.)
from hloom import hlo
from hloom.codegen import elementwise, indexing, math
from hloom.evaluator import engine
from hloom_plugins.libraries import LIBRARY_OPS
from hloom_plugins.passes.op_expander import EXPANSIONS

PAGE = Path(__file__).parents[1] / "docs" / "supported.md"
START, END = "<!-- From tools/list_supported_ops.py -->\n", "<!-- End of the generated table -->\n"

_FUSIBLE = {
    *elementwise._OPS, *math.FUNCTIONS, *indexing._READERS,
    "bitcast-convert", "clamp", "compare", "convert", "reduce-precision",
}  # fmt: skip
_BY_HAND = {
    "A kernel of its own": "scatter select-and-scatter sort topk",
    "Part of the native schedule": """add-dependency after-all call conditional fusion
        get-tuple-element opt-barrier parameter tuple while""",
    "Rewritten by `complex-expander`": "complex",
    "A plugin's native kernel or Python function": "custom-call",
}


def _on_cpu(opcode: str) -> str:
    for how, opcodes in _BY_HAND.items():
        if opcode in opcodes.split():
            return how
    if opcode in _FUSIBLE:
        return "Generated code, fused with its neighbours"
    if opcode in hlo.COLLECTIVES:
        return "A call to MPI, through `collective-rewriter`"
    if opcode in LIBRARY_OPS:
        return "A library call, through `library-rewriter`"
    return "Rewritten by `op-expander`" if opcode in EXPANSIONS else "Refused"


def updated(page: str) -> str:
    groups = collections.defaultdict(list)
    for opcode in sorted(hlo.OPS):
        is_evaluated = opcode in engine.OPS or opcode == "parameter"
        groups[_on_cpu(opcode), "Runs" if is_evaluated else "Refused"].append(f"`{opcode}`")
    rows = [
        f"| {' '.join(opcodes)} | {cpu} | {interpreter} |\n"
        for (cpu, interpreter), opcodes in sorted(groups.items(), key=lambda x: "Refused" in x[0])
    ]
    table = ["| Ops | `cpu` | `interpreter` |\n", "| --- | --- | --- |\n", *rows]
    return "".join([page.partition(START)[0], START, *table, END, page.partition(END)[2]])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
