"""Computations and instructions, and the edits that keep them consistent.

A new instruction is *detached*: it belongs to no computation and is nobody's user, so building
one and dropping it leaves no trace. It joins a computation, along with its detached operands,
when an edit puts it to use. Every edit advances the computation's `revision`, which is how
pipelines notice changes, and first burns fuel, which is how `hloom bisect` stops a pass midway.
"""

from hloom.hlo.graph.computation import Computation, clone_all
from hloom.hlo.graph.instruction import Instruction
from hloom.hlo.graph.traversal import post_order

__all__ = ["Computation", "Instruction", "clone_all", "post_order"]
