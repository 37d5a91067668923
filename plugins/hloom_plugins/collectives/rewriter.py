"""Lower a module's collectives, and fix their order.

This runs before any pass that looks at the machine, so ranks on unlike machines get one order, and
one digest of the program. Control dependencies then carry that order through to the schedule.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence

from hloom import hlo, runtime
from hloom_plugins.collectives import calls
from hloom_plugins.collectives.expansion import Expansion
from hloom_plugins.passes.bitcasts import stand_in


def rewrite(module: hlo.Module, start_timeout: int) -> None:
    ranks = runtime.job().size
    devices = hlo.Devices.of(module, ranks)
    patterns: dict[calls.Pattern, None] = {}
    sequences: dict[hlo.Computation, list[hlo.Instruction]] = {}
    for computation in module.computations:
        sequence = sequences[computation] = []
        for inst in computation.post_order():
            if inst.opcode in hlo.COLLECTIVES:
                expansion = Expansion(inst, devices)
                inst.replace_with(stand_in(expansion.result(), inst))
                for call in expansion.calls:
                    call.name = inst.name
                    patterns[expansion.pattern] = None
                sequence += expansion.calls
            elif any(sequences[callee] for callee in inst.called_computations):
                sequence.append(inst)
        for earlier, later in itertools.pairwise(sequence):
            later.run_after(earlier)
    if devices.size == ranks == 1:
        return

    begin = calls.make(
        calls.Kind.BEGIN,
        hlo.Shape(hlo.DType.TOKEN),
        program=module.name,
        parameters=_listed(module.entry.signature.parameters),
        digest=hlo.structure_key(module.entry).hex()[:16],
        devices=devices,
        patterns=list(patterns),
        start_timeout=start_timeout,
    )
    module.entry.add(begin).name = "begin"
    for first in sequences[module.entry][:1]:
        first.run_after(begin)


def _listed(shapes: Sequence[hlo.Shape]) -> str:
    """For the message when ranks disagree, as they do when a batch is shared out unevenly."""
    text = ", ".join(shape.text(layouts=False) for shape in shapes)
    return textwrap.shorten(text, 150, placeholder=" ...")
