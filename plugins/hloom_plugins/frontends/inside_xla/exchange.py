"""Take a module from XLA, run passes on it, and hand back one that XLA can finish.

XLA calls after it has assigned layouts, fused and inserted copies, and does none of it again.
Passes know nothing of this: they see plain ops, and the rest is made good here afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence

import hloom
from hloom import hlo
from hloom_plugins.frontends import xla_protos
from hloom_plugins.frontends.inside_xla import copies, fusions, layouts, legal_ops
from hloom_plugins.frontends.inside_xla.original import Original


def transformed(proto: bytes, sessions: Sequence[hloom.Session]) -> bytes | None:
    """The `HloModuleProto` after each session's passes, or None if they changed nothing."""
    with xla_protos.denormals_kept():
        if (result := _rewritten(xla_protos.read(proto), sessions)) is None:
            return None
        hloom.vlog(3, "XLA gets back:\n{}", result)
        return xla_protos.write(result, proto)


def _rewritten(module: hlo.Module, sessions: Sequence[hloom.Session]) -> hlo.Module | None:
    original = Original(module)
    result = original.opened
    for session in sessions:
        result = session.optimize(result)
        legal_ops.refuse_own_calls(result, session.plugins.custom_calls, original)
    if original.is_whole(result):
        return None
    if not _boundary(result).is_compatible(_boundary(module)):
        raise hloom.UnsupportedError(
            f"inside XLA, passes must keep the parameters and the result of {module.name}"
        )
    result.entry_layout = module.entry_layout
    _unshare_callees(result)
    for computation in result.executed_computations:
        legal_ops.drop_empty_arrays(computation)
        fusions.restore(computation, original)
        legal_ops.legalize(computation, original)
    layouts.reconcile(result, original)
    for computation in result.executed_computations:
        fusions.fuse_the_rest(computation, original)
        original.restore_order(computation)
    copies.protect_buffers(result, original)
    hlo.verify(result)
    return result


def _boundary(module: hlo.Module) -> hlo.Shape:
    signature = module.entry.signature
    return hlo.Shape.tuple_of([*signature.parameters, signature.result])


def _unshare_callees(module: hlo.Module) -> None:
    """XLA gives a computation's values their buffers once, so each has a single caller."""
    pending, seen = [module.entry], set()

    def own(callee: hlo.Computation) -> hlo.Computation:
        pending.append(callee.clone() if callee in seen else callee)
        seen.add(callee)
        return pending[-1]

    while pending:
        for inst in pending.pop().instructions:
            if inst.opcode == "while":
                inst.set_attrs(condition=own(inst.attr("condition")), body=own(inst.attr("body")))
            elif inst.opcode == "conditional":
                inst.set_attrs(branch_computations=list(map(own, inst.called_computations)))
            elif inst.opcode == "call":
                inst.set_attrs(to_apply=own(inst.attr("to_apply")))
