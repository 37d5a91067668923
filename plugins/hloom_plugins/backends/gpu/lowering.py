"""Choose a library routine or a kernel generator for each instruction, once for those alike."""

from __future__ import annotations

from collections.abc import Hashable

import hloom
from hloom import hlo, runtime
from hloom.codegen import bodies
from hloom.codegen.kernel import Code
from hloom_plugins.backends.gpu import kernels, tuning
from hloom_plugins.backends.gpu.device import Device
from hloom_plugins.backends.gpu.matmuls import FUSION_KIND, Matmul
from hloom_plugins.backends.gpu.site import Site
from hloom_plugins.backends.gpu.threads import FLOAT_OPS
from hloom_plugins.convolution import ConvCall


class Lowering:
    """What it gives the plan as a kernel is a `Site`, or a library's `Routine`."""

    def __init__(self, device: Device, flags: hloom.Flags) -> None:
        self._device, self._flags = device, flags
        self._alike: dict[Hashable, runtime.Needs | None] = {}
        self.code = Code()
        self.code.float_ops |= FLOAT_OPS

    def describe(self, inst: hlo.Instruction, _constants: list[bool]) -> runtime.Needs | None:
        if inst.opcode == "call":
            return None
        try:
            if call := ConvCall.of(inst):
                return self._convolution(call)
            needs = self._kernels(inst)
            if needs is None and inst.opcode != "fusion":  # A fusion can still run op by op.
                raise hloom.UnsupportedError(f"there is no kernel for this {inst.opcode}")
        except hloom.UnsupportedError as error:
            message = f"the gpu back end cannot run {inst.name}: {error}"
            raise hloom.UnsupportedError(message) from None
        return needs

    def _convolution(self, call: ConvCall) -> runtime.Needs:
        routine = tuning.chosen_convolution(self._device, call, self._flags)
        is_short = call.scratch_bytes < routine.scratch_bytes
        return runtime.Needs(routine, routine.scratch_bytes if is_short else 0)

    def _kernels(self, inst: hlo.Instruction) -> runtime.Needs | None:
        body = bodies.body_of(inst)
        signature = hlo.Signature(tuple(x.shape for x in inst.operands), inst.shape)
        if body.signature != signature or not bodies.is_flat(body):
            return None
        is_for_library = inst.opcode == "fusion" and inst.attr("kind") == FUSION_KIND
        key = hlo.structure_key(body), is_for_library
        if key not in self._alike:
            matmul = Matmul.of(body) if is_for_library else None
            routine = matmul and tuning.fastest_product(self._device, matmul, body, self._flags)
            self._alike[key] = runtime.Needs(routine) if routine else self._generate(inst, body)
        return self._alike[key]

    def _generate(self, inst: hlo.Instruction, body: hlo.Computation) -> runtime.Needs | None:
        site = Site(self.code, inst.name, body, deterministic=self._flags.xla_gpu_deterministic_ops)
        return site.needs if kernels.generate(site) else None
