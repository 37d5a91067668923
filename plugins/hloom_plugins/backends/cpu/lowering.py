"""Choose and run a kernel generator for each instruction, once for instructions that are alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import hloom
from hloom import hlo, runtime
from hloom.codegen import bodies, indexing
from hloom.codegen.kernel import Code
from hloom_plugins.backends.cpu.custom_calls import ExternalCall
from hloom_plugins.backends.cpu.image import Unbound
from hloom_plugins.backends.cpu.kernels import loops, products, scans, sorting, updates
from hloom_plugins.backends.cpu.machine import Machine
from hloom_plugins.backends.cpu.offered import is_offered, offered_call
from hloom_plugins.backends.cpu.site import Site
from hloom_plugins.convolution import ConvCall
from hloom_plugins.passes.remedies import remedy

_GENERATORS: tuple[Callable[[Site], bool], ...] = (
    updates.dynamic_update,
    updates.scatter,
    updates.select_and_scatter,
    scans.generate,
    sorting.generate,
    products.generate,
    lambda site: not any(map(indexing.is_product, site.body.instructions)) and loops.generate(site),
)
"""Each emits a kernel and returns True, or declines and emits nothing. The first to accept wins."""


class Lowering:
    def __init__(self, code: Code, machine: Machine, compilation: hloom.Compilation) -> None:
        self._code, self._machine, self._compilation = code, machine, compilation
        self._alike: dict[Hashable, Site] = {}

    def describe(self, inst: hlo.Instruction, constants: list[bool]) -> runtime.Needs | None:
        """Generate an instruction's kernel, given which of its operands are constants."""
        if inst.opcode == "call":
            return None
        if inst.attrs.get("custom_call_target") in self._compilation.custom_calls.runnable:
            return runtime.Needs(ExternalCall(inst, Unbound.of(inst)))
        try:
            if is_offered(inst):
                return runtime.Needs(offered_call(inst, self._compilation))
            site = self._generate(inst, constants)
        except hloom.UnsupportedError as error:
            raise hloom.UnsupportedError(
                f"the cpu back end cannot run {inst.name}: {error}"
            ) from None
        if site and ConvCall.of(inst):
            return site.needs_given(inst.shape.elements[1].size)
        return site.needs_given(0) if site else None

    def _generate(self, inst: hlo.Instruction, constants: list[bool]) -> Site | None:
        body = bodies.body_of(inst)
        signature = hlo.Signature(tuple(x.shape for x in inst.operands), inst.shape)
        if body.signature != signature or any(map(is_offered, body.instructions)):
            return self._decline(inst)  # A fusion's body may disagree with it in layout.
        body = _with_plain_convolutions(body)
        if not bodies.is_flat(body):
            return self._decline(inst)
        if not any(x.opcode in ("dot", "convolution") for x in body.instructions):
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
            raise hloom.UnsupportedError(f"there is no kernel for {what}{remedy(inst)}")


def _with_plain_convolutions(body: hlo.Computation) -> hlo.Computation:
    """Spell out convolution calls, and leave their scratch memory out of the result."""
    if not any(map(ConvCall.of, body.instructions)):
        return body
    body = body.clone()
    for inst in body.post_order():
        if not (call := ConvCall.of(inst)):
            continue
        readers = [x for x in inst.users if x.opcode == "get-tuple-element" and not x.attr("index")]
        if len(readers) == len(inst.users):
            value = call.expand(inst.operands)
            plain = hlo.post_order([value], lambda x: () if x.is_attached else x.operands)
            conv = next(x for x in plain if x.opcode == "convolution" and not x.is_attached)
            conv.set_attrs(picked_algorithm=call.config.algorithm)
            for old in readers or [inst]:
                old.replace_with(value, check_shape=False)
    return body
