"""Choose and run a kernel generator for each instruction, once for instructions that are alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import hloom
from hloom import hlo, runtime
from hloom.codegen import indexing
from hloom.codegen.kernel import Code
from hloom_plugins.backends.cpu.kernels import loops, products, updates
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.site import Site

_GENERATORS: tuple[Callable[[Site], bool], ...] = (
    updates.dynamic_update,
    updates.scatter,
    updates.select_and_scatter,
    products.generate,
    lambda site: not any(map(indexing.is_product, site.body.instructions)) and loops.generate(site),
)
"""Each emits a kernel and returns True, or declines and emits nothing. The first to accept wins."""


class Lowering:
    def __init__(self, code: Code, machine: Machine) -> None:
        self._code, self._machine = code, machine
        self._alike: dict[Hashable, Site] = {}

    def describe(self, inst: hlo.Instruction, constants: list[bool]) -> runtime.Needs | None:
        """Generate an instruction's kernel, given which of its operands are constants."""
        if inst.opcode == "call":
            return None
        try:
            site = self._generate(inst, constants)
        except hloom.UnsupportedError as error:
            raise hloom.UnsupportedError(
                f"the cpu back end cannot run {inst.name}: {error}"
            ) from None
        return site.needs if site else None

    def _generate(self, inst: hlo.Instruction, constants: list[bool]) -> Site | None:
        body = inst.attr("calls") if inst.opcode == "fusion" else _alone(inst)
        if not _is_flat(body):
            return self._decline(inst)
        if not any(x.opcode in ("dot", "convolution", "custom-call") for x in body.instructions):
            constants = [False] * len(constants)  # Only products prepare their constants.
        key = hlo.structure_key(body), tuple(constants)
        if key not in self._alike:
            site = Site(self._code, self._machine, inst.name, body, constants)
            if not any(generate(site) for generate in _GENERATORS):
                return self._decline(inst)
            self._alike[key] = site
        return self._alike[key]

    @staticmethod
    def _decline(inst: hlo.Instruction) -> None:
        """A fusion that is no single kernel runs op by op. Any other op cannot run."""
        if inst.opcode != "fusion":
            target = inst.attrs.get("custom_call_target")
            what = f"the custom call '{target}'" if target else f"{inst.opcode} on these operands"
            raise hloom.UnsupportedError(f"there is no kernel for {what}")


def _alone(inst: hlo.Instruction) -> hlo.Computation:
    parameters = [hlo.parameter(number, x.shape) for number, x in enumerate(inst.operands)]
    return hlo.Computation(inst.name, inst.clone(parameters), parameters)


def _is_flat(body: hlo.Computation) -> bool:
    """Whether each parameter is an array, each result is distinct, and no array is embedded."""
    results = body.root.operands if body.root.opcode == "tuple" else ()
    return (
        all(x.shape.is_array for x in body.parameters)
        and len(set(results)) == len(results)
        and all(x.shape.size == 1 for x in body.instructions if x.opcode == "constant")
        and not any(x.shape.dynamic_dims for x in body.instructions)
    )
