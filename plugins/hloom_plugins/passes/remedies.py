"""What to tell a user whose module reached a back end with an op that a pass would replace."""

from hloom import hlo
from hloom_plugins.libraries import LIBRARY_OPS
from hloom_plugins.passes.op_expander import EXPANSIONS


def remedy(inst: hlo.Instruction) -> str:
    """An ending for the error message, or nothing."""
    if inst.opcode == "custom-call":
        is_unpartitioned = inst.attr("custom_call_target").startswith(("xla.sdy.", "SPMD"))
        return "; use a dump from after XLA's partitioning" if is_unpartitioned else ""
    if inst.opcode == "map":
        return "; the pass 'op-expander' replaces a map whose computation is elementwise"
    if inst.opcode in LIBRARY_OPS:
        name = "library-rewriter"
    elif inst.opcode in hlo.COLLECTIVES:
        name = "collective-rewriter"
    elif inst.opcode in EXPANSIONS:
        name = "op-expander"
    elif any(x.dtype.is_complex for x in (inst, *inst.operands)):
        name = "complex-expander"
    else:
        return ""
    return f"; it needs the pass '{name}'"
