"""Random numbers."""

from __future__ import annotations

from typing import Any

from hloom import hlo
from hloom.evaluator.engine import op, run
from hloom.evaluator.values import Array
from hloom.runtime.rng_state import advance_rng_state


@op("rng", "rng-bit-generator")
def generate(inst: hlo.Instruction, *operands: Array) -> Any:
    parameters = [hlo.parameter(number, x.shape) for number, x in enumerate(inst.operands)]
    return run(hlo.Computation(inst.name, hlo.expand_rng(inst, parameters), parameters), operands)


@op("rng-get-and-update-state")
def get_and_update_state(inst: hlo.Instruction) -> Any:
    return advance_rng_state(inst.attr("delta"))
