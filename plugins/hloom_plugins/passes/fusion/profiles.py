"""What fusion needs to know about a back end's kernels."""

from __future__ import annotations

from typing import NamedTuple

from hloom import hlo
from hloom.codegen import indexing
from hloom.codegen.accesses import Accesses
from hloom.codegen.teams import TeamAccesses


class Profile(NamedTuple):
    """Costs are for one element, but for `launch`, in units of a simple operation."""

    accesses: type[Accesses]
    tiles_products: bool
    """Whether dots and convolutions have kernels of their own, unlike other reductions."""
    load: float
    store: float
    launch: float
    unrepeatable: float
    short_row: int = 0
    """The longest row that is too little work to be taken on its own."""

    def is_product(self, inst: hlo.Instruction) -> bool:
        """A product call comes here as the `get-tuple-element` of its result."""
        is_tiled = self.tiles_products and indexing.is_product(inst)
        return is_tiled or inst.opcode == "get-tuple-element"


CPU = Profile(
    Accesses, tiles_products=True, load=4, store=6, launch=60, unrepeatable=1e6, short_row=15
)
GPU = Profile(TeamAccesses, tiles_products=False, load=16, store=32, launch=3e7, unrepeatable=1e18)
